"""The engine's own cost: `sentlab run` on trials that take one optimiser step of a tiny encoder.

What remains of such a trial is what every trial pays: a fresh worker process, its imports, the storage and MLflow.
Run it on an idle machine: python -m benchmarks.engine [COUNT ...]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tests.jobs.lab import write_lines
from tests.tiny_encoders import learnable_documents, tiny_encoder


def timed_run(spec: Path) -> tuple[float, float]:
    """Seconds from start to exit, and the driver's peak resident memory in MB."""
    log = spec.with_suffix(".log")
    with log.open("w") as output:
        started = time.perf_counter()
        driver = psutil.Popen([sys.executable, "-m", "jobs", "run", str(spec)], stdout=output, stderr=subprocess.STDOUT)
        peak = 0
        while driver.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, driver.memory_info().rss)
            time.sleep(0.05)
        seconds = time.perf_counter() - started
    if driver.returncode:
        sys.exit(log.read_text())
    return seconds, peak / 1e6


def write_spec(folder: Path, trials: int) -> Path:
    tiny_encoder(folder / "encoder")
    write_lines(folder / "documents.jsonl", learnable_documents(4, seed=0))
    spec = {
        "task": "ordering",
        "storage": str(folder / "runs"),
        "models": ["encoder"],
        "datasets": {"tiny": dict.fromkeys(("train", "dev", "test"), "documents.jsonl")},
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
            seconds, memory = timed_run(spec)
            again, _ = timed_run(spec)
        print(f"| {trials} | {seconds:.0f} | {seconds / trials:.1f} | {memory:.0f} | {again:.1f} |", flush=True)


if __name__ == "__main__":
    main()
