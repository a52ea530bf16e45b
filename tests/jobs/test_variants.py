"""Named rows, extra test sets, weights and a user's metrics, as far as they need no run."""

from dataclasses import replace
from unittest.mock import Mock

import pytest

from corpora import InputError
from jobs.cluster.job import Ended, Job
from jobs.results.files import final_spec
from jobs.results.plans import save_plan
from jobs.results.results import Results
from jobs.run.monitor import Monitor
from jobs.store.job_files import JobFiles, Result
from jobs.store.trials import head_start
from jobs.tasks.ordering.spec import TUNABLE
from tests.jobs.lab import write_lines
from tests.jobs.made_up import Planned, finish
from tests.tiny_encoders import learnable_documents, tiny_encoder


@pytest.fixture
def plan(lab):
    return lambda *overrides, spec="ordering.yaml": Planned(lab.folder / spec, f"storage={lab.storage}", *overrides)


def ids(planned, variant=None):
    return [trial.id for trial in planned.trials if trial.variant == variant]


def test_a_variant_is_the_spec_with_its_overrides_and_shares_equal_trials(plan):
    rows = plan("variants={a: {}, b: null, c: {recipe: paper}, d: {train.clip: 2, seeds: [5]}}")
    assert ids(rows, "a") == ids(rows, "b") == ids(plan())
    assert ids(rows, "c") == ids(plan("recipe=paper"))
    assert ids(rows, "d") == ids(plan("train.clip=2", "seeds=[5]"))
    assert len(rows.experiment.pending()) == 5


def test_a_variant_may_have_its_own_training_data_and_lists_it(plan):
    rows = plan("variants={all: {}, few: {limit: {train: 10}}}")
    assert ids(rows, "few") == ids(plan("limit.train=10"))
    assert rows.trials[-1].settings["data"]["train"].startswith("10 items") and "data" not in rows.trials[0].settings


def test_a_sweep_is_a_variant_for_each_value_and_given_variant(plan, lab):
    rows = plan("sweep={limit.train: [5, 7]}", "sweep.limit.train=[10, null]", "reference=limit.train 10")
    assert ids(rows, "limit.train 10") == ids(plan("limit.train=10")) and ids(rows, "limit.train null") == ids(plan())
    crossed = plan("sweep={train.clip: [2, 3]}", "variants={a: null, b: {train.max_epochs: 7}}")
    assert list(crossed.experiment.variants) == [f"{name}, train.clip {clip}" for name in "ab" for clip in (2, 3)]
    assert ids(crossed, "b, train.clip 3") == ids(plan("train.clip=3", "train.max_epochs=7"))
    assert ids(plan("sweep={limit.train: [5]}", "sweep=null")) == ids(plan())


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["sweep={limit.train: [5], train.clip: [1]}"], "takes one key, and has limit.train and train.clip"),
        (["sweep={limit.train: 5}"], "limit.train needs a list of values"),
        (["sweep={train.clip: [1, 1.0]}"], "train.clip lists 1.0 twice"),
        (["sweep={models: [1, '1']}"], "two rows of the sweep would have the same name"),
        (["sweep={storage: [a, b]}"], "sweep can't set storage"),
        (["sweep={limit.trian: [5]}"], "Did you mean train?"),
        (["sweep={limit.train: [5, 0]}"], "variant limit.train 0: limit.train is 0"),
        (["sweep={limit.train: [5]}", "variants={a: {limit: {train: 9}}}"], "variant a sets limit.train, which the"),
        (["sweep={limit.train: [5]}", "variants={a: {}}", "reference=a"], "the sweep's rows are a, limit.train 5."),
        (["variants={a: {train: {rate: 1}}}"], "variant a: unknown key train.rate"),
        (["variants={a: {storage: x}}"], "variant a can't set storage"),
        (["variants={a: {datasets: {more: {file: train.jsonl}}}}"], "can't add data sets"),
        (["variants={a: {}, b: {limit: {test: 5}}}"], "a and b would be judged on different data"),
        (["variants={a: {models: [nowhere/]}}"], "Variant a: "),
        (["variants={ours: {}}", "reference=our"], "not in variants. Did you mean ours?"),
        (["reference=bert"], "not in models"),
        (["variants={a: {}}", "variants.b=null"], "there is no variant b"),
        (["datasets.day.weights=[1, 2]"], "one number for each of the 1 entries"),
        (["datasets.day.tests={more: gone.txt}"], "gone.txt is not in"),
        (["evaluate.metrics=[bleu]"], "is not module:name"),
        (["evaluate.metrics=[mine:acc]"], "acc is built in"),
        (["evaluate.metrics=[mine:text]"], "must return one finite number"),
        (["evaluate.metrics=[mine:broken]"], "mine.py, line 3, in broken: IndexError"),
    ],
)
def test_a_mistake_is_named_before_any_trial(plan, lab, overrides, message):
    source = "def acc(p, g): return 1\ndef text(p, g): return 'good'\ndef broken(p, g): return p[10**6]\n"
    (lab.folder / "mine.py").write_text(source)
    with pytest.raises(InputError) as error:
        plan(*overrides)
    assert message in str(error.value)


