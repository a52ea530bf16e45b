import os
from pathlib import Path

import pyarrow as pa
import pytest

from corpora import Document, read_documents, read_pairs
from corpora.splits import sample
from jobs.report import provenance
from jobs.report.provenance import marks_of, recognise
from jobs.tasks.ordering.paper_tables import KNOWN_DATA as KNOWN_DOCUMENTS
from jobs.tasks.paraphrase.paper_tables import KNOWN_DATA as KNOWN_PAIRS
from tests.tiny_encoders import learnable_documents


def table(documents):
    return pa.table({"sentences": [document.sentences for document in documents]})


def test_a_sample_or_another_spelling_is_recognised_and_a_mixture_is_not(monkeypatch):
    documents = learnable_documents(1000, 0)
    known, others = documents[:200], documents[200:]
    monkeypatch.setattr(provenance, "_known_marks", lambda _: {"day": set(marks_of(table(known)))})
    respelled = [Document("", (" ".join(one.sentences).upper().replace(" ", " , "),)) for one in known]
    assert [recognise(table(own), None) for own in (known[::-1], sample(known, 5), respelled)] == ["day"] * 3
    assert [recognise(table(own), None) for own in (others, documents)] == [None] * 2


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("nips/test.lower", "nips"),
        ("nips/val.lower", None),
        ("nips-cased/test.txt", "nips"),
        ("sind/test.tsv", "sind"),
        ("parmex/new_parmex_train.csv", "parmex"),
    ],
)
def test_the_public_files_are_recognised(file, name):
    path = Path(os.environ.get("SENTLAB_DATA", ""), file)
    if not path.is_file():
        pytest.skip(f"needs {file} under SENTLAB_DATA")
    if name == "parmex":
        texts = pa.Table.from_pylist([{"text1": pair.text1, "text2": pair.text2} for pair in read_pairs(path).items])
    else:
        texts = table(read_documents(path).items)
    assert recognise(texts, KNOWN_PAIRS if name == "parmex" else KNOWN_DOCUMENTS) == name
