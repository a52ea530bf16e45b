"""The reports are in Ray's words."""

import pytest

from jobs.cluster.nodes import cause_of_death

DIED = "The actor died unexpectedly before finishing this task.\n\tclass_name: ImplicitFunc\n"


@pytest.mark.parametrize(
    ("report", "cause"),
    [
        ("1 worker(s) were killed due to the node running low on memory.", "the node ran out of memory"),
        (DIED + "The actor died because its node has died. Node Id: 1", "its node was lost"),
        (DIED + "Traceback:\n  File 'a.py'\nModuleNotFoundError: No module named 'a'\n", "No module named 'a'"),
        (DIED + "(1) The process is killed by SIGKILL by OOM killer due to high memory usage.", "Ray knows no cause"),
    ],
)
def test_memory_is_blamed_only_where_ray_has_killed_for_it(report, cause):
    assert cause in cause_of_death(report) and ("memory" in cause_of_death(report)) == ("memory" in cause)
