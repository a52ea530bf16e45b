"""For `doctor`: the training step on each card against the CPU's, and its speed."""

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict

import torch

from coherence.training.checkup import compare_with_cpu, time_steps
from corpora.errors import first_line
from encoder_kit.devices import is_ampere_or_later
from jobs.terminal.findings import Finding


def check_training(cards: Mapping[str, str]) -> list[Finding]:
    findings = [finding for device in cards for finding in _guarded("step", device, _steps)]
    one_of_each_kind = {name: device for device, name in reversed(list(cards.items()))}
    for device in one_of_each_kind.values() or ["cpu"]:
        findings += _guarded("speed", device, _speed)
    return findings


def _guarded(check: str, device: str, run: Callable[[str], list[Finding]]) -> list[Finding]:
    try:
        return run(device)
    except Exception as error:  # whatever it is, the other checks go on
        return [Finding(check, "failed", f"{device}: {type(error).__name__}: {first_line(error)}")]


def _steps(device: str) -> list[Finding]:
    findings = []
    for precision in ("fp32", "fp16", "bf16") if is_ampere_or_later(torch.device(device)) else ("fp32", "fp16"):
        found = compare_with_cpu(torch.device(device), precision)
        detail = (
            f"{device}, {precision}, {found.forward_path}, {found.attention} attention: the loss is "
            f"{found.loss_gap:.3%} off the CPU's and the gradient {found.gradient_gap:.3%}. {' '.join(found.notes)}"
        )
        gaps = {"loss_gap": found.loss_gap, "gradient_gap": found.gradient_gap}
        figures = {"device": device, **asdict(found), **{key: None for key in gaps if not math.isfinite(gaps[key])}}
        if not found.agrees:
            findings.append(Finding("step", "failed", detail.strip(), figures))
        else:
            findings.append(Finding("step", "warning" if found.notes else "ok", detail.strip(), figures))
    return findings


def _speed(device: str) -> list[Finding]:
    speed = time_steps(torch.device(device))
    detail = (
        f"{device}: {speed.milliseconds:.1f} ms a step, or {speed.documents_a_second:.1f} abstracts a second "
        f"({speed.layers} layers of width {speed.width}, {speed.precision}, {speed.forward_path})"
    )
    slowed = speed.forward_path.startswith("eager")
    return [Finding("speed", "warning" if slowed else "ok", detail, {"device": device, **asdict(speed)})]
