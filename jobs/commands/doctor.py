"""`doctor`."""

import json
import sys
from typing import Annotated

import typer

from jobs.terminal.arguments import Storage
from jobs.terminal.output import note
from jobs.terminal.printable import printable


def doctor(
    storage: Storage = "runs",
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Check this machine or cluster: driver, cards, storage, MLflow, the hub, and the training step."""
    from jobs.cluster.session import cluster_address
    from jobs.doctor.examination import examine
    from jobs.store.location import Location
    from jobs.terminal import findings

    location, owner = Location.parse(storage), "cluster" if cluster_address() else "machine"
    note(f"Checking this {owner}. That takes about a minute.")
    reports = examine(location)
    print(json.dumps(findings.as_json(reports, owner)) if as_json else printable(findings.as_text(reports, owner)))
    if not findings.is_healthy(reports):
        sys.exit(1)
