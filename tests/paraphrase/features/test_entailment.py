import numpy as np
import pytest
import torch
import transformers

from corpora import InputError
from corpora.pretrained import resolve
from paraphrase.features.entailment import (
    THRESHOLD,
    doubts,
    numbers_conflict,
    paraphrase_scores,
    veto_level,
    vetoed,
)
from paraphrase.features.extraction import load_model
from paraphrase.features.extractor import nli_labels
from paraphrase.features.steps import Step
from tests.tiny_paraphrase import build_cross_encoder, build_nli

ROSE = "Shares of the bank rose sharply on Monday."
FELL = "Shares of the bank fell sharply on Monday."
CLIMBED = "On Monday the bank's shares climbed sharply."
REWORDED = "That lender had a very good start to its trading week."


def answers(entailment):
    return np.column_stack([entailment, 1 - np.array(entailment)]).astype(np.float32)


class Oracle:
    """An NLI model that knows the given answers, sees a contradiction in all else, and lists what it was asked."""

    def __init__(self, *entailed):
        self.entailed, self.asked = set(entailed), []

    def __call__(self, rows):
        self.asked += rows
        return answers([0.98 if row in self.entailed else 0.02 for row in rows])


def test_the_score_is_the_mean_of_both_directions_whichever_text_is_first():
    oracle = Oracle((CLIMBED, ROSE), (ROSE, CLIMBED), (REWORDED, ROSE))
    rows = [(ROSE, CLIMBED), (CLIMBED, ROSE), (ROSE, REWORDED), (ROSE, FELL)]
    assert paraphrase_scores(rows, np.ones(4), oracle) == pytest.approx([0.98, 0.98, 0.5, 0.0002])


def test_copies_far_apart_texts_and_other_numbers_never_reach_the_model():
    rows, oracle = [(ROSE, ROSE.upper()), (ROSE, REWORDED), ("It is -5 outside.", "It is 5 outside.")], Oracle()
    assert paraphrase_scores(rows, np.array([0.2, 0.2, 1]), oracle).tolist() == [1, 0, 0] and not oracle.asked


def test_texts_that_share_their_words_need_sure_entailment():
    def hesitant(rows):
        return answers([0.8] * len(rows))

    rows = [(ROSE, FELL), (ROSE, REWORDED)]
    assert paraphrase_scores(rows, np.ones(2), hesitant) == pytest.approx([0.008, 0.8])


def test_a_brief_text_is_no_paraphrase_of_one_that_says_more():
    def one_way(rows):
        return answers([0.99 if len(premise) > len(hypothesis) else 0.001 for premise, hypothesis in rows])

    brief, long = ROSE, f"{ROSE} {REWORDED}"
    rows = [(text, f"{text} Then the market closed early.") for text in (brief, long)]
    assert (paraphrase_scores(rows, np.ones(2), one_way) > THRESHOLD).tolist() == [False, True]


def test_a_second_model_can_veto_brief_pairs_and_is_asked_only_about_those_that_the_first_accepts():
    long = (f"{ROSE} {REWORDED}", f"{CLIMBED} {REWORDED}")
    accepted = [(CLIMBED, ROSE), (REWORDED, ROSE), long]
    first = Oracle(*accepted, *(row[::-1] for row in accepted))
    second = Oracle((CLIMBED, ROSE))
    found = paraphrase_scores([*accepted, (ROSE, FELL)], np.ones(4), first, second)
    assert (found > THRESHOLD).tolist() == [True, False, True, False] and len(second.asked) == 4


def test_the_model_reads_capitals_in_ordinary_case():
    oracle = Oracle()
    paraphrase_scores([("THE SOUP HAS GONE COLD.", "The soup is cold.")], np.ones(1), oracle)
    assert oracle.asked[0] == ("The soup has gone cold.", "The soup is cold.")