def test_paraphrase_variants_need_the_same_training_pairs_as_they_are_judged_on_them(plan):
    with pytest.raises(InputError, match="other train data"):
        plan("variants={all: {}, few: {limit: {train: 50}}}", spec="paraphrase.yaml")
    with pytest.raises(InputError, match="once for each training set, as with `name=few"):
        plan("sweep={limit.train: [50, 60]}", spec="paraphrase.yaml")
    assert plan("name=few", "limit.train=50", "evaluate.curve_step=10", spec="paraphrase.yaml").trials


def test_further_test_sets_and_metrics_are_no_part_of_an_id(plan, lab):
    (lab.folder / "mine.py").write_text("def one(predictions, gold): return 1\n")
    more = plan("datasets.day.tests={again: test.jsonl, seen: [train.jsonl, test.jsonl]}", "evaluate.metrics=mine:one")
    tests = more.experiment.tests["day"]
    assert ids(more) == ids(plan())
    assert tests.fingerprints["again"] == more.datasets["day"].fingerprints["test"]
    assert tests.sizes["seen"] == 40
    assert tests.notes == ["left out 100 of 140 in the test set seen, as they also stand in train"]


def test_each_entry_of_a_list_is_a_source_with_its_weight(plan, lab):
    write_lines(lab.folder / "other.jsonl", learnable_documents(300, 9))
    mixed = plan("datasets.day={file: [train.jsonl, other.jsonl], weights: [3, 0.5]}")
    (splits,) = mixed.grid.splits
    for split, items in splits.items.items():
        first = sum(item.id.startswith("1:") for item in items)
        assert splits.sources[split] == {"train.jsonl": first, "other.jsonl": len(items) - first}
    assert splits.weights == tuple(zip(splits.sources["train"].values(), (3, 0.5), strict=True))


def finished(experiment, score=lambda trial: 50):
    return [
        replace(record, result=Result({"dev": {"acc": score(record.trial)}}, None, None))
        for record in experiment.records()
    ]


def test_rows_meet_only_the_reference_in_their_own_model(plan, lab):
    tiny_encoder(lab.folder / "other", dropout=0.2)
    variants = "variants={a: {}, b: {train.clip: 2}, c: {train.clip: 3}}"

    def pairs(*overrides):
        experiment = plan(variants, *overrides).experiment
        results = Results([(experiment, finished(experiment))])
        return results.pairs(results.models)

    assert pairs() == [("a", "b"), ("a", "c"), ("b", "c")]
    assert pairs("reference=b") == [("a", "b"), ("c", "b")]
    assert pairs("reference=a", "variants.c=null", "models=[encoder, other]") == [
        ("encoder / b", "encoder / a"),
        ("other / b", "other / a"),
    ]


