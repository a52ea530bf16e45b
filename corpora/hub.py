"""Files of a data set on the Hugging Face hub, by hf://datasets/OWNER/NAME[@REVISION]/PATH."""

import glob
import re
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import unquote

from corpora.errors import InputError, first_line

SCHEME = "hf://"
_ADDRESS = re.compile(r"hf://(?:datasets/)?([\w.-]+/[\w.-]+)(?:@(refs/convert/\w+|[^/]+))?(?:/(.*))?")
_DATA_FILE = re.compile(r"(?!(.*/)?dataset_infos?\.json$).*\.(parquet|csv|tsv|jsonl?|txt|xlsx|xml)(\.gz)?")


def download(address: str) -> dict[str, Path]:
    """Returns the files that `address` means, by their own addresses. They stay in the hub's cache."""
    from huggingface_hub import HfApi, hf_hub_download

    if not (match := _ADDRESS.fullmatch(address)):
        raise InputError(f"{address} is not of the form hf://datasets/OWNER/NAME/PATH.")
    repository, revision, pattern = match[1], match[2] and unquote(match[2]), (match[3] or "").strip("/")
    try:
        if _DATA_FILE.fullmatch(pattern) and not glob.has_magic(pattern):
            names = [pattern]  # with no listing, so that a cached file serves offline
        else:
            listed = HfApi().list_repo_files(repository, repo_type="dataset", revision=revision)
            names = _choose(address, pattern, sorted(listed))
        paths = {name: hf_hub_download(repository, name, repo_type="dataset", revision=revision) for name in names}
        return {f"{SCHEME}datasets/{repository}/{name}": Path(path) for name, path in paths.items()}
    except InputError:
        raise
    except Exception as error:  # the hub's client and its HTTP library share no exception
        raise InputError(
            f"{address}: the hub does not give it ({first_line(error)}). "
            "Check the name; private data needs `hf auth login`."
        ) from error


def _choose(address: str, pattern: str, names: list[str]) -> list[str]:
    if chosen := [name for name in names if fnmatchcase(name, pattern)]:
        return chosen
    data = [name for name in names if _DATA_FILE.fullmatch(name)]
    inside = [name for name in data if not pattern or name.startswith(f"{pattern}/")]
    if len(inside) == 1:
        return inside
    # Reading them all would mix the training and test splits.
    found = ", ".join((inside or data)[:12]) or "none"
    raise InputError(f"{address}: add the path or glob of the files to read. The data set's files include: {found}.")
