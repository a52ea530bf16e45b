"""This checkout beside release 5556db0, by turns: python -m benchmarks.against_release [step] [evaluation] [grid]

By default a CPU times the step, and a card the evaluation and the grid. The release's code comes from git, or from
--release. Run it on an idle machine.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any

from benchmarks.timing import timed_run
from benchmarks.workload import Workload, add_arguments, write_workload

RELEASE = "5556db0"
_HERE = Path(__file__).parent.parent
_GRID = 8  # trials
_SAMPLED = 2  # of the release's, without --whole


def unpack_release(folder: Path, release: str = RELEASE) -> Path:
    archive = subprocess.run(["git", "archive", release], cwd=_HERE, capture_output=True)
    if archive.returncode:
        sys.exit(f"git has no {release} here. Unpack `git archive {release}` into a folder, and name it by --release.")
    folder.mkdir()
    subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)
    return folder


def importing(tree: Path) -> dict[str, str]:
    """The variables under which Python takes its packages from `tree`, and not from the current folder."""
    path = os.pathsep.join(filter(None, [str(tree), os.environ.get("PYTHONPATH")]))
    return {"PYTHONPATH": path, "PYTHONSAFEPATH": "1"}


@contextmanager
def timer(tree: Path, workload: Workload, *options: str) -> Iterator[Any]:
    """Yields a function that has `tree`'s code run an operation, and gives its answer."""
    command = [sys.executable, str(_HERE / "benchmarks" / "timed_release.py"), str(workload.folder), workload.device]
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, *options], env={**os.environ, **importing(tree)}, **pipes) as process:
        assert process.stdin and process.stdout
        requests, answers = process.stdin, process.stdout
        assert Path(json.loads(answers.readline())["code"]).is_relative_to(tree)

        def ask(operation: str) -> dict[str, Any]:
            print(operation, file=requests, flush=True)
            return dict(json.loads(answers.readline()))

        yield ask


def compare(release: Path, workload: Workload, operations: list[str], turns: int, *options: str) -> None:
    with timer(release, workload) as old, timer(_HERE, workload, *options) as new:
        for operation in operations:
            # In bulk, a GPU takes half precision, which the release lacks. The first turn warms up.
            _, *answers = [(old(operation.removesuffix(" in bulk")), new(operation)) for _ in range(1 + turns)]
            before, after = (sum(answer["seconds"] for answer in own) / turns for own in zip(*answers, strict=True))
            orders = list(zip(*(answer["orders"] for answer in answers[-1]), strict=True))
            remark = f"{sum(a != b for a, b in orders)} of {len(orders)} orders differ" if orders else ""
            print(
                f"| {' '.join([operation, *options])} | {before:.3f} | {after:.3f} | {before / after:.2f} | {remark} |"
            )


def grid(release: Path, workload: Workload, whole: bool) -> None:
    """Recipe `best` for one epoch, which is two passes, with each release's own precision and resources."""

    def run(tree: Path, trials: int) -> tuple[float, list[dict[str, Any]]]:
        with tempfile.TemporaryDirectory() as storage, chdir(tree):  # Ray puts the current folder on workers' paths
            spec = {
                "task": "ordering",
                "recipe": "best",
                "storage": storage,
                "models": ["encoder"],
                "datasets": {"nips": {split: f"{split}.jsonl" for split in ("train", "dev", "test")}},
                "seeds": list(range(trials)),
                "train": {"max_epochs": 1},
                "resources": {} if workload.device == "cuda" else {"gpu": 0},
            }
            (workload.folder / "grid.yaml").write_text(json.dumps(spec))
            cost = timed_run(workload.folder / "grid.yaml", environment=importing(tree) | first_card)
            return cost.seconds, json.loads(Path(storage, "experiments", "grid", "results.json").read_text())["trials"]

    first_card = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]}
    after, ours = run(_HERE, _GRID)
    is_sampled = workload.device == "cuda" and not whole
    before, theirs = run(release, _SAMPLED if is_sampled else _GRID)
    assert ours[0]["environment"]["source"] != theirs[0]["environment"]["source"]
    remark = ", ".join(sorted({trial["forward_path"] for trial in ours}))
    if is_sampled:  # it runs one trial after another, each in a new process
        first, second = sorted(trial["environment"]["ended"] for trial in theirs)
        before += (_GRID - _SAMPLED) * (second - first)
        remark += f"; the release's time is scaled up from {_SAMPLED} trials"
    print(f"| a grid of {_GRID} | {before:.0f} | {after:.0f} | {before / after:.2f} | {remark} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operations", nargs="*", metavar="OPERATION", help="step, evaluation or grid")
    add_arguments(parser)
    parser.add_argument("--release", type=Path, help="a folder with the release's code")
    parser.add_argument("--turns", type=int, help="by default 3 on a card and 12 on a CPU")
    parser.add_argument("--whole", action="store_true", help="run all of the release's grid on a card too")
    parser.add_argument("--onednn", action="store_true", help="take the matrix products of an AMD processor")
    arguments = parser.parse_args()
    operations = arguments.operations or (["evaluation", "grid"] if arguments.device == "cuda" else ["step"])
    if unknown := set(operations) - {"step", "evaluation", "grid"}:
        parser.error(f"there is no operation {', '.join(unknown)}")
    with tempfile.TemporaryDirectory() as folder:
        release = (arguments.release or unpack_release(Path(folder, "release"))).resolve()
        workload = write_workload(Path(folder), arguments)
        print(f"{workload.description}\n\n| Work | {RELEASE}, seconds | Now | Ratio | |\n|---|--:|--:|--:|---|")
        parts = ["evaluation", "scores", *(["evaluation in bulk"] if workload.device == "cuda" else [])]
        timed = [*(parts if "evaluation" in operations else []), *(["step"] if "step" in operations else [])]
        if timed:
            turns = arguments.turns or (3 if workload.device == "cuda" else 12)
            compare(release, workload, timed, turns, *(["onednn"] if arguments.onednn else []))
        if "grid" in operations:
            grid(release, workload, arguments.whole)


if __name__ == "__main__":
    main()
