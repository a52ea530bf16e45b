"""`sentlab export`: writes the folder, whole or not at all."""

from collections.abc import Collection
from pathlib import Path

from corpora.atomic import replacing
from corpora.errors import InputError
from corpora.saved_model import copy_files, copy_licences
from jobs.models.card import CARD, LIBRARY, base_models, front_matter, model_card
from jobs.models.lookup import found_model, trial_of
from jobs.registry import task_of_model
from jobs.secret_scan import LikelySecret, refuse_secrets, users_files
from jobs.store.location import Location
from jobs.terminal import note


def export(model: str, folder: str, storage: Location, not_secret: Collection[str] = ()) -> Path:
    """It runs none of the model's code. `not_secret` has the places at which the user vouches for it."""
    target = _free_folder(folder)
    with found_model(model, storage) as found:
        if not (task := task_of_model(Location(str(found.folder)))):
            raise InputError(f"{model} holds no model of sentlab's. Give a model_path from results.json.")
        task.check_model(found.folder)
        description, known = task.describe(found.folder), trial_of(found)
        sources = [found.folder, *(Path(own.name) for own in description.pretrained.values() if own.folder)]
        if outer := next((source for source in sources if target.is_relative_to(source.resolve())), None):
            raise InputError(f"{target} lies within {outer}, which the model is read from. Choose another folder.")
        with replacing(target) as unfinished:
            unfinished.mkdir()
            task.export(found.folder, unfinished)
            _check_for_secrets(unfinished, not_secret)
            copy_licences(found.folder, unfinished)
            if not known and _has_our_card(found.folder):  # it says more than can be known here
                copy_files(found.folder, [CARD], unfinished)
            else:
                bases = base_models(description, known[1].trial if known else None)
                (unfinished / CARD).write_text(model_card(task, description, bases, known), encoding="utf-8")
            task.check_model(unfinished)
        _list_users_files(found.folder, target)
    for name in sorted({own.name for own in description.pretrained.values() if not own.folder}):
        note(f"{name} is not copied. The model loads it from the hub, at the commit that it was trained with.")
    return target


def _check_for_secrets(folder: Path, not_secret: Collection[str]) -> None:
    try:
        refuse_secrets(folder, not_secret)
    except LikelySecret as refusal:
        raise InputError(f"{refusal} Nothing was exported. If a place holds none, add --not-secret PLACE.") from None


def _list_users_files(source: Path, target: Path) -> None:
    if copied := users_files(target):
        note(f"Copied your code and what it needs: {', '.join(copied)}")
    if left_out := [name for name in users_files(source) if name not in copied]:
        note(f"Left out what the model does not need: {', '.join(left_out)}")


def _free_folder(folder: str) -> Path:
    place = Location.parse(folder)
    if place.is_remote:
        raise InputError(f"{folder} is in a bucket, where a folder can't appear whole. Export here, and copy that.")
    target = Path(place.path)
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError(f"{target} exists and is not an empty folder. Choose another: export overwrites nothing.")
    if target == Path.cwd():  # replacing it would leave the user's shell in a deleted folder
        raise InputError(f"{target} is the current folder. Name a new folder, such as ./model.")
    return target


def _has_our_card(folder: Path) -> bool:
    return (folder / CARD).is_file() and front_matter(folder / CARD).get("library_name") == LIBRARY
