"""Whole commands on a CPU, by turns with release 88cbda6: python -m benchmarks.cpu [OPERATION…]

`trial` times training steps, and `busy` the same beside one busy process. `parmex` runs parmex-fast on an empty
cache, and `predict` has its model label 4,000 pairs. The others need --model, the folder of a trained model with the
pair head, from this checkout: `one` orders one abstract, `bulk` 1,000, and `long` decodes 200 sentences.
Run it on an idle machine, with SENTLAB_DATA set.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from statistics import median

from benchmarks.against_release import importing, unpack_release
from benchmarks.data import public_file
from benchmarks.timing import timed_command, timed_run
from benchmarks.workload import read_sentences
from corpora import read_pairs

RELEASE = "88cbda6"
_HERE = Path(__file__).parent.parent
_WITHOUT_A_MODEL = ("trial", "busy", "parmex", "predict")
_OPERATIONS = (*_WITHOUT_A_MODEL, "one", "bulk", "long")
_DECODING = """
import json, sys, time
from jobs.startup import prepare_process
prepare_process()
import coherence
from coherence.decoding import rank_scored
model, sentences = coherence.load(sys.argv[1]), json.load(open(sys.argv[2]))["sentences"]
scored = model.scored(model.show([sentences]).tokens)
started = time.perf_counter()
rank_scored(scored, 1, model.calibration.temperature)
print(time.perf_counter() - started)
"""

Timed = Callable[[Path], float]  # the seconds that the code in a folder takes


def compare(work: str, release: Path, timed: Timed, turns: int) -> None:
    times = [(timed(release), timed(_HERE)) for _ in range(turns)]
    before, after = map(median, zip(*times, strict=True))
    print(f"| {work} | {before:.2f} | {after:.2f} | {before / after:.2f} |", flush=True)


def training_seconds(overrides: list[str], tree: Path) -> float:
    with tempfile.TemporaryDirectory() as storage, chdir(tree):  # Ray puts the current folder on workers' paths
        small = ("seeds=[0]", "limit={dev: 8, test: 8}", "resources.gpu=0", f"storage={storage}")
        timed_run("nips", *small, *overrides, environment=importing(tree))
        (trial,) = json.loads(Path(storage, "experiments", "nips", "results.json").read_text())["trials"]
    return trial["train_seconds"]


@contextmanager
def busy_process() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def parmex_seconds(scratch: Path, tree: Path) -> float:
    """Leaves the storage in `scratch`."""
    shutil.rmtree(scratch / "runs", ignore_errors=True)
    with chdir(tree):
        same_work = ["veto=false"] if tree == _HERE else []  # the release has no veto
        return timed_run("parmex-fast", f"storage={scratch / 'runs'}", *same_work, environment=importing(tree)).seconds


def for_both(model: Path, record_name: str, release: Path, folder: Path) -> dict[Path, Path]:
    """Returns the model by tree. The release's is a copy in `folder`, marked with a format that it reads."""
    record = shutil.copytree(model, folder) / record_name
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format": 5}))
    return {_HERE: model.resolve(), release: folder}


def command_seconds(command: str, models: dict[Path, Path], file: Path, tree: Path) -> float:
    return timed_command(command, str(models[tree]), str(file), environment=importing(tree)).seconds


def compare_predictions(side_by_side: Callable[..., None], release: Path, scratch: Path) -> None:
    if not (scratch / "runs").exists():
        parmex_seconds(scratch, _HERE)
    (model,) = scratch.glob("runs/trials/*/*/model")
    models = for_both(model, "model.json", release, scratch / "stack")
    pairs, file = read_pairs(public_file("mrpc/msr_paraphrase_train.txt")).items[:4000], scratch / "pairs.jsonl"
    file.write_text("".join(json.dumps({"text1": pair.text1, "text2": pair.text2}) + "\n" for pair in pairs))
    side_by_side("`predict` on 4,000 pairs of MRPC", timed=partial(command_seconds, "predict", models, file))


def decoding_seconds(models: dict[Path, Path], file: Path, tree: Path) -> float:
    command = [sys.executable, "-c", _DECODING, models[tree], file]
    return float(subprocess.check_output(command, cwd=tree))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operations", nargs="*", metavar="OPERATION", help=", ".join(_OPERATIONS))
    parser.add_argument("--model", type=Path)
    parser.add_argument("--release", type=Path, help="a folder with the release's code")
    parser.add_argument("--set", action="append", default=[], help="an override for training, as models=roberta")
    parser.add_argument("--turns", type=int, default=3)
    arguments = parser.parse_args()
    possible = _OPERATIONS if arguments.model else _WITHOUT_A_MODEL
    operations = set(arguments.operations or possible)
    if operations - set(possible):
        parser.error(f"the operations are {', '.join(_OPERATIONS)}, and the last three need --model")
    abstracts = read_sentences(public_file("nips/train.lower"))
    with tempfile.TemporaryDirectory() as scratch:
        release = (arguments.release or unpack_release(Path(scratch, "release"), RELEASE)).resolve()
        subprocess.run([sys.executable, "-m", "compileall", "-q", release, _HERE, "-x", r"\.venv|/tests/"], check=True)
        side_by_side = partial(compare, release=release, turns=arguments.turns)
        print(f"| Work | {RELEASE}, seconds | Now | Ratio |\n|---|--:|--:|--:|")
        steps = partial(training_seconds, ["train.max_steps=30", *arguments.set])
        if "trial" in operations:
            side_by_side("training steps, alone", timed=steps)
        if "busy" in operations:
            with busy_process():
                side_by_side("training steps, beside a busy process", timed=steps, turns=1)
        if "parmex" in operations:
            side_by_side("`run parmex-fast`", timed=partial(parmex_seconds, Path(scratch)))
        if "predict" in operations:
            compare_predictions(side_by_side, release, Path(scratch))
        if not arguments.model:
            return
        models = for_both(arguments.model, "ordering.json", release, Path(scratch, "model"))
        order_seconds = partial(command_seconds, "order")
        for operation, work, seconds, documents in (
            ("one", "`order` on one abstract", order_seconds, abstracts[:1]),
            ("bulk", "`order` on 1,000 abstracts", order_seconds, abstracts[:1000]),
            ("long", "decoding 200 sentences", decoding_seconds, [list(chain.from_iterable(abstracts))[:200]]),
        ):
            if operation in operations:
                file = Path(scratch, f"{operation}.jsonl")
                file.write_text("".join(json.dumps({"sentences": list(own)}) + "\n" for own in documents))
                side_by_side(work, timed=partial(seconds, models, file))


if __name__ == "__main__":
    main()
