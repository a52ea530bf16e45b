"""Time and memory of `sentlab run` as made-up data grows tenfold, on tiny models; and the command line's start.

Run it on an idle machine: python -m benchmarks.growth [--documents COUNT ...] [--pairs COUNT ...]
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.timing import seconds, timed_run
from tests.tiny_paraphrase import WORDS, build_encoder


def sentence(chance: random.Random) -> str:
    return " ".join(chance.choices(WORDS, k=10)) + "."


def documents(folder: Path, count: int) -> dict[str, Any]:
    """Of five sentences, read, split, hashed and tokenised for one training step."""
    chance = random.Random(0)
    with (folder / "data").open("w") as file:
        file.writelines(" <eos> ".join(sentence(chance) for _ in range(5)) + "\n" for _ in range(count))
    return {
        "task": "ordering",
        "models": ["encoder"],
        "datasets": {"made-up": {"train": "data"}},
        "limit": {"dev": 100},
        "train": {"max_steps": 1},
    }


def pairs(folder: Path, count: int) -> dict[str, Any]:
    """With no text twice, embedded, and cross-validated on the cosine and on a cascade's cheap features."""
    chance = random.Random(0)
    with (folder / "data").open("w") as file:
        file.write("text1,text2,label\n")
        file.writelines(f"{sentence(chance)},{sentence(chance)},{row % 2}\n" for row in range(count))
    return {
        "task": "paraphrase",
        "models": ["es-cosine", "cascade"],
        "cascade": {"mistakes": 0},  # the labels are arbitrary, so any band would hold most pairs
        "translation": {"source_language": "en"},
        "pretrained": dict.fromkeys(("source_encoder", "english_encoder", "cross_encoder"), "encoder"),
        "datasets": {"made-up": {"train": "data"}},
        "evaluate": {"curve_step": None, "grouped": False},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--documents", nargs="*", type=int, default=[100_000, 1_000_000], metavar="COUNT")
    parser.add_argument("--pairs", nargs="*", type=int, default=[10_000, 100_000], metavar="COUNT")
    arguments = parser.parse_args()
    for words in (["--help"], ["run", "quickstart", "sedes=[0]"]):
        command = partial(subprocess.run, [sys.executable, "-m", "jobs", *words], capture_output=True)
        print(f"sentlab {' '.join(words)}: {median(seconds(command) for _ in range(5)):.2f} s")
    print("\n| Data | File MB | Seconds | Driver's peak MB | A worker's peak MB |\n" + "|---" * 5 + "|")
    for write, counts in ((documents, arguments.documents), (pairs, arguments.pairs)):
        for count in counts:
            with tempfile.TemporaryDirectory() as name:
                folder = Path(name)
                build_encoder(folder / "encoder")
                spec = {**write(folder, count), "storage": str(folder / "runs"), "resources": {"gpu": 0}}
                (folder / "growth.yaml").write_text(json.dumps(spec))
                cost, size = timed_run(folder / "growth.yaml"), (folder / "data").stat().st_size / 1e6
            figures = " | ".join(f"{value:,.0f}" for value in (size, cost.seconds, cost.driver, cost.worker))
            print(f"| {count:,} {write.__name__} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
