"""Searches, augmentation and the choice of the best in a paraphrase spec. Only the last test starts Ray."""

import json
from statistics import fmean

import numpy as np
import pytest

from corpora import InputError, Pair
from jobs.registry import load_spec
from jobs.results.best import best_by_dataset
from jobs.store.job_files import JobFiles
from jobs.tasks.paraphrase.task import TASK
from jobs.tracking.contents import view_tags
from paraphrase.features.extraction import Features
from paraphrase.settings import EvaluationSettings
from tests.jobs.made_up import Planned, finish
from tests.paraphrase.evaluating import config_of, evaluated
from tests.tiny_paraphrase import build_marian


@pytest.fixture
def back(lab):
    """The override that names a tiny translator from English."""
    file = build_marian(lab.folder / "back") / "tokenizer_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"source_lang": "en", "target_lang": "es"}))
    return "back_translation.translator=back"


def ids(plan):
    return [trial.id for trial in plan.trials]


@pytest.mark.parametrize(
    ("override", "changed"),
    [
        ("augment={swap: 0, round_trip: 0}", ""),
        ("back_translation.translator=nowhere", ""),
        ("classifier={penalty: 1, trees: 100}", ""),
        ("classifier.trees=5", "ensemble-forest"),
        ("classifier.penalty=2", "stack es-cosine"),
        ("threshold.aim=f1", ""),
        ("threshold.aim=accuracy", "stack es-cosine ensemble-forest"),
        ("classifier.standardise=false", "es-cosine"),
        ("threshold.precision=0.9", "stack es-cosine ensemble-forest"),
        ("augment.swap=10", "stack es-cosine ensemble-forest"),
        ("per_model={stack: {transitive: 10}}", "stack"),
    ],
)
def test_a_setting_changes_only_the_ids_of_the_trials_that_it_changes(planned, override, changed):
    models = "models=[stack, es-cosine, ensemble-forest]"
    before = ids(planned(models))
    assert [trial.model for trial in planned(models, override).trials if trial.id not in before] == changed.split()


def test_a_point_is_the_trial_that_its_settings_give_outside_a_search(planned):
    models = "models=[cascade, fine-tuned]"
    encoders = "encoder: [models/source, models/english]"
    search = planned(models, f"search={{mistakes: [0.5], penalty: [1, 3], learning_rate: [1e-4], {encoders}}}")
    fixed = (
        "cascade.mistakes=0.5",
        "classifier.penalty=3",
        "fine_tuning={learning_rate: 1e-4, encoder: models/english}",
    )
    assert ids(search)[3::4] == ids(planned(models, *fixed)) and len(set(ids(search))) == 4


def test_an_adaptive_search_keeps_its_points_when_seeds_are_added(planned):
    search = "search={transitive: {low: 0, high: 80}, penalty: {low: 0.1, high: 10, log: true}, points: 6}"
    first = planned(search)
    first.grid.save_searches()
    assert len(set(ids(first))) == 4 and ids(planned(search, "seeds=[0, 1]"))[::2] == ids(first)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("search={trees: [5, 50]}", "search.trees would change nothing, as none of stack reads it"),
        ("search={pretrain_epochs: [1, 2], stack_below: [0.5, 1]}", "no data set has `pretrain`"),
        ("search={swap: [0, 150]}", "swap can't be 150"),
        ("search={swap: [0, 50], prune: true}", "paraphrase trials don't pause"),
        ("search={round_trip: [0, 50]}", "augment.round_trip needs back_translation.translator"),
        ("threshold.aim=precision", "needs the precision to reach"),
        ("threshold={aim: f1, precision: 0.9}", "can't have a precision too"),
        ("threshold.precision=95", "threshold.precision"),
    ],
)
def test_what_cannot_work_is_refused_in_planning(planned, override, message):
    with pytest.raises(InputError, match=message):
        planned("back_translation.translator=./nowhere", override)


