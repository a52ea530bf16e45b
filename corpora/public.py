"""The papers' public data sets: where each is, who made it, and on what terms."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from corpora.errors import InputError
from corpora.files import replacing

HOST = "https://raw.githubusercontent.com"
_ON_REQUEST = (
    "Its makers give it out on request: write to the authors of Logeswaran, Lee and Radev (AAAI 2018), 'Sentence "
    "Ordering and Coherence Modeling using Recurrent Neural Networks'. Unpack it so that {0}/split/train and "
    "{0}/txt_tokenized/ lie in the current folder or under SENTLAB_DATA."
)
_NO_LICENCE = "We know of no licence to pass it on, so keep it for your own research, and cite its makers."

_CHUNK = 2**16
_SILENCE_SECONDS = 60


@dataclass(frozen=True)
class PublicData:
    credit: str
    terms: str
    folder: str = ""  # REPOSITORY/COMMIT/PATH; empty if the data is given out on request only
    files: dict[str, str | None] = field(default_factory=dict)  # each one's SHA-256, where we know it


PUBLIC = {
    "nips": PublicData(
        "NIPS abstracts, collected by Logeswaran et al. (2018). This copy is lower-cased and has 377 test documents.",
        _NO_LICENCE,
        "DeepLearnXMU/NSEG/5e6d623e333766e88c15dc6fa7236bac81d987ea/nips",
        {
            "train.lower": "d42582368635d0fb423738530c86e7d11e633b191dae5aa380b15e65427124e1",
            "val.lower": "ce8f232bb4a5becfefab728de6b1f8f20a8d1bc19142335c9e55da7344155401",
            "test.lower": "c5dfd0728055e738fab11c7915a3498063b8e7dd67c97ccaf75318937f2fc3a0",
        },
    ),
    "rocstories": PublicData(
        "ROCStories, by Mostafazadeh et al. (2016) and their crowd workers.",
        _NO_LICENCE,
        "declare-lab/sentence-ordering/c6524778f60b7093166b3cf5f003b655becef498/data/roc",
        {
            "valid.tsv": "2b6bfe3cf471a41ec84ecace9c0277591f0cf69f3cc590bb5a3a6e0b3b89a4ae",
            "test.tsv": "258c44ccafeead151abd5834c590afea6a9879443bb46b9c967791bd5e37928b",
            "train.tsv": None,
        },
    ),
    "sind": PublicData(
        "SIND, the stories of VIST, by Huang et al. (2016) and their crowd workers.",
        _NO_LICENCE,
        "steven640pixel/nonautoregressive-sentence-ordering/fdf3173711b4ebfb53a60337d2f058b9e68b67d9"
        "/transformers_step/data/sind",
        {
            "dev.tsv": "12da6bc53af95a231034ea158fa2c7778a9900ac3ec335d97810d276d8d09701",
            "test.tsv": "31796da0e61fdf43229e0300be19f6810f68d77bbaaeb627adcc41be645d7b09",
            "train.tsv": None,
        },
    ),
    "parmex": PublicData(
        "PAR-MEX, written and labelled by Bel-Enguix et al. (2022). Its test file has no labels.",
        _NO_LICENCE,
        "GIL-UNAM/PARMEX_2022/bef49735ec13b90db65bf9a79356811740c854cf",
        {
            "new_parmex_train.csv": "65d464006a1e6127379dccd4a991dfdc10795976fbe2a6392c9a92380b590565",
            "new_parmex_val.csv": "7c01c7a23cc61815dccb0e9c987e5efac3654f175e4cf9670351beff2edbf553",
            "new_parmex_test.csv": "b33df42a6be986a847062c94f50fa68ac35b876d6692e7ce524ad00910b4af31",
        },
    ),
    "aan": PublicData("Abstracts of the ACL Anthology Network.", _ON_REQUEST.format("aan")),
    "nsf": PublicData("Abstracts of NSF awards.", _ON_REQUEST.format("nsf")),
}


def how_to_get(path: str) -> str:
    """Returns a sentence for the message that a file is missing, if the file belongs to one of these data sets."""
    name, *rest = PurePath(path).parts or ("",)
    if (data := PUBLIC.get(name)) and "/".join(rest) in data.files:
        return f" Run `sentlab fetch {name}` to download it."
    return f" `sentlab fetch {name}` says how to get it." if data and not data.files and "split" in rest else ""


def is_present(target: Path, sha256: str | None) -> bool:
    """Says whether the published file is there. Raises if another file has its name, as that may be the user's."""
    if target.exists() and sha256 and hashlib.sha256(target.read_bytes()).hexdigest() != sha256:
        raise InputError(f"{target} exists, and is not the published file. Move it away, or choose another folder.")
    return target.exists()


def download(url: str, target: Path, sha256: str | None, on_progress: Callable[[int, int], None]) -> None:
    """Writes the file whole or not at all. `on_progress` gets the bytes so far and in all, if the server says."""
    from http.client import HTTPException  # these would slow the start of every command
    from urllib.request import urlopen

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