def test_each_variant_has_its_own_search_and_the_final_spec_has_each_winner(plan, lab):
    variants = "variants={plain: {}, a: {search: {remove: [0, 25]}}, b: {recipe: best, search: {clip: [2, 3]}}}"
    experiment = plan(variants, "reference=plain", "seeds=[0]").experiment
    assert [trial.point for trial in experiment.trials] == [{}, {"remove": 0}, {"remove": 25}, {"clip": 2}, {"clip": 3}]
    records = finished(experiment, lambda trial: sum(trial.point.values()))
    final = lab.folder / "models" / "final.yaml"
    final.write_bytes(final_spec(experiment, records, TUNABLE))
    again = Planned(final).experiment
    assert [(trial.variant, trial.id) for trial in again.trials] == [(t.variant, t.id) for t in experiment.trials[::2]]
    assert again.spec["reference"] == "plain"
    assert again.spec["tuned_on"] == [experiment.datasets["day"].fingerprints["dev"]]


def test_the_final_spec_gives_no_variant_the_data_of_another(plan, lab):
    variants = "variants={heavy: {datasets.day.weights: [2]}, plain: {search: {remove: [25]}}}"
    experiment = plan(variants).experiment
    (lab.folder / "final.yaml").write_bytes(final_spec(experiment, finished(experiment), TUNABLE))
    assert [trial.id for trial in Planned(lab.folder / "final.yaml").trials] == [t.id for t in experiment.trials]


@pytest.mark.parametrize("shared", ["per_model={encoder: {remove: 25}}", "search={remove: [25, 50]}"])
def test_a_variants_own_setting_goes_over_per_model_and_search(plan, shared):
    rows = plan(shared, "variants={ours: {}, none: {augment.remove: 0}}")
    assert ids(rows, "none") == ids(plan()) and not set(ids(rows, "ours")) & set(ids(plan()))


def test_no_variant_trains_on_test_items_or_is_tested_on_its_training_items(plan, lab):
    write_lines(lab.folder / "other.jsonl", learnable_documents(20, 9))
    more = "variants={ours: {}, more: {datasets.day.train: [train.jsonl, test.jsonl, other.jsonl]}}"
    rows = plan(more, "datasets.day.tests={again: [test.jsonl, other.jsonl]}")
    assert rows.datasets["day"].notes == [
        "in the variant more, left out 40 of 160 in train, as they also stand in test"
    ]
    assert rows.experiment.tests["day"].notes == [
        "left out 20 of 60 in the test set again, as they also stand in the training data of more"
    ]
    assert {head_start([trial]) for trial in rows.trials if trial.variant == "more"} == {" (extra data)"}
    assert {head_start([trial]) for trial in rows.trials if trial.variant == "ours"} == {""}


def test_a_further_test_set_gives_up_the_documents_that_choose_the_model(plan):
    tests = plan("datasets.day.tests={both: [dev.jsonl, test.jsonl]}").experiment.tests["day"]
    assert tests.notes == ["left out 30 of 70 in the test set both, as they also stand in dev"]


def test_a_point_that_loses_a_search_keeps_its_model_for_the_variant_that_shares_it(plan, monkeypatch):
    monkeypatch.setattr("jobs.results.damage.model_fault", lambda *_: None)
    variants = "variants={ours: {}, tuned: {search: {remove: [0, 25, 50]}}}"
    experiment = plan(variants, "seeds=[0]", "keep_models=best").experiment
    save_plan(experiment)
    for trial in experiment.distinct_trials:
        files = JobFiles(experiment.storage, trial.id)
        (files.folder / "outputs" / "model" / "weights").write_bytes(b"1")
        finish(files, {"dev": {"acc": trial.point.get("remove", 0)}})
    monitor = Monitor(experiment, Mock(), Mock(), Mock())
    jobs = [Job(trial.id, "trial", trial.label, None, None, trial=trial) for trial in experiment.distinct_trials]
    monitor.begin(experiment, jobs)
    monitor.on_event(jobs[-1], Ended())
    assert [bool(record.model_path) for record in experiment.records()] == [True, True, False, True]
