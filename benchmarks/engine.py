"""The engine's own cost: `sentlab run` on trials that take one optimiser step of a tiny encoder.

What remains of such a trial is what every trial pays: its place in Tune, loading and saving, the storage and MLflow.
Run it on an idle machine: python -m benchmarks.engine [COUNT ...]
"""

import argparse
import json
import tempfile
from pathlib import Path

from benchmarks.timing import timed_run
from tests.jobs.lab import write_lines
from tests.tiny_encoders import learnable_documents, tiny_encoder


def write_spec(folder: Path, trials: int) -> Path:
    tiny_encoder(folder / "encoder")
    files = {split: f"{split}.jsonl" for split in ("train", "dev", "test")}
    for seed, file in enumerate(files.values()):
        write_lines(folder / file, learnable_documents(4, seed))
    spec = {
        "task": "ordering",
        "storage": str(folder / "runs"),
        "models": ["encoder"],
        "datasets": {"tiny": files},
        "seeds": list(range(trials)),
        "train": {"max_epochs": 1},
        "augment": {"reshuffle": 0},
        "resources": {"cpu": 1, "gpu": 0},
    }
    (folder / "engine.yaml").write_text(json.dumps(spec))
    return folder / "engine.yaml"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", nargs="*", type=int, default=[20, 200], metavar="COUNT")
    counts = parser.parse_args().counts
    print("| Trials | Seconds | Seconds a trial | Driver's peak MB | Seconds to run again |\n|---|---|---|---|---|")
    for trials in counts:
        with tempfile.TemporaryDirectory() as folder:
            spec = write_spec(Path(folder), trials)
            first, again = timed_run(spec), timed_run(spec)
        figures = f"{first.seconds:.0f} | {first.seconds / trials:.1f} | {first.driver:.0f} | {again.seconds:.1f}"
        print(f"| {trials} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
