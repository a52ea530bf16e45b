"""Downloads a file so that it appears whole and verified, or not at all."""

import hashlib
from collections.abc import Callable
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from corpora.atomic import replacing
from corpora.errors import InputError

_CHUNK = 2**16
_SILENCE_SECONDS = 60


def is_present(target: Path, sha256: str | None) -> bool:
    """Raises if another file has that name, as it may be the user's own."""
    if target.exists() and sha256 and hashlib.sha256(target.read_bytes()).hexdigest() != sha256:
        raise InputError(f"{target} exists, and is not the published file. Move it away, or choose another folder.")
    return target.exists()


def download(url: str, target: Path, sha256: str | None, on_progress: Callable[[int, int], None]) -> None:
    """`on_progress` gets the bytes so far and in all, if the server says."""
    try:
        content = bytearray()
        with urlopen(url, timeout=_SILENCE_SECONDS) as response:
            total = int(response.headers.get("Content-Length") or 0)
            if response.headers.get_content_type() == "text/html":
                raise ValueError("the answer is a web page")
            while chunk := response.read(_CHUNK):
                content += chunk
                if total:
                    on_progress(len(content), total)
        if not content or len(content) < total:
            raise ValueError(f"it broke off after {len(content):,} bytes")
        if sha256 and (found := hashlib.sha256(content).hexdigest()) != sha256:
            raise InputError(f"{url} is not the published file: its SHA-256 is {found}, not {sha256}.")
        with replacing(target) as unfinished:
            unfinished.write_bytes(content)
    except (OSError, HTTPException, ValueError) as error:
        raise InputError(f"Cannot download {url}: {error}. The same command takes up from this file.") from error
