"""`sentlab export`: writes a model to a folder that needs no storage, whole or not at all."""

from collections.abc import Collection
from pathlib import Path

from corpora.errors import InputError
from corpora.files import copy_files, replacing
from corpora.saved_model import CARD, copy_licences
from jobs.models.card import is_our_card, model_card
from jobs.models.lookup import found_model
from jobs.secret_scan import LikelySecret, refuse_secrets, users_files
from jobs.store.location import Location
from jobs.terminal import note


def export(name: str, folder: str, storage: Location, not_secret: Collection[str] = ()) -> Path:
    """Returns the new folder. It runs none of the model's code. `not_secret` has places that the user vouches for."""
    target = _free_folder(folder)
    with found_model(name, storage) as model:
        manifest, origin = model.task.manifest(model.folder), model.origin()
        pretrained = [manifest.located(role) for role in manifest.pretrained]
        for source in (model.folder, *(Path(own.name) for own in pretrained if own.folder)):
            if target.is_relative_to(source.resolve()):
                raise InputError(f"{target} lies within {source}, which the model is read from. Choose another folder.")
        with replacing(target) as unfinished:
            unfinished.mkdir()
            manifest.export(unfinished)
            _check_for_secrets(unfinished, not_secret)
            copy_licences(model.folder, unfinished)
            if not origin and is_our_card(model.folder / CARD):  # it says more than can be known here
                copy_files(model.folder, [CARD], unfinished)
            else:
                (unfinished / CARD).write_text(model_card(model.task, manifest, origin), encoding="utf-8")
            model.task.manifest(unfinished).check()
        _list_users_files(model.folder, target)
    for hub_id in sorted({own.name for own in pretrained if not own.folder}):
        note(f"{hub_id} is not copied. The model loads it from the hub, at the commit that it was trained with.")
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
