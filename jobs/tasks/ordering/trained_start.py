"""Tells a trained ordering model under `models:` from a bare encoder."""

from pathlib import Path

from coherence.saved import HEAD_FILE, check_model, is_trained, read_record
from corpora.errors import InputError
from corpora.pretrained import Pretrained, hub_has_file
from jobs.store.trials import Trial


def starts_trained(model: Pretrained) -> bool:
    """Refuses a trained model that is damaged, or that is not in a folder."""
    if not model.folder:
        if hub_has_file(model, HEAD_FILE):
            raise InputError(
                f"{model.name} is a trained ordering model, which must be in a folder to start from all its weights. "
                f"Run `hf download {model.name} --local-dir FOLDER`, and name FOLDER under models."
            )
        return False
    if not is_trained(Path(model.name)):
        return False
    check_model(Path(model.name))
    return True


def shorter_context_notes(folder: Path, max_tokens: int) -> list[str]:
    """The spec's limit replaces the saved one. That is easily missed where an alias had set the latter."""
    saved = read_record(folder).network.max_tokens
    if max_tokens >= saved:
        return []
    return [
        f"{folder} was saved with network.max_tokens={saved}, and this run has {max_tokens}. "
        f"Set {saved} to keep its context."
    ]


def lost_its_heads(trial: Trial) -> bool:
    """Whether an earlier release trained this from a trained model's folder, as far as this machine can see."""
    if "start" in trial.settings:  # earlier releases dropped the heads, and their trials lack this
        return False
    folder = Path(trial.pretrained["encoder"].name)
    try:
        return folder.is_absolute() and is_trained(folder)
    except OSError:  # such as a folder in another user's home
        return False
