"""Says why a worker died, as far as Ray's report shows it."""

import re

_KILLED_FOR_MEMORY = "running low on memory"  # Ray's report of any other death lists memory among its guesses
_LOST_NODE = re.compile(r"node (has died|was terminated|died)")
_RAISED = re.compile(r"^(?:\w+\.)*(\w*(?:Error|Exception)(?:: .+)?)$", re.MULTILINE)


def cause_of_death(report: str) -> str:
    """A clause without a full stop. `report` is the text of Ray's error."""
    if _KILLED_FOR_MEMORY in report:
        return "Ray killed its worker, as the node ran out of memory. Give each worker more CPUs, so that fewer run"
    if _LOST_NODE.search(report):
        return "its node was lost"
    if raised := _RAISED.findall(report):
        return str(raised[-1])
    return "its worker or node died, and Ray knows no cause. The node's system log (dmesg) may show a crash or a kill"
