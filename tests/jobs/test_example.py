"""The paper in examples/, on a tiny model: variants, a user's loss and metric, an extra test set, and `evaluate`."""

import json
import shutil
from itertools import pairwise
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from jobs.results.best import untested
from jobs.results.plans import open_experiment
from jobs.run.driver import remove_damaged
from jobs.store.location import Location
from tests.jobs.lab import ROOT, write_lines
from tests.tiny_encoders import learnable_documents

TINY = (
    "models=[encoder]",
    "datasets.stories={train: train.jsonl, dev: dev.jsonl, test: test.jsonl}",
    "seeds=[0, 1]",
    "network.hidden_size=32",
    "train={max_epochs: 2, learning_rate: 3e-3, head_rate: 1, frozen_layers: 0}",
    "resources.cpu=1",
    "variants.same={}",
)
TESTS = "datasets.stories.tests={abstracts: other.jsonl, again: test.jsonl}"


@pytest.fixture(scope="module")
def paper(new_lab, shared_ray):
    """The lab, and its first run without the extra test sets and its second with them."""
    lab = new_lab()
    shutil.copytree(ROOT / "examples", lab.folder, dirs_exist_ok=True)
    write_lines(lab.folder / "other.jsonl", learnable_documents(25, 7))
    return lab, *(lab.sentlab("run", "margin.yaml", *TINY, *more, environment=shared_ray) for more in ((), (TESTS,)))


def test_the_example_is_short():
    assert sum(len(file.read_text().splitlines()) for file in (ROOT / "examples").glob("*.*")) < 60


def test_rows_keep_their_names_and_equal_ones_share_a_trial(paper):
    lab, first, _ = paper
    trials = {(trial["variant"], trial["seed"]): trial for trial in lab.results("margin")["trials"]}
    assert "6 to run" in first.stderr and len(trials) == 8
    assert trials["same", 0]["id"] == trials["ListMLE", 0]["id"] != trials["margin", 0]["id"]
    assert trials["margin", 0]["test"]["tau"] > 0.3
    assert (Path(trials["margin", 0]["outputs"]) / "code" / "my_ideas.py").exists()

    _, runs = lab.runs("margin")
    assert set(runs) == {f"encoder / {variant} / stories / seed {seed}" for variant, seed in trials}
    logged, trial = runs["encoder / margin / stories / seed 1"].data, trials["margin", 1]
    assert logged.params["variant"] == "margin" and logged.metrics["test_neighbours"] == trial["test"]["neighbours"]
    assert logged.metrics["tests/abstracts_acc"] == trial["tests"]["abstracts"]["acc"]

    latex = (lab.storage / "experiments" / "margin" / "tables" / "main.tex").read_text()
    assert all(text in latex for text in ("ListMLE", "margin", "pair head", "abstracts", "neighbours", r"\textbf"))


def test_adding_a_test_set_trains_nothing_and_gives_the_figures_of_a_test_split(paper):
    lab, _, second = paper
    assert "0 to run" in second.stderr and "started" not in second.stderr
    for trial in lab.results("margin")["trials"]:
        assert trial["tests"]["again"] == trial["test"] and trial["tests"]["abstracts"]["documents"] == 25
        orders = pq.read_table(Path(trial["outputs"], "predictions-test.parquet"))["order"].to_pylist()
        steps = [b - a for order in orders for a, b in pairwise(order)]
        assert trial["test"]["neighbours"] == pytest.approx(100 * steps.count(1) / len(steps))


def test_evaluate_equals_the_trials_figures_cached_or_not(paper, command_line, monkeypatch, tmp_path):
    lab = paper[0]
    monkeypatch.chdir(lab.folder)
    trials = [trial for trial in lab.results("margin")["trials"] if trial["variant"] == "margin"]
    best = max(trials, key=lambda trial: trial["dev"]["acc"])

    def evaluate(*arguments):
        status, out, notes = command_line("evaluate", *arguments)
        assert status == 0, notes
        return json.loads(out)

    assert evaluate("margin/margin", "other.jsonl", "--trust-code") == best["tests"]["abstracts"]
    assert evaluate(best["model_path"], "dev.jsonl", "--trust-code") == best["dev"]
    built_in = {name: value for name, value in best["test"].items() if name != "neighbours"}
    assert evaluate("margin/margin", "test.jsonl") == built_in
    assert evaluate(shutil.copytree(best["model_path"], tmp_path / "copy"), "test.jsonl") == built_in

    monkeypatch.setattr("jobs.tasks.ordering.scorer.OrderingScorer.score", None)
    assert evaluate(best["model_path"], "dev.jsonl", "--trust-code") == best["dev"]


def test_a_damaged_scoring_is_made_again_and_trains_nothing(paper, new_lab):
    lab = new_lab(paper[0].folder)
    experiment, notes = open_experiment(Location(str(lab.storage)), "margin"), []
    Path(experiment.records()[2].predictions("tests.abstracts").path).write_bytes(b"PAR1")
    remove_damaged(experiment, notes.append)
    assert len(notes) == len(untested(experiment.records())) == 1 and not experiment.pending()


def test_editing_the_module_makes_new_trials_of_its_variant_alone(paper, new_lab, command_line, monkeypatch):
    lab = new_lab(paper[0].folder)
    monkeypatch.chdir(lab.folder)
    module = lab.folder / "my_ideas.py"
    module.write_text(module.read_text().replace("(1 - lead)", "(2 - lead)"))
    _, out, notes = command_line("run", "margin.yaml", *TINY, "--dry-run")
    assert "2 to run, 4 done" in out and "2 known trials run again" in notes
