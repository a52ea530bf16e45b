"""The public data sets: where each is, who made it and on what terms, and how it is fetched."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePath
from urllib.parse import urlsplit

from corpora import abstracts
from corpora.errors import InputError
from corpora.files import file_hash, replacing

_GITHUB = "https://raw.githubusercontent.com"
_ON_REQUEST = (
    "Its makers give it out on request: write to the authors of Logeswaran, Lee and Radev (AAAI 2018), 'Sentence "
    "Ordering and Coherence Modeling using Recurrent Neural Networks'. Unpack it so that {0}/split/train and "
    "{0}/txt_tokenized/ lie in the current folder or under SENTLAB_DATA. `sentlab fetch {1}` gives an open stand-in."
)
_NO_LICENCE = "We know of no licence to pass it on, so keep it for your own research, and cite its makers."
_PAWS_TERMS = "Google allows any use, and asks to be named as the source."
_VERIFIED, _UNVERIFIED = "checksum verified", "not verified, as we know no checksum"
_DIFFERS = "built from the published files, but NOT as in our runs. Our libraries' versions are in constraints.txt"
_LISTED = [line.split() for line in Path(__file__).with_name("public.sha256").read_text().splitlines()]

_CHUNK = 2**16
_SILENCE_SECONDS = 60

Checksums = Mapping[str, str | None]  # each file's SHA-256, where we know it
OnProgress = Callable[[str, int, int], None]  # gets a file's name, and its bytes so far and in all


@dataclass(frozen=True)
class PublicData:
    credit: str
    terms: str
    address: str = ""  # of the folder that holds `published`; empty if the data is given out on request only
    published: Checksums = field(default_factory=dict)
    build: Callable[[Sequence[Path]], dict[str, bytes]] | None = None  # makes `built` of the published files
    built: Checksums = field(default_factory=dict)

    @property
    def files(self) -> Checksums:
        """The files that specs name."""
        return self.built or self.published


def _listed(name: str) -> Checksums:
    """Returns the published files of a data set that has too many to list here."""
    prefix = f"{name}/"
    return {path.removeprefix(prefix): sha256 for sha256, path in _LISTED if path.startswith(prefix)}


def _unpacked(members: Mapping[str, str], archives: Sequence[Path]) -> dict[str, bytes]:
    """Returns the content of these members of one tar archive, by our names for them."""
    import tarfile

    with tarfile.open(archives[0]) as archive:
        files = {name: archive.extractfile(member) for name, member in members.items()}
        return {name: file.read() for name, file in files.items() if file}


PUBLIC = {
    "neurips": PublicData(
        "NeurIPS abstracts from ML Anthology, split by the ordering paper's years. extra.jsonl has those from 2016 on.",
        "The collection is under Apache 2.0, and each abstract is its authors' own.",
        f"{_GITHUB}/rbnyng/mlanthology/a9a5c3f022f18512e1542c0dc08234e9d3c2fdd9/data/papers",
        _listed("neurips"),
        abstracts.NEURIPS.build,
        {
            "train.jsonl": "e7f1bc7bd95719dff506385e3f38e7075223c2ad2b7ca0ad24604e37d7cb981a",
            "dev.jsonl": "fbfbb40df531ae7fadcce15abb194f59482ad158ecd3a7176147d0cfa7955a60",
            "test.jsonl": "e49e409cc5b31c5d2cd25b446283308050711714af9d2558e7b721cebb594e50",
            "extra.jsonl": "8bde3bb7804358c75100be4835ad38f67ff988d9a7c92da37e7c44f5c83973dd",
        },
    ),
    "acl": PublicData(
        "ACL Anthology abstracts of 2017 to 2019. They are a stand-in for AAN, whose published figures don't apply.",
        "They are under CC BY 4.0.",
        f"{_GITHUB}/heddayam/acl-anthology/b26270386b65c0861d17d4d6d5d7a1eaf345499f/data/xml",
        _listed("acl"),
        abstracts.ACL.build,
        {
            "train.jsonl": "31b8a5314769ed62bba1702ddf0aa618bfc9ef884f8d81dbca7fbd9e5fa4b5ca",
            "dev.jsonl": "7a9cf04ce15fffcc98ead596e738ac3958bcef4e406bdd61ea29e9adc4e831bd",
            "test.jsonl": "ba29a169ded129715d9155f9d425897b1841e11ee89fa1455f048182ddf9dfb9",
        },
    ),
    "nsf-dms": PublicData(
        "NSF's mathematics awards of 1990 to 2003. They are a stand-in for NSF, whose published figures don't apply.",
        "They are in the public domain.",
        f"{_GITHUB}/lowrank/NSF-DMS-awards/9555d42cd3bc7c261f94989dc32450d0904727fb",
        _listed("nsf-dms"),
        abstracts.NSF_DMS.build,
        {
            "train.jsonl": "28037a6c3d69486ac9ce8fb0b13a49cc0d3e62122358b967549df307fa9fe838",
            "dev.jsonl": "4f8b198f0aa7e777bedc52c75dfefc2872fbc5f3145327c26adc2da217a904d7",
            "test.jsonl": "c4daba41b528a97fbb82a07174f3601fbdcf97cea9d5fc4dbce55fd843d863cb",
        },
    ),
    "nips": PublicData(
        "NIPS abstracts, collected by Logeswaran et al. (2018). This copy is lower-cased and has 377 test documents.",
        _NO_LICENCE,
        f"{_GITHUB}/DeepLearnXMU/NSEG/5e6d623e333766e88c15dc6fa7236bac81d987ea/nips",
        {
            "train.lower": "d42582368635d0fb423738530c86e7d11e633b191dae5aa380b15e65427124e1",
            "val.lower": "ce8f232bb4a5becfefab728de6b1f8f20a8d1bc19142335c9e55da7344155401",
            "test.lower": "c5dfd0728055e738fab11c7915a3498063b8e7dd67c97ccaf75318937f2fc3a0",
        },
    ),
    "rocstories": PublicData(
        "ROCStories, by Mostafazadeh et al. (2016) and their crowd workers.",
        _NO_LICENCE,
        f"{_GITHUB}/declare-lab/sentence-ordering/c6524778f60b7093166b3cf5f003b655becef498/data/roc",
        {
            "valid.tsv": "2b6bfe3cf471a41ec84ecace9c0277591f0cf69f3cc590bb5a3a6e0b3b89a4ae",
            "test.tsv": "258c44ccafeead151abd5834c590afea6a9879443bb46b9c967791bd5e37928b",
            "train.tsv": None,
        },
    ),
    "sind": PublicData(
        "SIND, the stories of VIST, by Huang et al. (2016) and their crowd workers.",
        _NO_LICENCE,
        f"{_GITHUB}/steven640pixel/nonautoregressive-sentence-ordering/fdf3173711b4ebfb53a60337d2f058b9e68b67d9"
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
        f"{_GITHUB}/GIL-UNAM/PARMEX_2022/bef49735ec13b90db65bf9a79356811740c854cf",
        {
            "new_parmex_train.csv": "65d464006a1e6127379dccd4a991dfdc10795976fbe2a6392c9a92380b590565",
            "new_parmex_val.csv": "7c01c7a23cc61815dccb0e9c987e5efac3654f175e4cf9670351beff2edbf553",
            "new_parmex_test.csv": "b33df42a6be986a847062c94f50fa68ac35b876d6692e7ce524ad00910b4af31",
        },
    ),
    "paws": PublicData(
        "The test pairs of PAWS-Wiki, by Zhang, Baldridge and He (2019) and their raters.",
        _PAWS_TERMS,
        "https://storage.googleapis.com/paws/english",
        {"paws_wiki_labeled_final.tar.gz": "1aad6cbb8a90b15563a0c154752c2b2c8e3bc5bdaa125172214d598bc76bc9fd"},
        partial(_unpacked, {"wiki-test.tsv": "final/test.tsv"}),
        {"wiki-test.tsv": None},
    ),
    "pawsx": PublicData(
        "The English and Spanish validation pairs of PAWS-X, by Yang et al. (2019) and their translators.",
        _PAWS_TERMS,
        "https://storage.googleapis.com/paws/pawsx",
        {"x-final.tar.gz": "4146db499101d66e68ae4c8ed3cf9dadecd625f44b7d8cf3d4a0fe93afc4fd9f"},
        partial(_unpacked, {"dev-en.tsv": "x-final/en/dev_2k.tsv", "dev-es.tsv": "x-final/es/dev_2k.tsv"}),
        {"dev-en.tsv": None, "dev-es.tsv": None},
    ),
    "mrpc": PublicData(
        "MRPC, by Dolan and Brockett (2005) and their raters. This is the copy that GLUE is made from.",
        "Microsoft Research allows only non-commercial use.",
        "https://dl.fbaipublicfiles.com/senteval/senteval_data",
        {
            "msr_paraphrase_train.txt": "60a9b09084528f0673eedee2b69cb941920f0b8cd0eeccefc464a98768457f89",
            "msr_paraphrase_test.txt": "a04e271090879aaba6423d65b94950c089298587d9c084bf9cd7439bd785f784",
        },
    ),
    "aan": PublicData("Abstracts of the ACL Anthology Network.", _ON_REQUEST.format("aan", "acl")),
    "nsf": PublicData("Abstracts of NSF awards.", _ON_REQUEST.format("nsf", "nsf-dms")),
}


def how_to_get(path: str) -> str:
    """Returns a sentence for the message that a file is missing, if the file belongs to one of these data sets."""
    name, *rest = PurePath(path).parts or ("",)
    if (data := PUBLIC.get(name)) and "/".join(rest) in data.files:
        return f" Run `sentlab fetch {name}` to download it."
    return f" `sentlab fetch {name}` says how to get it." if data and not data.files and "split" in rest else ""


def fetch(data: PublicData, folder: Path, mirror: str | None, on_progress: OnProgress) -> dict[str, str]:
    """Puts the data set's files into the folder, and returns for each how far it is verified.

    A `mirror` stands for the host of the data's address. No file is replaced, as it may be the user's.
    """
    address = mirror.rstrip("/") + urlsplit(data.address).path if mirror else data.address
    downloads = folder / "published" if data.build else folder
    try:
        if data.built and all(sha256 and _checksum(folder / name) == sha256 for name, sha256 in data.built.items()):
            return dict.fromkeys(data.built, _VERIFIED)
        for name, sha256 in data.published.items():
            if not _is_present(downloads / name, sha256):
                _write(downloads / name, _download(f"{address}/{name}", sha256, partial(on_progress, name)))
        if data.build is None:
            return {name: _VERIFIED if sha256 else _UNVERIFIED for name, sha256 in data.published.items()}
        contents = data.build([downloads / name for name in data.published])
        found = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
        missing = [name for name in contents if not _is_present(folder / name, found[name])]
        for name in missing:
            _write(folder / name, contents[name])
    except OSError as error:
        raise InputError(f"Cannot put the data into {folder}: {error}.") from error
    return {name: _VERIFIED if sha256 in (found[name], None) else _DIFFERS for name, sha256 in data.built.items()}


def _checksum(file: Path) -> str | None:
    return file_hash(file).hex() if file.exists() else None


def _is_present(target: Path, sha256: str | None) -> bool:
    """Says whether the file is there. Raises if another file has its name."""
    if sha256 and _checksum(target) not in (sha256, None):
        raise InputError(f"{target} exists, and is not the file to be fetched. Move it away, or choose another folder.")
    return target.exists()


def _write(target: Path, content: bytes) -> None:
    with replacing(target) as unfinished:
        unfinished.write_bytes(content)


def _download(url: str, sha256: str | None, on_progress: Callable[[int, int], None]) -> bytes:
    """Returns the whole file. `on_progress` hears of it only if the server gives its length."""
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
    except (OSError, HTTPException, ValueError) as error:
        raise InputError(f"Cannot download {url}: {error}. The same command takes up from this file.") from error
    if sha256 and (found := hashlib.sha256(content).hexdigest()) != sha256:
        raise InputError(f"{url} is not the published file: its SHA-256 is {found}, not {sha256}.")
    return bytes(content)
