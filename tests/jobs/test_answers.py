"""Every way to use a model gives one answer for each record, with indices into the record as given."""

import json
import math
import shutil
import sys
from collections import Counter
from contextlib import redirect_stdout

import pandas as pd
import pytest

import coherence
import paraphrase
from corpora import Pair, read_pairs
from jobs.tasks.paraphrase import inference
from jobs.terminal import print_lines
from paraphrase.features.extraction import InProcess
from paraphrase.features.steps import SuspectTranslator
from paraphrase.inference import classify_in_chunks, growing_chunks
from paraphrase.saved import Prediction, read_model
from tests.jobs.lab import ROOT
from tests.jobs.models.test_using_models import DAY, lines

WITH_GAPS = ["", DAY[3], " ", *DAY[:3]]
DOCUMENTS = [[], WITH_GAPS, ["", DAY[0]]]
CAT, HOUSE = "el gato come pan dulce hoy.", "la casa grande mira agua."
PAIRS = [(CAT, ""), (CAT, CAT), (" ", " "), (CAT, HOUSE)]
NO_ANSWER = {"label": None, "probability": None, "reason": "empty text"}


def served(lab, name):
    import mlflow.pyfunc

    folder = shutil.copytree(ROOT / "tests" / "stored" / "mlflow-1" / name, lab.folder / "logged")
    for record in folder.glob("*.json"):
        record.write_text(record.read_text().replace("{LAB}", str(lab.folder)))
    return mlflow.pyfunc.load_model(str(folder))


def test_orders_and_ratings_line_up_with_the_input_and_point_into_it(stored, command_line):
    lab, text = stored("format-1"), "\n".join(map(json.dumps, DOCUMENTS))
    ordered, rated = (lines(command_line(command, "tiny", stdin=text)) for command in ("order", "score"))
    assert ordered[0] == {"id": "1", "order": None, "sentences": None, "confidence": None, "reason": "empty document"}
    assert [(line["order"], line["sentences"]) for line in ordered[1:]] == [([3, 4, 5, 1], DAY), ([1], DAY[:1])]
    ratings = [(None, "empty document"), (1, None), (None, "only one sentence")]
    assert [(line["out_of_place"], line.get("reason")) for line in rated] == ratings
    assert lines(command_line("order", "tiny", stdin="[]")) == ordered[:1]

    model = coherence.load(lab.results()["best_model"])
    assert model.order(WITH_GAPS) == [3, 4, 5, 1, 0, 2]
    assert model.score(WITH_GAPS) == (pytest.approx(rated[1]["coherence"], abs=1e-4), 1, None)
    assert [line["intruder"] for line in rated] == [None] * 3  # the model has no such head

    found = served(lab, "tiny").predict(pd.DataFrame({"sentences": DOCUMENTS}, index=[7, 5, 3]))
    assert found["order"].to_dict() == {7: None, 5: [3, 4, 5, 1], 3: [1]}
    assert list(zip(found["out_of_place"], found["reason"], strict=True)) == ratings


def test_a_pair_with_an_empty_text_gets_null_and_a_reason(stored, command_line):
    lab, text = stored("format-1"), "\n".join(json.dumps({"text1": a, "text2": b}) for a, b in PAIRS)
    folder = lab.results("pairs")["best_model"]
    model = paraphrase.load(folder)
    same, other = model.predict(PAIRS[1::2])
    assert same.probability != other.probability
    assert lines(command_line("predict", folder, stdin=text)) == [
        {"id": "1", **NO_ANSWER},
        {"id": "2", "label": same.label, "probability": same.probability},
        {"id": "3", **NO_ANSWER},
        {"id": "4", "label": other.label, "probability": other.probability},
    ]
    submission = command_line("predict", folder, "--format", "parmex", stdin=text)[1].splitlines()
    assert len(submission) == 4 and submission[2] == '"ParaphraseIdentification"\t"3"\t""'

    expected = [None, same.probability, None, other.probability]
    with pytest.warns(UserWarning, match="2 of 4 pairs have an empty text"):
        assert [answer.probability for answer in model.predict(PAIRS)] == expected
    with pytest.warns(UserWarning, match="3 of 5 pairs have an empty text"):
        found = served(lab, "pairs").predict(pd.DataFrame([*PAIRS, (None, CAT)], columns=["text1", "text2"]))
    assert list(found["probability"]) == [*expected, None] and found.loc[4].to_dict() == NO_ANSWER


@pytest.fixture
def stack(stored):
    """A model's folder, and pairs for it."""
    return stored("format-2").results("pairs")["trials"][0]["model_path"], read_pairs("new-pairs.jsonl").items[:12]


def test_predict_answers_before_it_has_computed_all_and_computes_nothing_twice(stack, monkeypatch):
    (folder, some), computed, compute = stack, Counter(), InProcess.__call__
    pairs = [*some, *some[:4]]
    expected = [answer.probability for answer in paraphrase.load(folder).predict(pairs)]

    def counting(source, step, inputs):
        computed.update((step.key, texts) for texts in inputs)
        return compute(source, step, inputs)

    monkeypatch.setattr(InProcess, "__call__", counting)
    monkeypatch.setattr(inference, "_FIRST_CHUNK", 2)
    answers = inference.predict(folder, pairs, "runs", "cpu", trust_code=False)
    first, for_the_first = next(answers), len(computed)
    assert [answer.probability for answer in (first, *answers)] == pytest.approx(expected, abs=1e-4)
    assert for_the_first < len(computed) / 3 and set(computed.values()) == {1}


def test_suspect_translations_are_judged_over_the_whole_input(stack):
    folder, pairs = stack
    model, here, chunks = read_model(folder), InProcess(), growing_chunks(len(pairs), 2, 2)

    def probabilities(source):
        found = classify_in_chunks(model, pairs, chunks, source, print, has_cache=False)
        return [answer.probability for chunk in found for answer in chunk]

    def refusing(fewest):
        def source(step, inputs):
            if any(pairs[3].text2 in texts for texts in inputs) and len(inputs) < fewest:
                raise SuspectTranslator("Too many.")
            return here(step, inputs)

        return source

    assert probabilities(refusing(len(pairs))) == pytest.approx(probabilities(here), abs=1e-4)
    with pytest.raises(SuspectTranslator):
        probabilities(refusing(math.inf))


@pytest.mark.parametrize(
    ("count", "ends"), [(0, []), (9_999, [9_999]), (400_000, [5_000, 25_000, 105_000, 205_000, 400_000])]
)
def test_chunks_grow_up_to_a_limit_and_cover_the_input(count, ends):
    assert growing_chunks(count, 5_000, 4) == list(map(slice, [0, *ends], ends))


def test_a_line_reaches_its_reader_before_the_next_is_computed(tmp_path, monkeypatch):
    def records():
        yield {"id": "1"}
        yield {"before": (tmp_path / "out").read_text()}

    with (tmp_path / "out").open("w") as buffered, monkeypatch.context() as patch:
        patch.setattr("sys.stdout", buffered)
        print_lines(records())
    assert json.loads((tmp_path / "out").read_text().splitlines()[1]) == {"before": '{"id": "1"}\n'}


def test_answers_stay_on_stdout_while_a_ray_session_diverts_other_printing(capsys):
    def in_a_session(answer):
        with redirect_stdout(sys.stderr):
            yield answer

    print_lines(in_a_session({"id": "1"}))
    inference.print_submission([Pair("2", CAT, CAT)], in_a_session(Prediction(1, 1.0)))
    assert capsys.readouterr() == ('{"id": "1"}\n"ParaphraseIdentification"\t"2"\t"P"\n', "")
