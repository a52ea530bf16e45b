import json
import random
from dataclasses import replace

import numpy as np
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
from paraphrase import fine_tuning as training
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


def test_a_stack_keeps_a_fine_tuned_score_that_helps_and_its_model_carries_it(run_here, lab, tmp_path):
    write_lines(lab.folder / "own.jsonl", by_one_word())
    (done,) = run_here("models=[stack]", TUNING, ONLY_TRAIN, "seeds=[5]")  # a tiny network learns under only some
    joining = done.figures["joining"]
    assert joining["kept"] and joining["accuracy_without"] < 0.8 < joining["accuracy_with"]
    assert done.figures["cv"]["accuracy"] > 0.8 and done.figures["test"]["accuracy"] > 0.9
    curves = {next(iter(point["metrics"])) for point in done.figures["curve"]}
    assert curves == {"first_half_train_loss", "second_half_train_loss", "train_loss"}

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


def test_a_score_that_does_not_help_is_not_kept_and_came_from_networks_that_never_saw_its_pair(
    run_here, lab, monkeypatch
):
    chance = random.Random(0)
    write_lines(lab.folder / "own.jsonl", [replace(pair, label=chance.randrange(2)) for pair in by_one_word()])

    def fine_tune(network, lessons, *rest, **options):
        """Leaves a network that knows the label of every pair that it has met, so that a leak would look helpful."""
        outcome, logits = train(network, lessons, *rest, **options), network.logits
        known = {pair.id: 20 * pair.label - 10 for pair in (*lessons.train, *lessons.validation)}
        network.logits = lambda pairs: logits(pairs) + [known.get(pair.id, 0) for pair in pairs]
        return outcome

    train = training.fine_tune
    monkeypatch.setattr(training, "fine_tune", fine_tune)
    (done,) = run_here("models=[stack]", TUNING, "fine_tuning.epochs=1", ONLY_TRAIN)
    (plain,) = run_here("models=[stack]", ONLY_TRAIN)
    assert not done.figures["joining"]["kept"] and done.figures["joining"]["network_auc"] < 0.65
    assert done.figures["cv"] == plain.figures["cv"] and done.figures["test"] == plain.figures["test"]
    assert not (done.model / "network").exists() and not describe(done.model).has_own_weights


def test_a_last_network_that_fails_to_learn_gives_way_to_the_one_that_was_judged(run_here, lab, monkeypatch):
    write_lines(lab.folder / "own.jsonl", by_one_word())
    sizes = []

    def fine_tune(network, lessons, *rest, **options):
        """Leaves the second network at chance, and the others right."""
        sizes.append(len(lessons.train))
        gain = 0 if len(sizes) == 2 else 10
        network.logits = lambda pairs, *_: np.array([gain * (pair.text1[:2] == "la") - 5.0 for pair in pairs])
        return train(network, lessons, *rest, **options)

    train = training.fine_tune
    monkeypatch.setattr(training, "fine_tune", fine_tune)
    (done,) = run_here("models=[fine-tuned]", TUNING, "fine_tuning.epochs=1", "precision=fp32", ONLY_TRAIN)
    assert sizes[2] == sizes[0] < sizes[1] and done.figures["test"]["accuracy"] == 1
    assert any("failed to learn" in note for note in done.figures["notes"])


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
    figures = runner.run(context())
    assert curves == ["holdout_train_loss"] * 2 + ["train_loss"] * 2 and figures["added"]["swap"] > 0
    assert {**figures, "train_seconds": 0} == {**whole.figures, "train_seconds": 0}


def test_pretraining_pairs_teach_the_network_but_never_those_that_judge_it(run_here, planned, lab):
    write_lines(lab.folder / "own.jsonl", by_one_word(40))
    write_lines(lab.folder / "more.jsonl", [*by_one_word(40), *by_one_word(120, seed=1)])
    tuning = (TUNING, "fine_tuning={encoder: models/source, epochs: 1, learning_rate: 0.01, refit: false}", ONLY_TRAIN)
    more = ("datasets.made-up.pretrain=more.jsonl", "fine_tuning.pretrain_epochs=3")
    (done,) = run_here("models=[fine-tuned]", *tuning, *more, "seeds=[2]")  # a tiny network learns under only some
    assert done.figures["test"]["accuracy"] > 0.9 and done.trial.settings["pretrain"]["items"] == 159  # one is in test
    (note,) = (note for note in done.figures["notes"] if "pretraining pairs were left out" in note)
    assert 12 <= int(note.split()[0]) < 25  # the held-out pairs, and the few that share a sentence with them

    before, after = (planned("models=[stack, fine-tuned]", *tuning, *own).trials for own in ((), more[:1]))
    assert [old.id == new.id for old, new in zip(before, after, strict=True)] == [True, False]
    with pytest.raises(InputError, match="only for fine-tuning"):
        planned("models=[stack]", *tuning, *more)
