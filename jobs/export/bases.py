"""The pretrained models that a model is built on, and the licences that their own cards state."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from corpora.errors import first_line
from corpora.pretrained import Pretrained, folder_revisions
from jobs.store.trials import Trial, short_name
from jobs.task import Description
from jobs.terminal.output import note

CARD = "README.md"
UNKNOWN = "unknown"  # the hub's own word for such a licence
_LICENCE_KEYS = ("license", "license_name", "license_link")


@dataclass(frozen=True)
class Base:
    role: str
    name: str  # a hub id, or the last part of a folder's path
    revision: str
    on_the_hub: bool
    is_trained_further: bool  # so the model has weights of its own in place of this one's
    licence: dict[str, str]  # by the keys of a card's front matter; empty if it is unknown


def base_models(description: Description, trial: Trial | None) -> list[Base]:
    """A model's record names those that it loads. Only its trial knows one that it was trained from."""
    listed = trial.pretrained if trial and description.has_own_weights else {}
    models = {role: Pretrained(*own, folder=Path(own.name).is_absolute()) for role, own in listed.items()}
    models |= description.pretrained
    licences = {model: _licence(model) for model in dict.fromkeys(models.values())}
    return [
        Base(
            role,
            short_name(model.name) if model.folder else model.name,
            model.revision,
            on_the_hub=not model.folder,
            is_trained_further=role not in description.pretrained,
            licence=licences[model],
        )
        for role, model in models.items()
    ]


def shared_licence(bases: Sequence[Base]) -> dict[str, str]:
    """Empty unless all state the same."""
    return bases[0].licence if bases and all(base.licence == bases[0].licence for base in bases) else {}


def front_matter(card: Path) -> dict[str, Any]:
    """Empty if the card has none that can be read."""
    from huggingface_hub import metadata_load

    try:
        return metadata_load(card) or {}
    except (ValueError, yaml.YAMLError):
        return {}


def _licence(model: Pretrained) -> dict[str, str]:
    card = _card_in_folder(model) if model.folder else _card_on_the_hub(model)
    stated = front_matter(card) if card else {}
    licence = {}
    for key in _LICENCE_KEYS:
        match stated.get(key):
            case str(value) | [str(value)] if value:
                licence[key] = value
    if not licence.get("license_link", "").startswith("https://"):
        licence.pop("license_link", None)  # it leads to a file beside that card
    return {} if licence.get("license", UNKNOWN) == UNKNOWN else licence


def _card_in_folder(model: Pretrained) -> Path | None:
    """The folder may hold another model by now, whose card says nothing of this one."""
    folder = Path(model.name)
    try:
        is_the_models = (folder / CARD).is_file() and model.revision in folder_revisions(folder)
    except OSError as error:
        note(f"The licence of {folder} is given as unknown, as its files can't be read: {error}")
        return None
    return folder / CARD if is_the_models else None


def _card_on_the_hub(model: Pretrained) -> Path | None:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(model.name, CARD, revision=model.revision))
    except Exception as error:  # the hub's client and its HTTP library share no exception
        note(f"The licence of {model.name} is given as unknown, as the hub does not give its card: {first_line(error)}")
        return None
