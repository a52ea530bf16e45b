import json
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import paraphrase
import sentlab
from corpora import read_pairs
from paraphrase.features.encoders import Nli
from paraphrase.features.steps import Output
from paraphrase.saved import read_manifest
from tests.tiny_paraphrase import build_nli

BUILT_IN = "entailment:models/nli,models/source"


@pytest.fixture(autouse=True)
def nli(lab, monkeypatch):
    """It sees entailment between texts that have the same words, unless they have the word gato."""

    def entails(self, batch):
        words = [[set(text.strip(".").split()) for text in row] for row in batch]
        entailed = [ours == theirs and "gato" not in ours for ours, theirs in words]
        return [Output(np.float32([0.99, 0.01] if is_so else [0, 1])) for is_so in entailed]

    build_nli(lab.folder / "models" / "nli")
    monkeypatch.setattr(Nli, "__call__", entails)
    monkeypatch.chdir(lab.folder)


def test_a_stacks_veto_holds_in_its_folds_its_test_figures_and_its_model(run_here, tmp_path):
    (plain,) = run_here("models=[stack]")
    (checked,) = run_here("models=[stack]", "veto=true", "pretrained.nli=models/nli")
    pairs = read_pairs("pairs.jsonl").items
    is_vetoed = np.array([pair.label == 1 and "gato" in pair.text1 for pair in pairs])
    before, after = (
        pq.read_table(own.model.parent / "predictions-cv.parquet")["label"].to_numpy() for own in (plain, checked)
    )
    assert before[is_vetoed].mean() > 0.8 and not after[is_vetoed].any()
    is_spared = np.array([pair.label == 1 for pair in pairs]) & ~is_vetoed
    assert after[is_spared].tolist() == before[is_spared].tolist()

    read_manifest(checked.model).export(tmp_path / "exported")
    expected = pq.read_table(checked.model.parent / "predictions-dev.parquet")["probability"].to_pylist()
    found = paraphrase.load(tmp_path / "exported").predict([*read_pairs("dev pairs.jsonl").items, *pairs])
    assert [one.probability for one in found[:12]] == pytest.approx(expected, abs=1e-4)
    assert not np.array([one.label for one in found[12:]])[is_vetoed].any()


def test_an_estimator_and_augmentation_go_with_the_veto_which_reads_no_added_pair(run_here, storage):
    (done,) = run_here(
        "models=[sklearn.svm:SVC]", "veto=true", "pretrained.nli=models/nli", "augment.hard_negatives=100"
    )
    given = {frozenset((pair.text1, pair.text2)) for pair in read_pairs("*pairs.jsonl").items}
    asked = {
        frozenset(texts)
        for file in Path(storage.path).glob("features/entailment-*/*")
        for texts in pq.read_table(file)["texts"].to_pylist()
    }
    assert done.metrics["added"]["hard_negatives"] and asked and asked <= given


@pytest.mark.parametrize(("recipe", "has_veto"), [("fast", True), ("best", True), ("paper", False)])
def test_recipes_fast_and_best_have_the_veto(lab, recipe, has_veto):
    from jobs.registry import load_spec

    (lab.folder / "own.yaml").write_text(f"{{task: paraphrase, recipe: {recipe}, datasets: {{a: {{train: a.csv}}}}}}")
    assert load_spec(lab.folder / "own.yaml").veto == has_veto


def test_the_built_in_model_and_the_system_give_the_same_answers_and_read_no_label(run_here, command_line):
    (done,) = run_here("models=[entailment]", "pretrained.nli=models/nli", "pretrained.second_nli=models/nli")
    expected = [int(pair.label == 1 and "gato" not in pair.text1) for pair in read_pairs("pairs.jsonl").items]
    assert pq.read_table(done.model.parent / "predictions-cv.parquet")["label"].to_pylist() == expected
    lines = command_line("predict", BUILT_IN, "pairs.jsonl")[1].splitlines()
    assert [json.loads(line)["label"] for line in lines] == expected
    assert json.loads(command_line("evaluate", BUILT_IN, "dev pairs.jsonl")[1]) == done.metrics["dev"]


def test_the_built_in_model_de_duplicates_from_python():
    texts = ["el perro come pan.", "el gato come pan.", "pan come el perro.", "pan come el gato."]
    assert sentlab.load(BUILT_IN).deduplicate(texts) == paraphrase.load(BUILT_IN).deduplicate(texts) == [0, 1, 3]


def test_a_model_that_is_not_for_nli_is_refused(command_line):
    status, _, message = command_line("predict", "entailment:models/cross,models/source", "pairs.jsonl")
    assert status == 2 and "is no NLI model" in message
