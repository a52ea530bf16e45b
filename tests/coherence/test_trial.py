"""A whole trial, a pretraining and an ensemble, with no engine."""

import json
from dataclasses import replace

import pytest

import coherence
from coherence.loading import build
from coherence.settings import NetworkSettings, Settings, TrainSettings, TrialConfig, pretraining_settings
from coherence.training import TrialData
from coherence.trial import run_ensemble, run_trial
from tests.coherence.fitting import DEV, FEW, judge
from tests.tiny_encoders import learnable_documents

TEST = learnable_documents(8, 2)
SETTINGS = Settings(NetworkSettings(hidden_size=32), TrainSettings(learning_rate=3e-3, pretrain_epochs=3))


def trial(encoder, settings=SETTINGS, seed=0, **options):
    model = build(str(encoder), settings.network, seed=seed)
    return run_trial(model, TrialData.of(model, FEW, DEV, TEST), TrialConfig(settings, seed), **options)


def test_a_trial_saves_the_calibrated_model_of_its_best_epoch(encoder_folder, tmp_path):
    finished = trial(encoder_folder())
    finished.save(tmp_path)
    loaded, metrics = coherence.load(tmp_path / "model"), json.loads(json.dumps(finished.metrics))
    assert loaded.calibration.documents == len(DEV) and not loaded.had_extra_data
    assert finished.evaluations == {"dev": judge(loaded, DEV), "test": judge(loaded, TEST)}
    accuracies = [point["metrics"]["dev_acc"] for point in metrics["curve"]]
    assert metrics["dev"]["acc"] == accuracies[metrics["best_epoch"] - 1] == max(accuracies)


def test_a_pretraining_takes_its_passes_in_one_epoch_and_counts_in_the_trial_after_it(encoder_folder, tmp_path):
    first = trial(encoder_folder(), pretraining_settings(SETTINGS))
    first.save(tmp_path)
    second = trial(tmp_path / "model", pretraining=first.metrics | {"notes": ["It was slow."]})
    assert (len(first.metrics["curve"]), second.metrics["pretrain_steps"]) == (1, 8)  # 30 examples, 4 at a time
    assert second.metrics["train_seconds"] > second.metrics["pretrain_seconds"] == first.metrics["train_seconds"]
    assert second.model.had_extra_data and "In pretraining: It was slow." in second.metrics["notes"]


def test_an_ensemble_has_the_mean_scores_and_the_summed_steps_of_its_seeds(encoder_folder):
    short = replace(SETTINGS, train=TrainSettings(max_steps=2))
    seeds = [trial(encoder_folder(), short, seed) for seed in (0, 1)]
    models, data = [seed.model for seed in seeds], TrialData.of(seeds[0].model, FEW, DEV)
    ensemble = run_ensemble(models, [seed.metrics for seed in seeds], data.dev, None, TrialConfig(short))
    first, second, mean = (one.evaluations["dev"].predictions[0].scores for one in (*seeds, ensemble))
    assert mean == pytest.approx([(a + b) / 2 for a, b in zip(first, second, strict=True)], abs=1e-6)
    assert (ensemble.metrics["steps"], ensemble.metrics["test"], ensemble.model.members) == (4, None, 2)
