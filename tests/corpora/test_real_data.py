"""The counts are those that the data sets' makers published."""

import os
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


@pytest.mark.parametrize("read", [read_documents, read_pairs])
@pytest.mark.parametrize(
    "name", ["nsf/Awards-Topology-1990.csv", "acl/E17.xml", "storycloze/val.csv", "tatoeba/tatoeba.spa-eng.spa"]
)
def test_other_forms_are_refused(read, name):
    with pytest.raises(InputError):
        read(real(name))
