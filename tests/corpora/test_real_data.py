"""The counts are those that the data sets' makers published."""

import os
import re
from functools import cache
from pathlib import Path

import pytest

from corpora import InputError, read_documents, read_pairs


def real(name):
    if "SENTLAB_DATA" not in os.environ:
        pytest.skip("SENTLAB_DATA does not name a folder of real data")
    path = Path(os.environ["SENTLAB_DATA"], name)
    if not path.exists():
        pytest.skip(f"SENTLAB_DATA holds no {name}")
    return path


@cache
def documents_of(name):
    """Running text takes long to split, so the tests share one reading."""
    return read_documents(real(name))


@pytest.mark.parametrize(
    ("name", "count"), [("nips/train.lower", 2427), ("nips/val.lower", 408), ("nips/test.lower", 377)]
)
def test_every_abstract_is_read(name, count):
    corpus = read_documents(real(name))
    assert (len(corpus.items), corpus.skipped) == (count, {})


@pytest.mark.parametrize(
    ("name", "count"),
    [("rocstories/valid.tsv", 9816), ("rocstories/test.tsv", 9816), ("sind/dev.tsv", 4990), ("sind/test.tsv", 5055)],
)
def test_every_story_has_five_sentences_and_no_csv_quoting(name, count):
    stories = read_documents(real(name)).items
    assert [len(story.sentences) for story in stories] == [5] * count
    sentences = [sentence for story in stories for sentence in story.sentences]
    # A writer now and then forgets a quote; in SIND, quoting left behind would show in over a hundred sentences.
    assert sum(sentence.count('"') % 2 or '""' in sentence for sentence in sentences) < 10


@pytest.mark.parametrize(
    ("name", "count", "positive"),
    [("parmex/new_parmex_train.csv", 7382, 1282), ("mrpc/msr_paraphrase_train.txt", 4076, 2753)],
)
def test_every_label_is_read(name, count, positive):
    labels = [pair.label for pair in read_pairs(real(name)).items]
    assert (labels.count(1), labels.count(0)) == (positive, count - positive)


@pytest.mark.parametrize(
    ("name", "count"),
    [("parmex/new_parmex_val.csv", 100), ("parmex/new_parmex_test.csv", 2819), ("pawsx/dev-es.tsv", 2000)],
)
def test_every_pair_is_read(name, count):
    assert len(read_pairs(real(name)).items) == count


def test_graded_scores_need_a_threshold():
    with pytest.raises(InputError, match="threshold"):
        read_pairs(real("sts2017/es-es.tsv"))
    assert len(read_pairs(real("sts2017/es-es.tsv"), threshold=4).items) == 250


@pytest.mark.parametrize(("name", "count"), [("acl", 4733), ("nsf", 3737), ("storycloze/val.csv", 1871)])
def test_every_record_is_read_or_counted(name, count):
    corpus = documents_of(name)
    assert len(corpus.items) + corpus.skipped.get("empty document", 0) == count
    assert not any("<br" in text or text != text.strip() for item in corpus.items for text in item.sentences)


def test_award_numbers_seldom_mark_a_first_sentence():
    firsts = [document.sentences[0] for document in documents_of("nsf").items]
    assert sum(bool(re.search(r"\d{7}", first)) for first in firsts) < 0.01 * len(firsts)


def test_aligned_lines_are_read_one_for_one():
    for language in ("spa", "eng"):
        assert len(read_documents(real(f"tatoeba/tatoeba.spa-eng.{language}"), layout="lines").items) == 1000
