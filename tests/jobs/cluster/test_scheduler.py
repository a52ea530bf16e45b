"""The order of jobs, and the workers that stay between them."""

import json
import sys

from tests.jobs.lab import Process

_DRIVER = """
import json, os, time
from dataclasses import dataclass
from pathlib import Path
from jobs.cluster.job import Job
from jobs.cluster.resources import Allocation, Budget, Capacity, Nodes, Resources
from jobs.cluster.session import ray_session
from jobs.store.location import Location

HERE, ONE = Path.cwd(), Allocation(1, 0, "cpu")

@dataclass
class Work:
    waits_for: str

    def run(self, context):
        ended = sorted(file.parent.name for file in HERE.glob("runs/trials/*/result.json"))
        (HERE / context.files.id).write_text(json.dumps({"process": os.getpid(), "ended": ended}))
        while not (HERE / self.waits_for).exists():
            time.sleep(0.05)
        return {}

def job(name, waits_for="", needs="", allocation=ONE):
    return Job(name, "trial", name, Work(waits_for), allocation, needs=tuple(needs))

Path("runs/experiments").mkdir(parents=True)
with ray_session(2):
    from jobs.cluster.scheduler import Scheduler
    capacity = Capacity((Nodes(2, 0),), "")
    with Scheduler(Location.parse("runs"), capacity, Budget(Resources()), lambda *_: 0) as scheduler:
        scheduler.run([job("c", needs="a"), job("a", waits_for="b"), job("b", waits_for="c")])
        scheduler.run([job("d", waits_for="e"), job("e", waits_for="d")])
        scheduler.run([job("g", needs="f"), job("f", allocation=Allocation(2, 0, "cpu"))])
"""


def test_a_job_starts_once_what_it_needs_has_ended_and_later_jobs_find_the_same_workers(tmp_path, shared_ray):
    with Process([sys.executable, "-c", _DRIVER], tmp_path, shared_ray) as driver:
        driver.finish()
    seen = {name: json.loads((tmp_path / name).read_text()) for name in "abcdefg"}
    assert seen["c"]["ended"] == ["a"] and "f" in seen["g"]["ended"]
    processes = {name: own["process"] for name, own in seen.items()}
    assert {processes[name] for name in "ab"} == {processes[name] for name in "cde"}
    assert processes["f"] not in (processes["a"], processes["b"])
