"""The checks of one node's driver, cards and training step."""

import math
from collections.abc import Callable
from dataclasses import asdict
from functools import partial

from corpora.errors import first_line
from jobs.cluster.cards import Card, are_hidden, inspect_cards, listed_by_driver
from jobs.doctor.findings import Finding
from jobs.provenance import hardware


def check_computing(declared_gpus: float, threads: int) -> tuple[list[Finding], int]:
    """Also returns how many cards torch can compute on. `declared_gpus` are those that Ray offers on this node."""
    import torch

    torch.set_num_threads(max(1, threads))
    cards = inspect_cards()
    findings = [_driver(), *map(_card, cards)]
    if len(cards) < declared_gpus:
        detail = f"Ray offers {declared_gpus:g} GPUs on this node, and torch finds {len(cards)}"
        findings.append(Finding("card", "failed", detail))
    elif not cards:
        hidden = ", as CUDA_VISIBLE_DEVICES hides them" if are_hidden() else ""
        findings.append(Finding("card", "ok", f"none{hidden}: CPU-only, {hardware('cpu')}, torch {torch.__version__}"))

    sound = {f"cuda:{index}": card for index, card in enumerate(cards) if not card.fault}
    for device in sound:
        findings += _guarded("step", device, partial(_steps, device))
    one_of_each_kind = {card.name: device for device, card in reversed(sound.items())}
    for device in one_of_each_kind.values() or ["cpu"]:
        findings += _guarded("speed", device, partial(_speed, device))
    return findings, len(sound)


def _driver() -> Finding:
    try:
        versions = sorted({version for _, version in listed_by_driver()})
    except FileNotFoundError:
        return Finding("driver", "skipped", "there is no nvidia-smi")
    except OSError as error:
        return Finding("driver", "warning", str(error))
    return Finding("driver", "ok", f"NVIDIA {', '.join(versions)}")


def _card(card: Card) -> Finding:
    figures = {"name": card.name, "memory": card.memory}
    if card.fault:
        return Finding("card", "failed", card.fault, figures)
    return Finding("card", "ok", f"{card.name}, {card.memory / 1e9:.0f} GB", figures)


def _guarded(check: str, device: str, run: Callable[[], list[Finding]]) -> list[Finding]:
    try:
        return run()
    except Exception as error:  # whatever it is, the other checks go on
        return [Finding(check, "failed", f"{device}: {type(error).__name__}: {first_line(error)}")]


def _steps(device: str) -> list[Finding]:
    import torch

    from coherence.devices import is_ampere_or_later
    from coherence.training.checkup import compare_with_cpu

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
    import torch

    from coherence.training.checkup import time_steps

    speed = time_steps(torch.device(device))
    detail = (
        f"{device}: {speed.milliseconds:.1f} ms a step, or {speed.documents_a_second:.1f} abstracts a second "
        f"({speed.layers} layers of width {speed.width}, {speed.precision}, {speed.forward_path})"
    )
    slowed = speed.forward_path.startswith("eager")
    return [Finding("speed", "warning" if slowed else "ok", detail, {"device": device, **asdict(speed)})]