def test_every_added_pair_gets_its_features_once_and_an_estimate_counts_them(run_here, planned, computed, back):
    overrides = (
        *("models=[stack, cascade-all, stack-cascade, es-cosine]", "threshold.precision=0.8", back),
        "augment={swap: 30, round_trip: 30, hard_negatives: 30, transitive: 30}",
    )

    for done in run_here(*overrides):
        assert all(done.metrics["added"].values()) and done.metrics["added"]["hard_negatives"] == 27
        assert "back_translator" in done.trial.pretrained
    computed.clear()
    run_here(*overrides, "models=[stack]")
    assert not computed


@pytest.mark.parametrize(
    ("stack_is_grouped", "best"), [(True, ("stack", "cv_grouped f1")), (False, ("es-concat-mlp", "cv f1"))]
)
def test_the_best_is_chosen_on_grouped_folds_if_all_rivals_have_them(planned, storage, stack_is_grouped, best):
    plan = planned("models=[es-concat-mlp, stack, fine-tuned]", "fine_tuning.encoder=models/source")
    metrics = [
        {"cv": {"f1": 0.99}, "cv_grouped": {"f1": 0.3}},
        {"cv": {"f1": 0.95}, "cv_grouped": {"f1": 0.9} if stack_is_grouped else None},
        {"cv": None, "holdout": {"f1": 1.0}},
    ]
    for trial, own in zip(plan.trials, metrics, strict=True):
        finish(JobFiles(storage, trial.id), own)
    found = best_by_dataset(plan.experiment, plan.experiment.records())["made-up"]
    assert (found.model, found.chosen_on) == best
    views = view_tags(TASK, plan.experiment, plan.experiment.records(), 0).values()
    orders = [json.loads(json.loads(view)["state"])["orderByKey"] for view in views]
    assert f"metrics.`{found.chosen_on.replace(' ', '_')}`" in orders


def test_a_search_picks_by_grouped_folds_and_its_final_spec_reuses_the_winner(lab, shared_ray, back):
    (lab.folder / "es-cosine").mkdir()  # a system's name never means a folder
    search = ("models=[es-cosine]", "search={round_trip: [0, 50], penalty: [30]}", "evaluate.curve_step=null", back)
    said = lab.sentlab("run", "paraphrase.yaml", *search, environment=shared_ray).stdout
    results, folder = lab.results("pairs"), lab.storage / "experiments" / "pairs"
    trials, found = {trial["id"]: trial for trial in results["trials"]}, results["search"]["models"]["es-cosine"]
    for point in found["points"]:
        assert point["score"] == fmean(trials[own]["cv_grouped"]["f1"] for own in point["trials"])
    assert [bool(trial.get("added")) for trial in trials.values()] == [False, True]
    assert len(list(lab.storage.glob("features/translation-*"))) == 2
    assert "with cv_grouped f1" in said and "against the others" in (folder / "report.html").read_text()
    assert ids(Planned(folder / "final.yaml")) == [results["best"]["made-up"]["trial"]]


def test_outside_recipe_paper_a_cosine_that_ranks_well_classifies_well(lab):
    labels = (np.arange(100) % 6 == 0).astype(int)
    cosines = Features({"source_cosine": np.random.default_rng(0).normal(0.6 + 0.2 * labels[:, None], 0.04)}, ())
    pairs = [Pair("", f"first {row}", f"second {row}", int(label)) for row, label in enumerate(labels)]

    def f1_under(recipe):
        spec = load_spec(lab.folder / "paraphrase.yaml", ["models=[es-cosine]", f"recipe={recipe}"])
        settings = {"classifier": spec.classifier, "threshold": spec.threshold_of("es-cosine")}
        config = config_of("es-cosine", None, EvaluationSettings(folds=5, curve_step=None), **settings)
        return evaluated(config, pairs, lambda *_: cosines)[0].grouped.medians.f1

    assert f1_under("paper") == 0 and f1_under("fast") > 0.9 and f1_under("best") > 0.9
