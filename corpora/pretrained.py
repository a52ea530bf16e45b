"""Pins the name of a pretrained model to the exact files that it means today."""

import json
import re
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path, PurePosixPath
from typing import Any

from corpora.errors import InputError, first_line
from corpora.files import file_hash, joint_hash, visible_files

# What transformers, sentence-transformers and CTranslate2 read. A text file is known by a word in its name, which
# covers the `vocab_files_names` of every tokenizer.
_MODEL_SUFFIXES = {".safetensors", ".bin", ".model", ".spm", ".codes", ".tokenizer", ".tiktoken", ".jinja"}
_TEXT_SUFFIXES = {".json", ".txt"}
_MODEL_WORDS = {
    *("config", "modules", "index", "ordering", "tokenizer", "tokens", "vocab", "vocabulary", "merges", "dict"),
    *("emoji", "normalizer", "maps", "word", "tekken"),
}
_OTHER_RUNTIMES = ("onnx", "openvino", "coreml")  # folders with further copies of the weights
_MOST_COMBINED = 12  # other files, of which every choice is tried


@dataclass(frozen=True)
class Pretrained:
    """A hub id with its commit, or the absolute path of a folder with a hash of its model files."""

    name: str
    revision: str
    folder: bool

    @property
    def load_arguments(self) -> dict[str, str]:
        """Returns what `from_pretrained(name, …)` needs to load this revision."""
        return {} if self.folder else {"revision": self.revision}


_revisions: list[Mapping[str, str]] = []


@contextmanager
def at_revisions(revisions: Mapping[str, str]) -> Iterator[None]:
    """Within the block, these hub ids resolve to these commits, whether a spec, a recipe or an alias names them."""
    _revisions.append(revisions)
    try:
        yield
    finally:
        _revisions.pop()


def resolve(name: str) -> Pretrained:
    """Pins a folder, a hub id or ID@COMMIT.

    Of a hub model it fetches config.json alone; offline, the cached revision serves.
    """
    path = Path(name).expanduser()
    if path.is_dir():
        if not (path / "config.json").is_file():
            raise InputError(f"The model folder {path} has no config.json. Save the model with save_pretrained().")
        revision = joint_hash({file: file_hash(path / file) for file in model_files(path)})
        return Pretrained(str(path.resolve()), revision, folder=True)
    if name.startswith(("/", ".", "~")) or name.count("/") > 1:
        raise InputError(f"The model folder {name} does not exist.")
    hub_id, at, given = name.partition("@")
    if at and not re.fullmatch("[0-9a-f]{40}", given):  # a branch moves, and the cache doesn't know a shortened hash
        raise InputError(f"The model {name} is not a folder, and after the @ a hub id takes a commit's 40 hex digits.")
    commit = given or (_revisions[-1].get(hub_id) if _revisions else None)
    return Pretrained(hub_id, _hub_config(hub_id, commit).parent.name, folder=False)


def download(model: Pretrained) -> None:
    """Puts all that a hub model is loaded from into the hub's cache, with its card."""
    from huggingface_hub import HfApi, hf_hub_download

    try:
        files = [PurePosixPath(name) for name in HfApi().list_repo_files(model.name, revision=model.revision)]
        with_safetensors = {file.parent for file in files if file.match("model*.safetensors")}
        for file in files:
            is_spare = file.parts[0] in _OTHER_RUNTIMES or (file.suffix == ".bin" and file.parent in with_safetensors)
            if str(file) == "README.md" or (_is_model_file(file) and not is_spare):
                hf_hub_download(model.name, str(file), revision=model.revision)
    except Exception as error:  # the hub's client and its HTTP library share no exception
        raise InputError(f"Cannot download {model.name}: {first_line(error)}") from error