def test_a_near_miss_is_vetoed_and_a_rewording_is_left_to_the_stack():
    oracle = Oracle((CLIMBED, ROSE))
    rows = [(ROSE, FELL), (ROSE, CLIMBED), (ROSE, REWORDED), (ROSE, ROSE.lower())]
    found = vetoed(np.full(4, 0.99), doubts(rows, oracle), level=0.1)
    assert found[0] < 0.01 and found[1:].tolist() == [0.99] * 3
    assert not any(REWORDED in row or ROSE.lower() in row for row in oracle.asked)


def test_a_line_of_a_word_or_two_matches_only_a_text_that_has_one_of_them():
    rows = [("Thanks.", "Good morning."), ("Thanks.", "Many thanks.")]
    oracle = Oracle(*rows, *(row[::-1] for row in rows))
    assert paraphrase_scores(rows, np.ones(2), oracle) == pytest.approx([0, 0.98])
    assert doubts(rows, oracle) == pytest.approx([1, 0.02])


def test_the_veto_tolerates_as_much_doubt_as_the_training_paraphrases_show():
    labels, of_others = np.repeat([1, 0], 100), np.full(100, 0.99)
    assert veto_level(np.r_[np.zeros(97), [0.9] * 3, of_others], labels) == 0.1
    assert veto_level(np.r_[np.zeros(80), [0.9] * 20, of_others], labels) == 0.9
    assert veto_level(np.r_[np.zeros(80), [1] * 20, of_others], labels) == 0.1


@pytest.mark.parametrize(
    ("short", "other"), [("Shares.", ROSE), ("It is cold.", "The soup was warm."), ("天气很好。", "火车八点出发。")]
)
def test_a_short_text_must_entail_the_other_too(short, other):
    assert doubts([(short, other)], Oracle((other, short)))[0] == 1
    assert doubts([(short, other)], Oracle((other, short), (short, other)))[0] < 0.1


@pytest.mark.parametrize(
    ("first", "second", "conflict"),
    [
        ("It is -5 degrees.", "It is 5 degrees.", True),
        ("It is −5 degrees.", "It is -5 degrees.", False),
        ("a balance of -$5", "a balance of $5", True),
        ("温度是–5度", "温度是5度", True),
        ("0.5 mg", "5 mg", True),
        ("$1.99", "$199", True),
        ("0.050 g", "0,05 g", False),
        ("Order 48231", "Order #48213", True),
        ("pages 10-15", "pages 10 to 15", False),
        ("COVID-19 in 2020", "COVID 19 in 2020", False),
        ("1,000.5 euros", "1.000,5 euros", False),
        ("$49.00 on 05 May", "$49 on 5 May", False),
        ("2.50 metres", "2.5 metres", False),
        ("1,000 people", "1 person", True),
        ("٣ كتب", "3 books", False),
        ("3 books in 2020", "three books in 2020", False),
    ],
)
def test_numbers_conflict_if_each_text_has_one_that_the_other_lacks(first, second, conflict):
    assert numbers_conflict(first, second) == numbers_conflict(second, first) == conflict


def test_the_step_gives_the_probability_of_entailment_that_transformers_does(tmp_path):
    folder = build_nli(tmp_path)
    rows = [("el gato come", "la sopa"), ("la sopa", "el gato come"), ("pan " * 80, "agua")]
    outputs = load_model(Step("nli", resolve(str(folder)), precision="bf16"), "cpu")(rows)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    with torch.no_grad():
        expected = [
            model(**tokenizer(*row, truncation=True, return_tensors="pt")).logits.softmax(1)[0, [1, 0]] for row in rows
        ]
    assert np.stack([output.value for output in outputs]) == pytest.approx(np.stack(expected), abs=1e-5)
    assert [output.flag for output in outputs] == ["", "", "trimmed"]


def test_a_model_without_the_label_is_refused(tmp_path):
    with pytest.raises(InputError, match="is no NLI model"):
        nli_labels(resolve(str(build_cross_encoder(tmp_path))))
