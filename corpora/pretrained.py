"""Pins the name of a pretrained model to the exact files that it means today."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from corpora.errors import InputError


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
    digest = hashlib.sha256()
    for path in sorted(folder.rglob("*")):
        relative = path.relative_to(folder)
        if path.is_file() and not any(part.startswith(".") for part in relative.parts):
            with path.open("rb") as file:
                digest.update(relative.as_posix().encode() + b"\0" + hashlib.file_digest(file, "sha256").digest())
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
