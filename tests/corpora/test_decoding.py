import pytest

from corpora import InputError, Pair, read_documents, read_pairs

CSV = "text1,text2\nInés culpó a Ana.,Ana pagó.\n"


@pytest.mark.parametrize("encoding", ["mac_roman", "cp850", "Windows-1252", "utf-16-le", "UTF-8-SIG"])
def test_a_named_encoding_is_used_and_noted_unless_it_is_unicode(write, encoding):
    corpus = read_pairs(write(CSV.encode(encoding)), encoding=encoding)
    assert corpus.items == (Pair("1", "Inés culpó a Ana.", "Ana pagó."),)
    assert ["'Inés'" in note for note in corpus.notes] == ([] if "utf" in encoding.lower() else [True])


def test_a_wrong_encoding_shows_in_the_note(write):
    (note,) = read_pairs(write(CSV.encode("mac_roman")), encoding="cp1252").notes
    assert all(part in note for part in ("my data", "cp1252", "InŽs", "--encoding"))


@pytest.mark.parametrize(
    ("encoding", "message"), [("klingon", "must be a name"), ("hex", "must be a name"), ("utf8", "not text in utf-8")]
)
def test_an_encoding_that_does_not_fit_is_refused(write, encoding, message):
    with pytest.raises(InputError, match=message):
        read_documents(write(CSV.encode("cp850")), encoding=encoding)
