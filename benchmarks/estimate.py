"""How close `sentlab run --estimate` comes: the estimate, and then the run, in a fresh storage.

Run it on an idle machine, with the models downloaded: python -m benchmarks.estimate SPEC [KEY=VALUE ...]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def timed(*arguments: str) -> tuple[float, str]:
    """The command's seconds and its stdout."""
    began = time.perf_counter()
    done = subprocess.run([sys.executable, "-m", "jobs", "run", *arguments], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - began, done.stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spec")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as storage:
        arguments = [given.spec, *given.overrides, f"storage={storage}"]
        own_seconds, printed = timed(*arguments, "--estimate")
        print(printed, flush=True)
        seconds, _ = timed(*arguments)
        disk = sum(file.stat().st_size for file in Path(storage).rglob("*") if file.is_file())
    estimate = json.loads(printed)
    print("| Spec | Estimate, s | Run, s | Error | Time to estimate, s | Estimate, MB | Stored, MB |")
    print("|---|---|---|---|---|---|---|")
    times = f"{estimate['seconds']:.0f} | {seconds:.0f} | {estimate['seconds'] / seconds - 1:+.0%} | {own_seconds:.0f}"
    sizes = f"{estimate['disk_bytes'] / 1e6:.0f} | {disk / 1e6:.0f}"
    print(f"| `{' '.join([given.spec, *given.overrides])}` | {times} | {sizes} |")


if __name__ == "__main__":
    main()
