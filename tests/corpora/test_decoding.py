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


SPANISH = "La niña llegó tarde a la estación. ¿Quién compró el último billete? Mañana volverá con su tía Inés."


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        *((encoding, SPANISH) for encoding in ("cp1252", "mac_roman", "cp850", "utf-16-le")),
        ("cp1252", "She said “stay”. It’s late – we pay €3 at the café."),
        ("cp1251", "Девочка поздно пришла на вокзал. Кто купил последний билет? Завтра она вернётся."),
        ("cp866", "Вчера весь день шёл дождь. Дети остались дома."),
        ("iso8859-2", "Wczoraj padał śnieg. Dzieci zostały w domu, bo są chore i śpią."),
        ("cp1250", "Wczoraj padał śnieg. Dzieci zostały w domu, bo są chore i śpią."),
        ("gb18030", "小女孩很晚才到车站。谁买了最后一张票？明天她会和姑姑一起回来。"),
        ("cp932", "女の子は遅れて駅に着いた。誰が最後の切符を買ったのか。"),
    ],
)
def test_an_encoding_is_detected_and_noted_unless_it_is_unicode(write, encoding, text):
    corpus = read_documents(write(text.encode(encoding)))
    assert corpus.items == read_documents(write(text)).items
    assert len(corpus.notes) == ("utf" not in encoding)


def test_the_first_letter_beyond_ascii_may_come_last(write):
    text = "We met. <eos> We ate.\n" * 15_000 + "We met. <eos> We ate at the café.\n"
    assert read_documents(write(text.encode("cp1252"))).items[-1].sentences[1] == "We ate at the café."


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
@pytest.mark.parametrize("start", ["BMW", "BMI", "ID3", "OTTO", "MZ세대", "GIF89a"])
def test_a_text_may_start_as_a_binary_format_does(write, start, encoding):
    (document,) = read_documents(write(f"{start} is a name. We know it well.".encode(encoding))).items
    assert document.sentences == (f"{start} is a name.", "We know it well.")
