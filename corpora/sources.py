"""From what a user names to the bytes and text of its files: a file, a folder, a glob, hf://… or standard input."""

import glob
import gzip
import io
import json
import re
import sys
import zlib
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path
from urllib.parse import unquote

import regex

from corpora.errors import InputError, first_line
from corpora.options import option
from corpora.table import check_growth, error_at
from corpora.text import BOM

STDIN = "-"
HUB_SCHEME = "hf://"
_HUB_ADDRESS = re.compile(r"hf://(?:datasets/)?([\w.-]+/[\w.-]+)(?:@(refs/convert/\w+|[^/]+))?(?:/(.*))?")
_DATA_FILE = re.compile(r"(?!(.*/)?dataset_infos?\.json$).*\.(parquet|arrow|csv|tsv|jsonl?|txt|xlsx|xml|conllu)(\.gz)?")
_GZIP = b"\x1f\x8b"
_CHUNK = 2**24
_CLUTTER = re.compile(r"(\.|~\$|__MACOSX$|(thumbs\.db|desktop\.ini|(readme|licen[cs]e)(\.\w+)?)$)", re.IGNORECASE)

# Those that today's systems and spreadsheets write. Each rarer one would win some short files from Windows-1252, and
# UTF-7 or HZ some from ASCII.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "mac-roman", "cp850", "koi8-r"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp1258", "cp874"),
    *("gb18030", "big5", "cp932", "euc-jp", "cp949", "cp866", "iso8859-2"),
)
_NAME_IT = f"name its encoding with {option('encoding')}, such as utf-8, cp1252 or mac_roman"
_WORD_NOT_IN_ASCII = regex.compile(r"[A-Za-z]{0,12}\P{ASCII}{1,6}[A-Za-z]{0,12}")


@dataclass(frozen=True)
class File:
    name: str  # for messages
    path: Path | None  # None: standard input
    member: str | None = None  # in a folder that was named: its path there, less the ending

    def read(self) -> bytes:
        try:
            data = sys.stdin.buffer.read() if self.path is None else self.path.read_bytes()
        except FileNotFoundError:
            raise InputError(f"{self.name}: no such file.") from None
        except OSError as error:
            raise InputError(f"{self.name}: cannot be read: {error.strerror}.") from error
        return _unpacked(self.name, data) if data.startswith(_GZIP) else data


def files_of(source: str | Path) -> tuple[list[File], int]:
    """Returns the files in order, and how many of a folder's are left out as not being data, such as a README."""
    if source == STDIN:
        return [File("standard input", None)], 0
    if isinstance(source, str) and source.startswith(HUB_SCHEME):
        return _from_the_hub(source), 0
    path = Path(source).expanduser()
    if path.is_dir():
        return _folder(path)
    if not path.exists() and glob.has_magic(str(path)):
        names = sorted(glob.glob(str(path), recursive=True))  # noqa: PTH207
        if not (files := [File(name, Path(name)) for name in names if Path(name).is_file()]):
            raise InputError(f"{source}: no file matches.")
        return files, 0
    return [File(str(source), path)], 0


def _from_the_hub(address: str) -> list[File]:
    """Returns the files of hf://datasets/OWNER/NAME[@REVISION]/PATH, which stay in the hub's cache."""
    from huggingface_hub import HfApi, hf_hub_download

    if not (match := _HUB_ADDRESS.fullmatch(address)):
        raise InputError(f"{address} is not of the form hf://datasets/OWNER/NAME/PATH.")
    repository, revision, pattern = match[1], match[2] and unquote(match[2]), (match[3] or "").strip("/")
    try:
        if _DATA_FILE.fullmatch(pattern) and not glob.has_magic(pattern):
            names = [pattern]  # with no listing, so that a cached file serves offline
        else:
            listed = HfApi().list_repo_files(repository, repo_type="dataset", revision=revision)
            names = _hub_files(address, pattern, sorted(listed))
        paths = {name: hf_hub_download(repository, name, repo_type="dataset", revision=revision) for name in names}
        return [File(f"{HUB_SCHEME}datasets/{repository}/{name}", Path(path)) for name, path in paths.items()]
    except InputError:
        raise
    except Exception as error:  # the hub's client and its HTTP library share no exception
        raise InputError(
            f"{address}: the hub does not give it ({first_line(error)}). "
            "Check the name; private data needs `hf auth login`."
        ) from error


