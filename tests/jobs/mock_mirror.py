"""A mirror of all public data, with made-up texts in each published file's format."""

import gzip
import hashlib
import io
import json
import random
import tarfile
from dataclasses import replace
from urllib.parse import urlsplit

from corpora.public import PUBLIC
from tests.tiny_paraphrase import WORDS, make_pairs


def mirror(monkeypatch):
    """Returns each path's answer, for `serving`. The checksums become those of the made-up files."""
    answers = {}
    for name, data in list(PUBLIC.items()):
        files = {file: _FORMATS[name](file) for file in data.published}
        answers |= {f"{urlsplit(data.address).path}/{file}": (200, {}, content) for file, content in files.items()}
        checksums = {file: hashlib.sha256(content).hexdigest() for file, content in files.items()}
        monkeypatch.setitem(PUBLIC, name, replace(data, published=checksums, built=dict.fromkeys(data.built)))
    return answers


def documents(seed, count):
    chance = random.Random(seed)
    return [[" ".join(chance.sample(WORDS, 6)).capitalize() + "." for _ in range(5)] for _ in range(count)]


def proceedings(file, abstracts):
    papers = [
        {"bibtex_key": f"{file}-{row}", "title": "A title", "abstract": text} for row, text in enumerate(abstracts)
    ]
    return gzip.compress(json.dumps({"venue": "neurips", "papers": papers}).encode(), mtime=0)


def _lines(separator, rows):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows).encode()


def _anthology(file):
    papers = "".join(
        f'<paper id="{row}"><title>A title</title><abstract>{" ".join(sentences)}</abstract></paper>'
        for row, sentences in enumerate(documents(file, 4))
    )
    return f'<collection id="{file[:3]}"><volume id="1">{papers}</volume></collection>'.encode()


def _awards(file):
    rows = [(f'"{9900000 + row}"', f'"{" ".join(one)}<br/>"') for row, one in enumerate(documents(file, 2))]
    return _lines(",", [('"AwardNumber"', '"Abstract"'), *rows])


def _pairs(seed, header, separator="\t"):
    rows = [(pair.id, pair.text1, pair.text2, pair.label) for pair in make_pairs(90, seed)]
    return _lines(separator, [header, *rows])


def _paws(*members):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for member in members:
            content, entry = _pairs(member, ("id", "sentence1", "sentence2", "label")), tarfile.TarInfo(member)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return packed.getvalue()


def _mrpc(file):
    rows = [(pair.label, f"1{pair.id}", f"2{pair.id}", pair.text1, pair.text2) for pair in make_pairs(90, file)]
    return _lines("\t", [("\ufeffQuality", "#1 ID", "#2 ID", "#1 String", "#2 String"), *rows])


_FORMATS = {
    "neurips": lambda file: proceedings(file, map(" ".join, documents(file, 4))),
    "acl": _anthology,
    "nsf-dms": _awards,
    "nips": lambda file: _lines(" <eos> ", documents(file, 20)),
    "sind": lambda file: _lines(" <eos> ", documents(f"sind {file}", 20)),
    "rocstories": lambda file: _lines("\t", documents(file, 20)),
    "parmex": lambda file: _pairs(file, ("id", "Text1", "Text2", "Label"), ","),
    "paws": lambda file: _paws("final/train.tsv", "final/test.tsv"),
    "pawsx": lambda file: _paws("x-final/de/dev_2k.tsv", "x-final/en/dev_2k.tsv", "x-final/es/dev_2k.tsv"),
    "mrpc": _mrpc,
}
