"""Whole trials of every kind, in this process."""

import json
import random
from dataclasses import replace

import numpy as np
import pytest

import paraphrase
from corpora.pretrained import resolve
from corpora.user_code import find_code
from paraphrase import fine_tuning
from paraphrase.augment import Augmentation
from paraphrase.features.extraction import InProcess, remembering
from paraphrase.settings import AugmentSettings, FineTuningSettings, ThresholdSettings
from paraphrase.systems import system_named
from paraphrase.trial import Dataset, compute_features, run_trial
from tests.paraphrase.evaluating import config_of
from tests.tiny_paraphrase import by_one_word, make_pairs

UNSEEN = {"test": by_one_word(60, seed=2)}
SWAPS = Augmentation(AugmentSettings(swap=20), {})


@pytest.fixture(scope="module")
def source():
    return remembering(InProcess())


@pytest.fixture
def tuning(names, extractor, monkeypatch):
    """Gives the config of a system that fine-tunes. A tiny network learns under only some seeds."""
    monkeypatch.setattr("encoder_kit.devices.free_memory", lambda: None)  # collecting garbage outlasts the training

    def config(name, seed=0, **settings):
        settings = FineTuningSettings(**{"batch_size": 8, "learning_rate": 0.01, **settings})
        return config_of(name, extractor, seed=seed, encoder=resolve(names.source_encoder), fine_tuning=settings)

    return config


def test_trials_ask_for_nothing_that_was_not_computed_for_them(extractor, source):
    noisy = [replace(pair, label=pair.label ^ (row % 8 == 0)) for row, pair in enumerate(make_pairs(210))]
    data, computed = Dataset(noisy, {"test": make_pairs(20, seed=1)}), set()
    settings = {"augmentation": SWAPS, "threshold": ThresholdSettings(precision=0.8)}
    configs = [config_of(name, extractor, **settings) for name in ("es-cosine", "stack", "stack-cascade")]

    def computing(step, inputs):
        computed.update((step.key, texts) for texts in inputs)
        return source(step, inputs)

    def cached(step, inputs):
        assert computed >= {(step.key, texts) for texts in inputs}
        return source(step, inputs)

    compute_features(configs, extractor, data, computing, print)
    for config in configs:
        found = run_trial(config, data, cached)
        metrics = json.loads(json.dumps(found.metrics, allow_nan=False))
        assert metrics["added"]["swap"] > 0 and metrics["test"]["accuracy"] > 0.6
        assert {name: len(rows) for name, rows in found.predictions.items()} == {"cv": 210, "test": 20}


@pytest.mark.parametrize("name", ["ensemble-logreg", "cascade-all", "stack", "sklearn.svm:SVC", "fine-tuned"])
def test_the_heavier_pairs_decide_and_metrics_count_each_pair_once(extractor, tuning, source, name):
    right, wrong, dev = (
        [replace(pair, text2=pair.text2 + " z z" * pair.label) for pair in make_pairs(90, seed)] for seed in (0, 3, 6)
    )
    train = [*right, *(replace(pair, label=1 - pair.label) for pair in wrong)]
    if name == "fine-tuned":
        config = tuning(name, epochs=5, batch_size=16, refit=False)
    elif ":" in name:
        config = replace(config_of("stack", extractor), system=system_named(name), estimator=find_code(name, []))
    else:
        config = config_of(name, extractor)
    rightly, wrongly = (
        run_trial(config, Dataset(train, {"dev": dev}, np.repeat(weights, 90)), source).metrics
        for weights in ([50.0, 1.0], [1.0, 50.0])
    )
    assert rightly["dev"]["accuracy"] > 0.7 and wrongly["dev"]["accuracy"] < 0.4
    assert 0.3 < (rightly["cv"] or rightly["holdout"])["accuracy"] < 0.7


def test_a_stack_keeps_a_fine_tuned_score_that_helps_and_its_model_carries_it(tuning, source, tmp_path):
    found = run_trial(tuning("stack", seed=5), Dataset(by_one_word(), UNSEEN), source)
    metrics, joining = found.metrics, found.metrics["joining"]
    assert joining["kept"] and joining["accuracy_without"] < 0.8 < joining["accuracy_with"]
    assert metrics["cv"]["accuracy"] > 0.8 and metrics["test"]["accuracy"] > 0.9
    curves = {next(iter(point["metrics"])) for point in metrics["curve"]}
    assert curves == {"first_half_train_loss", "second_half_train_loss", "train_loss"}
    found.model.save(tmp_path)
    expected = [row["probability"] for row in found.predictions["test"]]
    answers = paraphrase.load(tmp_path).predict(UNSEEN["test"])
    assert [answer.probability for answer in answers] == pytest.approx(expected, abs=1e-4)


def test_a_score_that_does_not_help_is_not_kept_and_came_from_networks_that_never_saw_its_pair(
    tuning, source, monkeypatch
):
    def fine_tune(network, data, *rest, **options):
        """Leaves a network that knows the label of every pair that it has met, so that a leak would look helpful."""
        outcome, logits = train(network, data, *rest, **options), network.logits
        known = {pair.id: 20 * pair.label - 10 for pair in (*data.train, *data.validation)}
        network.logits = lambda pairs: logits(pairs) + [known.get(pair.id, 0) for pair in pairs]
        return outcome

    train, chance = fine_tuning.fine_tune, random.Random(0)
    monkeypatch.setattr(fine_tuning, "fine_tune", fine_tune)
    data = Dataset([replace(pair, label=chance.randrange(2)) for pair in by_one_word()], UNSEEN)
    config = tuning("stack", epochs=1)
    found, plain = run_trial(config, data, source), run_trial(replace(config, encoder=None), data, source)
    assert not found.metrics["joining"]["kept"] and found.metrics["joining"]["network_auc"] < 0.65
    assert found.predictions == plain.predictions and found.model.network is None


def test_a_last_network_that_fails_to_learn_gives_way_to_the_one_that_was_judged(tuning, source, monkeypatch):
    def fine_tune(network, data, *rest, **options):
        """Leaves the second network at chance, and the others right."""
        sizes.append(len(data.train))
        gain = 0 if len(sizes) == 2 else 10
        network.logits = lambda pairs, *_: np.array([gain * (pair.text1[:2] == "la") - 5.0 for pair in pairs])
        return train(network, data, *rest, **options)

    train, sizes = fine_tuning.fine_tune, []
    monkeypatch.setattr(fine_tuning, "fine_tune", fine_tune)
    metrics = run_trial(tuning("fine-tuned", epochs=1), Dataset(by_one_word(), UNSEEN), source).metrics
    assert sizes[2] == sizes[0] < sizes[1] and metrics["test"]["accuracy"] == 1
    assert any("failed to learn" in note for note in metrics["notes"])


def test_pretraining_pairs_teach_the_network_but_never_those_that_judge_it(tuning, source):
    data = Dataset(by_one_word(40), UNSEEN, pretrain=[*by_one_word(40), *by_one_word(120, seed=1)])
    config = tuning("fine-tuned", seed=2, epochs=1, pretrain_epochs=3, batch_size=16, refit=False)
    metrics = run_trial(config, data, source).metrics
    assert metrics["test"]["accuracy"] > 0.9
    (note,) = (note for note in metrics["notes"] if "pretraining pairs were left out" in note)
    assert 12 <= int(note.split()[0]) < 25  # the held-out pairs, and the few that share a sentence with them