def _hub_files(address: str, pattern: str, names: list[str]) -> list[str]:
    if chosen := [name for name in names if fnmatchcase(name, pattern)]:
        return chosen
    data = [name for name in names if _DATA_FILE.fullmatch(name)]
    inside = [name for name in data if not pattern or name.startswith(f"{pattern}/")]
    if len(inside) == 1:
        return inside
    # Reading them all would mix the training and test splits.
    found = ", ".join((inside or data)[:12]) or "none"
    raise InputError(f"{address}: add the path or glob of the files to read. The data set's files include: {found}.")


def _folder(folder: Path) -> tuple[list[File], int]:
    if (folder / "split").is_dir() and (folder / "txt_tokenized").is_dir():
        raise InputError(f"{folder}: holds several splits. Name one of the lists in {folder / 'split'}.")
    if (folder / "dataset_dict.json").is_file():
        splits = ", ".join(sorted(str(state.parent) for state in folder.glob("*/state.json")))
        raise InputError(f"{folder}: holds a folder for each split. Name one of them: {splits}.")
    if (folder / "state.json").is_file() and (folder / "dataset_info.json").is_file():
        return _shards(folder), 0
    found = sorted((path.relative_to(folder) for path in folder.rglob("*") if path.is_file()), key=_by_number)
    kept = [path for path in found if not any(map(_CLUTTER.match, path.parts))]
    if not kept:
        raise InputError(f"{folder}: the folder holds no data file.")
    names = [re.sub(r"(\.[a-zA-Z]+)?(\.gz)?$", "", path.as_posix(), count=1) for path in kept]
    if len(set(names)) < len(names):
        names = [path.as_posix() for path in kept]
    files = [File(str(folder / path), folder / path, name) for path, name in zip(kept, names, strict=True)]
    return files, len(found) - len(kept)


def _shards(folder: Path) -> list[File]:
    """Returns the Arrow files that `save_to_disk` wrote. The folder may hold caches of other rows too."""
    try:
        paths = [
            folder / shard["filename"] for shard in json.loads((folder / "state.json").read_bytes())["_data_files"]
        ]
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise InputError(f"{folder}: its state.json is damaged ({error!r}). Save the data set again.") from None
    if not paths:
        raise InputError(f"{folder}: the folder holds no data file.")
    return [File(str(path), path) for path in paths]


def _by_number(path: Path) -> list[str]:
    """Returns a key by which 2.txt comes before 10.txt."""
    return [re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.as_posix()), path.as_posix()]


def _unpacked(name: str, data: bytes) -> bytes:
    try:
        # Measured first, as the size that a gzip file states is only its last part's, and wraps at 4 GiB.
        size = 0
        with gzip.open(io.BytesIO(data)) as stream:
            while chunk := stream.read(_CHUNK):
                size += len(chunk)
                check_growth(name, size, len(data))
        return gzip.decompress(data)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{name}: is a damaged gzip file: {error}.") from error


def decode(path: str, data: bytes, encoding: str | None) -> tuple[str, tuple[str, ...]]:
    """Returns the text, with line feeds as its line endings and no byte-order mark before a line, and notes on it."""
    import chardet

    # chardet takes what starts with "BM", "MZ" or "ID3" for a picture, a program or music. Two spaces keep UTF-16 even.
    shown = b"  " + data if data[:2].isalpha() else data
    encoding = (
        encoding
        or chardet.detect(
            shown,
            max_bytes=len(shown) or 1,  # the first letter beyond ASCII may come last
            include_encodings=_ENCODINGS,
            prefer_superset=False,
            compat_names=False,
            no_match_encoding="utf-8",  # whose error then says where
        )["encoding"]
    )
    if encoding is None:
        raise InputError(f"{path}: is binary or damaged, and not text. If it is text after all, {_NAME_IT}.")
    try:
        text = data.decode(encoding)
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise error_at(path, line, f"is not text in {encoding}. Mend it there, or {_NAME_IT}.") from None
    if "\r" in text:
        text = re.sub(r"\r*\n|\r", "\n", text)
    text = text.lstrip(BOM).replace("\n" + BOM, "\n")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise error_at(path, line, f"holds a NUL byte, so it is damaged or not in {encoding}. Mend it, or {_NAME_IT}.")
    if encoding.startswith("utf") or text.isascii():
        return text, ()
    # Nearly any bytes are valid in an 8-bit encoding, so the user is shown the words that a wrong one would spoil.
    words = dict.fromkeys(word[0] for word in islice(_WORD_NOT_IN_ASCII.finditer(text), 10_000))
    oddest = sorted(words, key=lambda word: sum(not letter.isascii() for letter in word), reverse=True)[:3]
    return text, (f"decoded as {encoding}, which gives {', '.join(map(repr, oddest))}. If that is wrong, {_NAME_IT}.",)
