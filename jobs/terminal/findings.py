"""What the checks found, as a person or a program reads it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

_FORMAT = 1


@dataclass(frozen=True)
class Finding:
    check: str
    status: Literal["ok", "warning", "failed", "skipped"]
    detail: str
    figures: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class NodeReport:
    name: str
    findings: list[Finding]
    gpus: int = 0  # that torch can compute on


def is_healthy(reports: Sequence[NodeReport]) -> bool:
    return not _count(reports, "failed")


def verdict(reports: Sequence[NodeReport], owner: str) -> str:
    if failed := _count(reports, "failed"):
        return f"Checks that failed: {failed}."
    if any((finding.check, finding.status) == ("ray", "warning") for finding in reports[0].findings):
        return "No check failed, but the workers are unchecked."
    gpus, warnings = sum(report.gpus for report in reports), _count(reports, "warning")
    kind = f"{owner} with {gpus} GPU{'s' if gpus > 1 else ''}" if gpus else f"CPU-only {owner}"
    return f"This is a healthy {kind}." + (f" Warnings: {warnings}." if warnings else "")


def as_json(reports: Sequence[NodeReport], owner: str) -> dict[str, Any]:
    nodes = [asdict(report) for report in reports]
    return {"format": _FORMAT, "healthy": is_healthy(reports), "verdict": verdict(reports, owner), "nodes": nodes}


def as_text(reports: Sequence[NodeReport], owner: str) -> str:
    lines = []
    for report in reports:
        lines += [report.name, *(f"  {one.status:8} {one.check:8} {one.detail}" for one in report.findings), ""]
    return "\n".join([*lines, verdict(reports, owner)])


def _count(reports: Sequence[NodeReport], status: str) -> int:
    return sum(finding.status == status for report in reports for finding in report.findings)
