"""Pins the name of a pretrained model to the exact files that it means today."""

import hashlib
import stat
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from corpora.errors import InputError

# What transformers, sentence-transformers and CTranslate2 read. A text file is known by a word in its name, which
# covers the `vocab_files_names` of every tokenizer.
_MODEL_SUFFIXES = {".safetensors", ".bin", ".model", ".spm", ".codes", ".tokenizer", ".tiktoken", ".jinja", ".pkl"}
_TEXT_SUFFIXES = {".json", ".txt"}
_MODEL_WORDS = (
    *("config", "modules", "index", "ordering"),
    *("token", "vocab", "merges", "dict", "emoji", "normalizer", "byte_maps", "word_", "tekken"),
)


@dataclass(frozen=True)
class Pretrained:
    """A hub id with its commit, or the absolute path of a folder with a hash of its files."""

    name: str
    revision: str
    folder: bool

    @property
    def load_arguments(self) -> dict[str, str]:
        """What `from_pretrained(name, …)` needs to load this revision."""
        return {} if self.folder else {"revision": self.revision}


def resolve(name: str) -> Pretrained:
    """Pins a folder or a hub id. Of a hub model it fetches config.json alone; offline, the cached revision serves."""
    path = Path(name).expanduser()
    if path.is_dir():
        if not (path / "config.json").is_file():
            raise InputError(f"The model folder {path} has no config.json. Save the model with save_pretrained().")
        return Pretrained(str(path.resolve()), folder_hash(path), folder=True)
    if name.startswith(("/", ".", "~")) or name.count("/") > 1:
        raise InputError(f"The model folder {name} does not exist.")
    return Pretrained(name, _hub_config(name).parent.name, folder=False)


def folder_hash(folder: Path) -> str:
    """A hash of the names and contents of a folder's files, less hidden ones such as .git."""
    return _joint_hash({name: file_hash(folder / name) for name in _visible_files(folder)})


def model_files(folder: Path) -> list[str]:
    """The paths within the folder of the files that a model may be loaded from."""
    return [name for name in _visible_files(folder) if _is_model_file(PurePosixPath(name))]


def file_hash(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def match_file_modes(folder: Path) -> None:
    """Gives saved weights the mode of the config.json beside them: safetensors writes for the owner alone."""
    for config in folder.rglob("config.json"):
        mode = stat.S_IMODE(config.stat().st_mode)
        for weights in config.parent.glob("*.safetensors"):
            if stat.S_IMODE(weights.stat().st_mode) != mode:  # a mount with fixed modes may refuse chmod
                weights.chmod(mode)


def _visible_files(folder: Path) -> list[str]:
    paths = (path.relative_to(folder) for path in sorted(folder.rglob("*")) if path.is_file())
    return [path.as_posix() for path in paths if not any(part.startswith(".") for part in path.parts)]


def _is_model_file(path: PurePosixPath) -> bool:
    name, suffix = path.name.lower(), path.suffix.lower()
    if suffix in _MODEL_SUFFIXES:
        return True
    return suffix in _TEXT_SUFFIXES and any(word in name for word in _MODEL_WORDS)


def _joint_hash(hashes: Mapping[str, bytes]) -> str:
    digest = hashlib.sha256()
    for name, content in hashes.items():
        digest.update(name.encode() + b"\0" + content)
    return digest.hexdigest()[:40]


def config_path(model: Pretrained) -> Path:
    """The model's config.json on this machine."""
    return Path(model.name, "config.json") if model.folder else _hub_config(model.name, model.revision)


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
