"""Builds ordering data from published collections of abstracts: split by year, with no sentence in two splits.

Our figures rest on these files, so `public.py` has their checksums, and a test on the real data holds them.
"""

import json
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path

from corpora.documents import read_documents
from corpora.values import Document

_FEWEST_WORDS = 5  # a shorter sentence, such as "Results are encouraging.", may stand in two splits
_LIGATURE = re.compile("[\ufb00-\ufb06]")
_BROKEN_WORD = re.compile(r"\b([A-Za-z]+)(?:-|\(cid:173\)) ([a-z]+)\b")


@dataclass(frozen=True)
class Abstracts:
    """How one collection becomes its splits."""

    patterns: Mapping[str, str]  # for each split, what the names of its published files match
    most_sentences: int  # as in the paper's Table 1. In NeurIPS, a longer abstract has run on into the paper itself
    id_column: str | None = None
    encoding: str = "utf-8"
    heading: str = ""  # matches what the reader leaves of a heading, which would give the first sentence away

    def build(self, published: Sequence[Path]) -> dict[str, bytes]:
        """Returns the content of each split's file, by its name."""
        splits = {
            name: _mended([one for file in published if re.search(pattern, file.name) for one in self._read(file)])
            for name, pattern in self.patterns.items()
        }
        return {f"{name}.jsonl": _as_json_lines(documents) for name, documents in _without_shared_text(splits).items()}

    def _read(self, file: Path) -> list[Document]:
        documents = read_documents(file, id_column=self.id_column, language="en", encoding=self.encoding).items
        return [
            Document(one.id, (re.sub(f"^{self.heading}", "", one.sentences[0]), *one.sentences[1:]))
            for one in documents
            if 2 <= len(one.sentences) <= self.most_sentences
        ]


NEURIPS = Abstracts(
    {"train": "200[5-9]|201[0-3]", "dev": "2014", "test": "2015", "extra": "201[6-9]|202[0-2]"}, 15, "bibtex_key"
)
ACL = Abstracts({"train": "17|18", "dev": "N19", "test": "P19|D19"}, 20)  # NAACL was the first conference of 2019
NSF_DMS = Abstracts(
    {"train": "199[0-9]|2000", "dev": "2001", "test": "2002|2003"},
    40,
    encoding="latin-1",
    heading=r"(?:[A-Z][\w'-]+[,:]? (?:and )?){1,4}(?=(?:The|This|These|In|We) [a-z])",  # investigators' surnames
)


def _mended(documents: Sequence[Document]) -> list[Document]:
    """Returns the documents without a PDF's ligatures. A hyphenated word is joined if it stands whole elsewhere."""
    words = {word for document in documents for word in re.findall("[a-z]+", " ".join(document.sentences).lower())}

    def mended(sentence: str) -> str:
        spelled = _LIGATURE.sub(lambda found: unicodedata.normalize("NFKC", found[0]), sentence)
        return _BROKEN_WORD.sub(joined, spelled)

    def joined(found: re.Match[str]) -> str:
        word = found[1] + found[2]
        return word if word.lower() in words else found[0]

    return [Document(document.id, tuple(map(mended, document.sentences))) for document in documents]


def _without_shared_text(splits: Mapping[str, Sequence[Document]]) -> dict[str, list[Document]]:
    """Returns the documents less their copies, and less those with a sentence, or a near copy, from another split.

    Test has the first claim to a sentence, and then dev, train and extra.
    """
    from corpora.groups import text_numbers  # numpy and scipy would slow the start of every command

    names = [name for name in ("test", "dev", "train", "extra") if name in splits]
    sentences = [sentence for name in names for document in splits[name] for sentence in document.sentences]
    families = iter(text_numbers(sentences).family.tolist())
    claimed: dict[int, str] = {}
    seen: set[tuple[int, ...]] = set()
    kept: dict[str, list[Document]] = {name: [] for name in splits}
    for name in names:
        for document in splits[name]:
            numbers = tuple(islice(families, len(document.sentences)))
            telling = [
                number
                for number, sentence in zip(numbers, document.sentences, strict=True)
                if len(sentence.split()) >= _FEWEST_WORDS
            ]
            if numbers not in seen and all(claimed.get(number, name) == name for number in telling):
                seen.add(numbers)
                claimed.update(dict.fromkeys(telling, name))
                kept[name].append(document)
    return kept


def _as_json_lines(documents: Sequence[Document]) -> bytes:
    return "".join(json.dumps(asdict(document), ensure_ascii=False) + "\n" for document in documents).encode()
