"""Whole commands on a CPU, by turns with release 88cbda6: python -m benchmarks.cpu [OPERATION…]

`trial` times training steps alone and beside one busy process. The others need --model, the folder of a trained model
with the pair head, from this checkout: `one` orders one abstract, `bulk` 1,000, and `long` decodes 200 sentences.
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

RELEASE = "88cbda6"
_HERE = Path(__file__).parent.parent
_OPERATIONS = ("trial", "one", "bulk", "long")
_DECODING = """
import json, sys, time
from jobs.startup import prepare_process
prepare_process()
import coherence
from coherence.decoding.scoring import rank_scored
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


def in_format_5(model: Path, folder: Path) -> Path:
    """Returns a copy that the release reads."""
    record = shutil.copytree(model, folder) / "ordering.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format": 5}))
    return folder


def order_seconds(models: dict[Path, Path], file: Path, tree: Path) -> float:
    return timed_command("order", str(models[tree]), str(file), environment=importing(tree)).seconds


def decoding_seconds(models: dict[Path, Path], file: Path, tree: Path) -> float:
    command = [sys.executable, "-c", _DECODING, models[tree], file]
    return float(subprocess.check_output(command, cwd=tree))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operations", nargs="*", metavar="OPERATION", help=", ".join(_OPERATIONS))
    parser.add_argument("--model", type=Path)
    parser.add_argument("--release", type=Path, help="a folder with the release's code")
    parser.add_argument("--set", action="append", default=[], help="an override for `trial`, such as models=roberta")
    parser.add_argument("--turns", type=int, default=3)
    arguments = parser.parse_args()
    operations = set(arguments.operations or (_OPERATIONS if arguments.model else ["trial"]))
    if operations - set(_OPERATIONS if arguments.model else ["trial"]):
        parser.error(f"the operations are {', '.join(_OPERATIONS)}, and all but the first need --model")
    abstracts = read_sentences(public_file("nips/train.lower"))
    with tempfile.TemporaryDirectory() as scratch:
        release = (arguments.release or unpack_release(Path(scratch, "release"), RELEASE)).resolve()
        subprocess.run([sys.executable, "-m", "compileall", "-q", release, _HERE, "-x", r"\.venv"], check=True)
        side_by_side = partial(compare, release=release, turns=arguments.turns)
        print(f"| Work | {RELEASE}, seconds | Now | Ratio |\n|---|--:|--:|--:|")
        if "trial" in operations:
            steps = partial(training_seconds, ["train.max_steps=30", *arguments.set])
            side_by_side("training steps, alone", timed=steps)
            with busy_process():
                side_by_side("training steps, beside a busy process", timed=steps, turns=1)
        if not arguments.model:
            return
        models = {_HERE: arguments.model.resolve(), release: in_format_5(arguments.model, Path(scratch, "model"))}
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
