import json

import pyarrow.parquet as pq
import pytest
import torch

import paraphrase
from corpora import InputError
from jobs.cluster.job import Context, Halt
from jobs.cluster.resources import Allocation
from jobs.store.job_files import CurvePoint, JobFiles
from jobs.tasks.paraphrase import inference
from jobs.tasks.paraphrase.inference import describe
from paraphrase.saved import read_manifest
from tests.jobs.lab import write_lines
from tests.jobs.made_up import Planned
from tests.tiny_paraphrase import by_one_word, make_pairs

TUNING = "fine_tuning={encoder: models/source, batch_size: 8, learning_rate: 0.01, stack_below: 0.92}"
ONLY_TRAIN = "datasets.made-up={train: own.jsonl, test: unseen.jsonl}"
UNSEEN = by_one_word(60, seed=2)


@pytest.fixture(autouse=True)
def unseen_pairs(lab):
    write_lines(lab.folder / "unseen.jsonl", UNSEEN)


def test_a_stacks_network_is_stored_exported_and_checked_with_it(run_here, lab, tmp_path):
    write_lines(lab.folder / "own.jsonl", by_one_word())
    (done,) = run_here("models=[stack]", TUNING, ONLY_TRAIN, "seeds=[5]")  # a tiny network learns under only some
    assert done.metrics["joining"]["kept"]
    read_manifest(done.model).export(tmp_path / "exported")
    expected = pq.read_table(done.model.parent / "predictions-test.parquet")["probability"].to_pylist()
    for folder in (done.model, tmp_path / "exported"):
        assert json.loads((folder / "model.json").read_text())["format"] == 8 and describe(folder).has_own_weights
        assert [one.probability for one in paraphrase.load(folder).predict(UNSEEN)] == pytest.approx(expected, abs=1e-4)
    if not torch.cuda.is_available():  # the features of so many pairs go to Ray, but the network stays here
        with pytest.raises(InputError, match="leave out --device"):
            next(inference.predict(str(done.model), UNSEEN * 100, str(lab.storage), "cuda", trust_code=False))
    (done.model / "network" / "marks.safetensors").unlink()
    with pytest.raises(InputError, match="damaged"):
        paraphrase.load(done.model)


def test_only_trials_that_will_fine_tune_take_a_gpu(lab, storage, computed):
    for name, pairs in (("easy", make_pairs(120)), ("hard", by_one_word()), ("few", by_one_word(20))):
        write_lines(lab.folder / f"{name}.jsonl", pairs)

    def with_a_gpu(*overrides):
        settings = (f"storage={lab.storage}", "recipe=fast", "precision=fp32", "evaluate.folds=2", TUNING)
        plan = Planned(lab.folder / "paraphrase.yaml", *settings, *overrides, gpus=1)
        takes = {job.id: job.allocation.gpu for job in plan.jobs(storage)}
        return {(trial.model, trial.dataset) for trial in plan.trials if takes[trial.id]}

    data = "datasets={easy: {train: easy.jsonl}, hard: {train: hard.jsonl}}"
    expected = {("stack", "hard"), ("fine-tuned", "easy"), ("fine-tuned", "hard")}
    assert with_a_gpu("models=[es-cosine, stack, fine-tuned]", data) == expected
    assert not with_a_gpu("models=[stack]", "datasets={few: {train: few.jsonl}}")


def test_a_halted_trial_goes_on_without_training_a_finished_network_again(run_here, planned, lab, storage):
    write_lines(lab.folder / "own.jsonl", by_one_word(60))
    overrides = (
        "models=[fine-tuned]",
        TUNING,
        "fine_tuning.epochs=2",
        "datasets.made-up={train: own.jsonl}",
        "augment.swap=20",
    )
    (whole,), plan = run_here(*overrides), planned(*overrides)
    (runner,) = plan.runners(storage).values()
    files, curves = JobFiles(storage, "halted"), []

    def hear(event):
        if isinstance(event, CurvePoint):
            curves.append(next(iter(event.metrics)))

    def context():
        return Context(files, Allocation(1, 0, "cpu"), hear)

    halting = context()
    halting.progress = lambda *_, **__: setattr(halting, "should_halt", "train_loss" in curves)
    assert isinstance(runner.run(halting), Halt)
    metrics = runner.run(context())
    assert curves == ["holdout_train_loss"] * 2 + ["train_loss"] * 2 and metrics["added"]["swap"] > 0
    assert {**metrics, "train_seconds": 0} == {**whole.metrics, "train_seconds": 0}


def test_pretraining_pairs_reach_the_trial_and_its_id_only_where_it_fine_tunes(run_here, planned, lab):
    write_lines(lab.folder / "own.jsonl", by_one_word(40))
    write_lines(lab.folder / "more.jsonl", [*by_one_word(40), *by_one_word(120, seed=1)])
    tuning = (TUNING, "fine_tuning={encoder: models/source, epochs: 1, learning_rate: 0.01, refit: false}", ONLY_TRAIN)
    more = ("datasets.made-up.pretrain=more.jsonl", "fine_tuning.pretrain_epochs=3")
    (done,) = run_here("models=[fine-tuned]", *tuning, *more, "seeds=[2]")  # a tiny network learns under only some
    assert done.metrics["test"]["accuracy"] > 0.9 and done.trial.settings["pretrain"]["items"] == 159  # one is in test

    before, after = (planned("models=[stack, fine-tuned]", *tuning, *own).trials for own in ((), more[:1]))
    assert [old.id == new.id for old, new in zip(before, after, strict=True)] == [True, False]
    with pytest.raises(InputError, match="only for fine-tuning"):
        planned("models=[stack]", *tuning, *more)