def has_revision(folder: Path, revision: str) -> bool:
    """Returns whether the folder holds the model that was pinned to this revision.

    In a stored model, a revision may be a hash of other files too, and a README or the like may have been added since.
    """
    hashes = {name: file_hash(folder / name) for name in visible_files(folder)}
    others = [name for name in hashes if not _is_model_file(PurePosixPath(name))]
    others.sort(key=lambda name: -(folder / name).stat().st_mtime)
    newest, older = others[:_MOST_COMBINED], others[_MOST_COMBINED:]
    added = [set(some) for count in range(len(newest) + 1) for some in combinations(newest, count)]
    added += [{*newest, *older[: count + 1]} for count in range(len(older))]
    choices = ({name: hashes[name] for name in hashes if name not in left_out} for left_out in [set(others), *added])
    return revision in map(joint_hash, choices)


def model_files(folder: Path) -> list[str]:
    """Returns the paths within the folder of the files that a model may be loaded from."""
    return [name for name in visible_files(folder) if _is_model_file(PurePosixPath(name))]


def match_file_modes(folder: Path) -> None:
    """Gives saved weights the mode of the config.json beside them: safetensors writes for the owner alone."""
    for config in folder.rglob("config.json"):
        mode = stat.S_IMODE(config.stat().st_mode)
        for weights in config.parent.glob("*.safetensors"):
            if stat.S_IMODE(weights.stat().st_mode) != mode:  # a mount with fixed modes may refuse chmod
                weights.chmod(mode)


def _is_model_file(path: PurePosixPath) -> bool:
    name, suffix = path.name.lower(), path.suffix.lower()
    if suffix in _MODEL_SUFFIXES:
        return True
    return suffix in _TEXT_SUFFIXES and not _MODEL_WORDS.isdisjoint(re.findall("[a-z]+", name))


def config_path(model: Pretrained) -> Path:
    """Returns the model's config.json on this machine."""
    return Path(model.name, "config.json") if model.folder else _hub_config(model.name, model.revision)


def read_config(model: Pretrained, file: str = "config.json") -> dict[str, Any]:
    """Returns one of the model's JSON files. Raises an InputError if it can't be had, or holds no JSON object."""
    try:
        if model.folder:
            path = Path(model.name, file)
        else:
            from huggingface_hub import hf_hub_download

            path = Path(hf_hub_download(model.name, file, revision=model.revision))
        config = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {file} of {model.name}: {error}") from error
    if not isinstance(config, dict):
        raise InputError(f"Cannot read {file} of {model.name}: it holds no JSON object.")
    return config


def read_optional_config(model: Pretrained, file: str) -> dict[str, Any]:
    """Returns one of the model's JSON files, or an empty one if the model lacks it."""
    has_file = not known_to_lack(model, file) if model.folder else hub_has_file(model, file)
    return read_config(model, file) if has_file else {}


def known_to_lack(model: Pretrained, file: str) -> bool:
    """Returns whether the model lacks the file. It asks no server: the hub's cache remembers an earlier answer."""
    if model.folder:
        return not Path(model.name, file).is_file()
    from huggingface_hub import _CACHED_NO_EXIST, try_to_load_from_cache

    return try_to_load_from_cache(model.name, file, revision=model.revision) is _CACHED_NO_EXIST


def hub_has_file(model: Pretrained, name: str) -> bool:
    """Returns whether the hub has the model's file. Offline, only a file in the cache counts."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    if known_to_lack(model, name):
        return False
    try:
        hf_hub_download(model.name, name, revision=model.revision)
    except EntryNotFoundError:
        return False
    except (OSError, ValueError) as error:
        raise InputError(f"The model hub does not say whether {model.name} has {name}: {first_line(error)}") from error
    return True


def _hub_config(name: str, revision: str | None = None) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(name, "config.json", revision=revision))
    except (OSError, ValueError) as error:
        answer = str(error.__cause__ or error).strip().splitlines()[0]
        raise InputError(
            f"The model {name} is not a folder, and the model hub does not give it ({answer}). "
            "Check the name; a private or gated model needs `hf auth login`."
        ) from error
