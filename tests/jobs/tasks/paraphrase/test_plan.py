"""What a GPU changes in a paraphrase plan. Nothing here starts Ray."""

from dataclasses import replace

import pytest

from corpora import InputError
from jobs.store.job_files import JobFiles
from jobs.tasks.paraphrase import plan as planning
from jobs.tasks.paraphrase.cache import NotCached, load_features
from paraphrase.features.extraction import load_model
from paraphrase.settings import SMALL_ENCODER
from tests.jobs.made_up import Planned, finish
from tests.tiny_paraphrase import build_t5, make_pairs

ENGLISH = ["english_encoder", "cross_encoder"]


@pytest.fixture
def plan(lab, monkeypatch):
    """Recipe fast, whose encoder's name finds the tiny one."""
    find = planning.find_model

    def find_model(name, spec_folder):
        if name == SMALL_ENCODER:
            return replace(find("models/source", spec_folder), name=name)
        return find(name, spec_folder)

    def plan(*overrides, gpus=1):
        fast = ("recipe=fast", f"pretrained.source_encoder={SMALL_ENCODER}", f"storage={lab.storage}")
        return Planned(lab.folder / "paraphrase.yaml", *fast, *overrides, gpus=gpus)

    monkeypatch.setattr(planning, "find_model", find_model)
    return plan


def pool_in_this_process(monkeypatch, device):
    """Returns the list of the steps that it is asked for."""
    asked = []

    def run_pool(step, shared, inputs, pool, shuffled=False):
        asked.append(step)
        yield dict(zip(inputs, load_model(step, device)(inputs), strict=True))

    monkeypatch.setattr("jobs.tasks.paraphrase.features.run_pool", run_pool)
    return asked


def ids(plan):
    return [trial.id for trial in plan.trials]


@pytest.mark.parametrize(
    ("overrides", "in_fp16", "in_tf32"),
    [
        ([], ["source_encoder"], None),
        (["models=[stack-cascade]"], ["source_encoder"], ["translator", *ENGLISH]),
        (["models=[cascade]", "precision=fp16"], ["source_encoder", *ENGLISH], ["translator"]),
        (["models=[cascade]"], None, ["source_encoder", "translator", *ENGLISH]),
        (["pretrained.source_encoder=models/source"], None, ["source_encoder"]),
        (["recipe=paper", "models=[stack]"], None, None),
        (["precision=fp32"], None, None),
        (["resources.gpu=0"], None, None),
    ],
)
def test_only_what_was_measured_or_asked_for_runs_in_fp16_and_the_rest_in_tf32(plan, overrides, in_fp16, in_tf32):
    on_a_gpu, on_a_cpu = plan(*overrides), plan(*(own for own in overrides if own != "precision=fp16"), gpus=0)
    assert on_a_gpu.trials[0].settings.get("fp16") == in_fp16 and on_a_gpu.trials[0].settings.get("tf32") == in_tf32
    assert (ids(on_a_gpu) == ids(on_a_cpu)) == (not in_fp16 and not in_tf32)


@pytest.mark.parametrize(
    ("override", "message"), [("recipe=paper", "recipe paper never uses it"), ("resources.gpu=0", "needs a GPU")]
)
def test_fp16_is_refused_where_it_cannot_be_had(plan, override, message):
    with pytest.raises(InputError, match=message):
        plan("precision=fp16", override)


def test_no_stored_trial_in_another_precision_changes_an_id(plan, storage):
    full, half = plan(gpus=0), plan()
    finish(JobFiles(storage, full.trials[0].id), {})
    assert ids(plan()) == ids(half) != ids(full)


def test_cached_fp16_features_are_not_served_for_fp32(plan, storage, monkeypatch):
    pool_in_this_process(monkeypatch, "cpu")
    half = plan("pretrained.source_encoder=models/source", "precision=fp16")
    (runner,) = half.runners(storage).values()
    assert len(load_features(make_pairs(90), runner.config.extractor, storage).values["alignment"]) == 90
    in_fp32 = replace(runner.config.extractor, steps=(replace(runner.config.extractor.steps[0], precision="fp32"),))
    with pytest.raises(NotCached):
        load_features(make_pairs(90), in_fp32, storage)


def test_ctranslate2_on_a_gpu_that_it_cannot_use_is_refused_before_any_feature(plan, lab, storage, monkeypatch):
    asked = pool_in_this_process(monkeypatch, "cuda:99")
    translator = build_t5(lab.folder / "t5", "plain")
    refused = plan("models=[cascade]", f"pretrained.translator={translator}", "translation.engine=ctranslate2")
    with pytest.raises(InputError, match=r"\A[^\n]*can't compute on this GPU[^\n]*\Z"):
        refused.runners(storage)
    assert [step.role for step in asked] == ["translator"] and not (storage / "features").exists()
