"""Finds the files, models and code that a spec names.

Under `ray job submit`, the driver runs in a temporary copy of the working folder, which lacks all ignored files.
"""

import glob
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pathspec import GitIgnoreSpec

from corpora.errors import InputError
from corpora.pretrained import Pretrained, resolve
from corpora.public import how_to_get
from corpora.sources import HUB_SCHEME
from corpora.user_code import Code, find_code
from jobs.spec.schema import Spec

if TYPE_CHECKING:
    from jobs.store.trials import Trial

_PACKAGE_PREFIX = "_ray_pkg_"


def is_temporary(path: Path) -> bool:
    return _package_root(path) is not None


def refuse_temporary_storage(storage: str, option: str = "storage=") -> None:
    if is_temporary(Path(storage)):
        raise InputError(
            f"The storage would be {storage}, in Ray's temporary copy of the working folder, where results get lost. "
            f"Add {option}s3://BUCKET/FOLDER or {option}/A/SHARED/FOLDER, or set SENTLAB_STORAGE on the cluster."
        )


def refuse_temporary_model(role: str, name: str) -> None:
    """Refuses a pretrained model in a job's upload, as a saved model would refer to it."""
    if is_temporary(Path(name)):
        raise InputError(
            f"pretrained.{role} is {name}, in Ray's temporary copy of the working folder. A saved paraphrase model "
            "refers to that folder, and would not load after the job. Move it out of the working folder and put it on "
            "the cluster under SENTLAB_DATA, or give an absolute path there or a hub id."
        )


def why_not_uploaded(path: Path, places: Sequence[Path]) -> str:
    """Returns a sentence on the ignore file that kept a missing relative path out of the upload, or nothing."""
    for wanted in (place / path for place in places):
        root = _package_root(wanted)
        for folder in (folder for folder in wanted.parents if root and folder.is_relative_to(root)):
            for rules in (folder / ".gitignore", folder / ".rayignore"):
                if rules.is_file() and _ignores(rules, wanted.relative_to(folder)):
                    return (
                        f" `ray job submit` did not upload it, because {rules.name} ignores it. Put it on the cluster "
                        "under SENTLAB_DATA, or take it out of that file (an upload holds 100 MiB at most)."
                    )
    return ""


def _ignores(rules: Path, path: Path) -> bool:
    patterns = GitIgnoreSpec.from_lines(rules.read_text(errors="replace").splitlines())
    return patterns.match_file(path) or patterns.match_file(f"{path}/")


def _package_root(path: Path) -> Path | None:
    return next((folder for folder in (path, *path.parents) if folder.name.startswith(_PACKAGE_PREFIX)), None)


def find_files(pattern: str, spec_folder: Path) -> Sequence[Path | str]:
    """Returns the files of a path or glob, from beside the spec, or else from here or under SENTLAB_DATA."""
    if pattern.startswith(HUB_SCHEME):
        return [pattern]
    path = Path(pattern).expanduser()
    places = [Path(path.anchor)] if path.is_absolute() else search_places(spec_folder)
    for place in places:
        if files := _files_in(place, path):
            return files
    if folders := [place / path for place in places if (place / path).is_dir()]:
        return folders[:1]
    if path.is_absolute():
        raise InputError(f"The data file {pattern} does not exist.")
    advice = why_not_uploaded(path, places) or how_to_get(pattern) + (
        "" if os.environ.get("SENTLAB_DATA") else " If you have it, set SENTLAB_DATA to the folder that holds it."
    )
    raise InputError(f"The data file {pattern} is not in {' or '.join(map(str, places))}.{advice}")


def find_model(name: str, spec_folder: Path) -> Pretrained:
    """Pins a model folder, looked for where data is, or a hub id."""
    try:
        return resolve(str(model_folder(name, spec_folder) or name))
    except InputError as error:
        raise InputError(f"{error}{why_not_uploaded(Path(name), search_places(spec_folder))}") from error


def model_folder(name: str, spec_folder: Path) -> Path | None:
    folders = (place / Path(name).expanduser() for place in search_places(spec_folder))
    return next((folder for folder in folders if folder.is_dir()), None)


def find_user_code(name: str, spec_folder: Path, code_files: Mapping[str, Sequence[str]]) -> Code:
    """`module:name`, from beside the spec, here, or the Python path, with the data files that the spec gives it."""
    for reader in code_files:  # under a misspelt name, the files would count for nothing
        if not _find_code(reader, spec_folder).is_defined:
            raise InputError(f"code_files has {reader}, which no module of yours defines.")
    code = _find_code(name, spec_folder)
    if any("sys.path" in module.source for module in code.modules):
        code.extend_path()  # what it imports from a folder that it adds can be found only afterwards
    elif name not in code_files:
        return code
    return _find_code(name, spec_folder, code_files.get(name, ()))


def _find_code(name: str, spec_folder: Path, data: Sequence[str] = ()) -> Code:
    try:
        return find_code(name, [spec_folder, Path.cwd()], data)
    except InputError as error:
        files = data or [name.partition(":")[0].replace(".", "/") + ".py"]
        reasons = (why_not_uploaded(Path(file), search_places(spec_folder)) for file in files)
        raise InputError(f"{error}{next(filter(None, reasons), '')}") from error


def located(spec: Spec, spec_folder: Path, trials: Sequence["Trial"]) -> dict[str, Any]:
    """Returns the spec's models and data sets, named so that a spec in another folder finds them too."""
    folders = {
        trial.model for trial in trials if any(Path(own.name).is_absolute() for own in trial.pretrained.values())
    }
    if not spec.models_may_be_folders:
        folders = set()
    models = {name: _anchored(name, spec_folder, folder=True) if name in folders else name for name in spec.models}
    datasets = {
        name: dataset.model_dump(mode="json")  # with its nulls, or a variant would inherit what it lacks
        | {split: [_anchored(one, spec_folder) for one in files] for split, files in dataset.parts.items()}
        | {"tests": {test: [_anchored(one, spec_folder) for one in files] for test, files in dataset.tests.items()}}
        for name, dataset in spec.datasets.items()
    }
    return {"models": models, "datasets": datasets, "folder": lasting_name(spec_folder)}


def lasting_name(spec_folder: Path) -> str:
    """Returns the folder's path, which is a relative one in a job's upload."""
    return os.path.relpath(spec_folder) if is_temporary(spec_folder) else str(spec_folder)


def _anchored(name: str, spec_folder: Path, *, folder: bool = False) -> str:
    """Returns a path or glob that was found beside the spec or here, in a form that holds for a spec in any folder."""
    path = Path(name).expanduser()
    for place in (spec_folder, Path.cwd()):
        if not path.is_absolute() and ((place / path).is_dir() or (not folder and _files_in(place, path))):
            if is_temporary(place):  # the next `ray job submit` uploads the working folder to another place
                return os.path.relpath(place / path)
            return str(place / path if (place / path).exists() else glob.escape(str(place)) / path)
    return name


def _files_in(place: Path, path: Path) -> list[Path]:
    if (place / path).is_file():
        return [place / path]
    matches = [place / name for name in sorted(glob.glob(str(path), root_dir=place, recursive=True))]  # noqa: PTH207
    return [match for match in matches if match.is_file()]


def search_places(spec_folder: Path) -> list[Path]:
    places = [spec_folder, Path.cwd()]
    if data := os.environ.get("SENTLAB_DATA"):
        places.append(Path(data).expanduser().resolve())
    return list(dict.fromkeys(places))
