"""What goes wrong under `ray job submit`, whose driver runs in a temporary copy of the working folder."""

from collections.abc import Sequence
from pathlib import Path

from pathspec import GitIgnoreSpec

from corpora.errors import InputError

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
    """For a pretrained model that a saved one refers to."""
    if is_temporary(Path(name)):
        raise InputError(
            f"pretrained.{role} is {name}, in Ray's temporary copy of the working folder. A saved paraphrase model "
            "refers to that folder, and would not load after the job. Move it out of the working folder and put it on "
            "the cluster under SENTLAB_DATA, or give an absolute path there or a hub id."
        )


def why_not_uploaded(path: Path, places: Sequence[Path]) -> str:
    """A sentence on the ignore file that kept a missing relative path out of the upload, or nothing."""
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
