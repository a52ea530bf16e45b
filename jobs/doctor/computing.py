"""The checks of one node's driver, cards and training step."""

from jobs.cluster.gpus import Gpu, hiding_variable, inspect_gpus, listed_by_driver, torch_build
from jobs.provenance import hardware
from jobs.registry import tasks
from jobs.terminal.findings import Finding


def check_computing(declared_gpus: float | None, threads: int) -> tuple[list[Finding], int]:
    """Also returns how many GPUs trials can use here.

    `declared_gpus` are those that a cluster's Ray offers on this node. A private Ray offers what torch finds.
    """
    import torch

    torch.set_num_threads(max(1, threads))
    cards = inspect_gpus()
    findings = [_driver(), *map(_card, cards)]
    sound = {f"cuda:{index}": card.name for index, card in enumerate(cards) if not card.fault}
    offered = len(sound) if declared_gpus is None else int(declared_gpus)
    if len(cards) < offered:
        detail = f"Ray offers {offered} GPUs on this node, and torch finds {len(cards)}"
        findings.append(Finding("card", "failed", detail))
    elif offered < len(sound):
        detail = (
            f"torch computes on {len(sound)} GPUs on this node, and Ray offers {offered}, so no trial uses the others. "
            f"Start the node with `ray start --num-gpus={len(sound)}`."
        )
        findings.append(Finding("card", "warning", detail))
    elif not cards:
        hidden = f", as {variable} hides them" if (variable := hiding_variable()) else ""
        findings.append(Finding("card", "ok", f"none{hidden}: CPU-only, {hardware('cpu')}, torch {torch.__version__}"))

    for task in tasks().values():
        findings += task.check_training(sound)
    return findings, min(offered, len(sound))


def _driver() -> Finding:
    if hip := torch_build().hip:
        return Finding("driver", "skipped", f"torch is built for ROCm (HIP {hip})")
    try:
        versions = sorted({version for _, version in listed_by_driver()})
    except FileNotFoundError:
        return Finding("driver", "skipped", "there is no nvidia-smi")
    except OSError as error:
        return Finding("driver", "warning", str(error))
    return Finding("driver", "ok", f"NVIDIA {', '.join(versions)}")


def _card(card: Gpu) -> Finding:
    figures = {"name": card.name, "memory": card.memory}
    if card.fault:
        return Finding("card", "failed", card.fault, figures)
    return Finding("card", "ok", f"{card.name}, {card.memory / 1e9:.0f} GB", figures)
