"""How long `sentlab list` and `sentlab status` take, with Python's start, on made-up trials in a folder.

Half of the trials have finished, and a live driver has the others. Run it on an idle machine:
python -m benchmarks.status [COUNT ...]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from statistics import median

from jobs.run.heartbeat import Heartbeat
from jobs.store.job_files import JobFiles
from jobs.store.location import Location
from jobs.store.trials import Trial, trial_id
from jobs.terminal import Display
from tests.jobs.made_up import finish, made_up_experiment

REPEATS = 5
CURVE = [{"epoch": epoch, "metrics": {"train_loss": 1.5, "dev_acc": 60.0, "dev_tau": 0.7}} for epoch in range(20)]
SETTINGS = {"train": {f"setting_{number}": number for number in range(40)}}


def seconds(*arguments: str) -> str:
    """The median on the clock, and the mean of CPU time."""
    times, before = [], os.times()
    for _ in range(REPEATS):
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "jobs", *arguments], check=True, capture_output=True)
        times.append(time.perf_counter() - start)
    cpu = os.times().children_user + os.times().children_system - before.children_user - before.children_system
    return f"{median(times):.2f} ({cpu / REPEATS:.2f} of CPU)"


def measure(count: int, folder: str) -> list[str]:
    storage = Location(folder)
    trials = [Trial(trial_id({"seed": seed}), "roberta", "nips", seed, SETTINGS, 1, 1) for seed in range(count)]
    experiment = made_up_experiment(storage, "grid", {"task": "ordering"}, {}, trials)
    experiment.write("plan.json")
    for trial in trials[: count // 2]:
        finish(JobFiles(storage, trial.id), {"dev": {"acc": 60.0}, "curve": CURVE})
    with Heartbeat(storage, "grid", Display()) as heartbeat:
        heartbeat.begin(experiment, trials[count // 2 :])
        figures = [seconds(*command, "--storage", folder) for command in (["list"], ["status", "grid"])]
        return [*figures, f"{heartbeat.file.size() / 1000:.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", nargs="*", type=int, default=[200, 2000], metavar="COUNT")
    counts = parser.parse_args().counts
    print("| Trials | Seconds for `list` | Seconds for `status` | Heartbeat's kB |\n|---|---|---|---|")
    for count in counts:
        with tempfile.TemporaryDirectory() as folder:
            print(f"| {count} | {' | '.join(measure(count, folder))} |", flush=True)


if __name__ == "__main__":
    main()
