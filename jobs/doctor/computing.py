"""The checks of one node's driver, cards and training step."""

from jobs.cluster.cards import Card, are_hidden, inspect_cards, listed_by_driver
from jobs.provenance import hardware
from jobs.registry import tasks
from jobs.terminal.findings import Finding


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

    sound = {f"cuda:{index}": card.name for index, card in enumerate(cards) if not card.fault}
    for task in tasks().values():
        findings += task.check_training(sound)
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
