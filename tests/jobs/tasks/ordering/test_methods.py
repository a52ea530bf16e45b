"""The setting `method`: in a spec, in a plan, and through a run to the commands that use its model."""

import csv
import json

import pytest

from coherence.settings import METHODS, lacks
from corpora import InputError
from jobs.results.files import final_spec
from jobs.store.location import Location
from jobs.store.trials import dotted
from jobs.tasks.ordering.inference import served
from jobs.tasks.ordering.spec import TUNABLE
from tests.jobs.made_up import Planned
from tests.jobs.test_variants import finished
from tests.tiny_encoders import tiny_encoder

SPEC = """
task: ordering
name: tiny
models: [encoder]
datasets: {day: {train: train.jsonl, dev: dev.jsonl, test: test.jsonl}}
"""


@pytest.fixture(scope="module")
def with_bart(new_lab):
    lab = new_lab()
    tiny_encoder(lab.folder / "bart", "bart")
    (lab.folder / "methods.yaml").write_text(SPEC)
    return lab


@pytest.fixture
def plan(with_bart, tmp_path):
    return lambda *overrides: Planned(with_bart.folder / "methods.yaml", f"storage={tmp_path}", *overrides)


def test_naming_our_own_method_changes_no_trial(plan):
    (trial,) = plan("method=marker").trials
    assert [trial] == plan().trials and not {"method", "rival"} & trial.settings.keys()


@pytest.mark.parametrize("method", list(METHODS)[1:])
def test_a_rival_has_recipes_of_its_own_and_lists_only_its_settings(plan, method):
    model = "models=[bart]" if METHODS[method].needs_bart else "models=[encoder]"
    fast, best, paper = (
        plan(f"method={method}", model, f"recipe={own}").trials[0] for own in ("fast", "best", "paper")
    )
    assert fast.id == best.id != paper.id and paper.settings["method"] == method
    names = {key.rpartition(".")[2] for key in dotted(paper.settings)}
    assert names >= set(METHODS[method].has) and not names & lacks(method)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["method=bertson"], "method is 'bertson': input should be 'marker', 'b-tsort'"),
        (["method=[berson]"], "method is ['berson']"),
        (
            ["method=berson", "network.head=scalar"],
            "network.head is not a setting of the method berson, only of marker",
        ),
        (["train.loss=listmle", "variants={a: {method: bert4so}}"], "variant a: train.loss is not a setting"),
        (["rival.beam_width=4"], "rival.beam_width is not a setting of the method marker, only of berson"),
        (["method=b-tsort", "search.readout=[mean]"], "search.readout is not a setting of the method b-tsort"),
        (["per_model={encoder: {pair_loss: 1}}"], "per_model.encoder.pair_loss is not a setting"),
        (["method=berson", "search.max_tokens=[5, 50]"], "max_tokens is 5, and the method berson needs at least 8"),
        (["method=ranktxnet", "seeds=[0, 1]", "ensemble=true"], "ensemble is for the method marker"),
        (["method=re-bart"], "is a bert model, and re-bart needs a BART"),
        (["models=[bart]"], "Only re-bart takes one"),
    ],
)
def test_what_a_method_cant_use_is_refused(plan, overrides, message):
    with pytest.raises(InputError) as error:
        plan(*overrides)
    assert message in str(error.value)


@pytest.mark.parametrize("backwards", [False, True])
def test_the_final_spec_of_a_search_over_several_methods_has_the_same_trials(plan, tmp_path, backwards):
    rows = [
        "a: {recipe: best}",
        "b: {method: berson, search: {pair_loss: [0.1]}}",
        "c: {method: re-bart, models: bart}",
    ]
    experiment = plan(f"variants={{{', '.join(rows[::-1] if backwards else rows)}}}").experiment
    (tmp_path / "final.yaml").write_bytes(final_spec(experiment, finished(experiment), TUNABLE))
    assert [trial.id for trial in Planned(tmp_path / "final.yaml").trials] == [own.id for own in experiment.trials]


def test_an_estimate_times_the_rivals_own_steps(plan, tmp_path):
    planned = plan("method=berson", "limit={train: 4, dev: 2, test: 2}")
    (timing,), _ = planned.timings(Location(str(tmp_path / "scratch")))
    assert timing.steps == planned.trials[0].steps and min(timing.working, timing.scoring, timing.disk) > 0


@pytest.fixture(scope="module")
def ran(with_bart, shared_ray):
    variants = (
        "variants={ours: {}, sorted: {method: b-tsort, datasets.day.pretrain: train.jsonl}, "
        "written: {method: re-bart, models: [bart]}}"
    )
    small = "limit={pretrain: 8, train: 8, dev: 5}", "train.max_epochs=1"
    with_bart.sentlab("run", "methods.yaml", variants, *small, environment=shared_ray)
    return with_bart, with_bart.results()["trials"]


def test_the_report_and_mlflow_set_the_methods_side_by_side(ran):
    lab, trials = ran
    with (lab.storage / "experiments" / "tiny" / "tables" / "day-methods.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["method"] for row in rows] == ["marker", "b-tsort", "re-bart"]
    speeds = [trial["documents_per_second"] for trial in trials]
    assert [float(row["documents a second"]) for row in rows] == pytest.approx(speeds, abs=0.1)
    assert trials[1]["pretrain_steps"] == 2 and trials[1]["calibration"] is None
    assert {run.data.params.get("method") for run in lab.runs()[1].values()} == {None, "b-tsort", "re-bart"}


def test_the_table_of_methods_names_the_row_with_extra_data(ran):
    text = (ran[0].storage / "experiments" / "tiny" / "tables" / "day-methods.md").read_text()
    assert "| sorted (extra data) " in text


def test_an_exported_rival_orders_and_gives_null_for_the_rest(ran, command_line, tmp_path):
    lab, (_, trial, _) = ran
    model, file = tmp_path / "exported", lab.folder / "test.jsonl"
    assert command_line("export", "tiny/sorted", model, "--storage", lab.storage)[0] == 0
    card = (model / "README.md").read_text()
    assert 'method = "b-tsort"' in card and "It gives no confidence" in card and "network.head" not in card
    assert json.loads(command_line("evaluate", model, file)[1]) == trial["test"]

    first = json.loads(command_line("order", model, file)[1].splitlines()[0])
    assert first["confidence"] is None and sorted(first["order"]) == list(range(len(first["sentences"])))
    _, ratings, notes = command_line("score", model, file)
    assert json.loads(ratings.splitlines()[0])["coherence"] is None and "can't rate a text" in notes
    (answer,) = served(model, trust_code=False)([{"sentences": first["sentences"]}])
    assert answer["sentences"] == first["sentences"] and answer["confidence"] is answer["coherence"] is None
