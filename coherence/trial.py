"""A whole trial: train, keep the best epoch, calibrate on dev, evaluate dev and test, and save.

A pretraining is a trial under `pretraining_settings`, from whose saved model another starts. An ensemble is a trial
that trains nothing.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from coherence.augment import EpochExamples, documents_per_epoch, planned_epochs
from coherence.calibration import calibrate, with_confidences, with_short_texts
from coherence.evaluation import Evaluation, ShuffledDocuments, check_inference, evaluate_shuffled
from coherence.network import MarkerModel
from coherence.orderer import Orderer
from coherence.saved import documents_to_check
from coherence.settings import METHODS, AugmentSettings, CustomCode, TrialConfig
from coherence.training import NOBODY, Listener, Optimizer, TrialData, train
from encoder_kit import devices
from encoder_kit.checkpoint import NO_CHECKPOINTS, Checkpoints, Epoch

_CURVE_METRICS = ("acc", "tau", "pmr")
_PROFILED = 256  # documents; enough to fill a batch of evaluation

Metrics = Mapping[str, Any]  # a trial's results, as JSON values


@dataclass(frozen=True)
class FinishedTrial:
    model: Orderer
    code: CustomCode
    evaluations: dict[str, Evaluation]  # of dev and any test, in fp32
    metrics: dict[str, Any]

    def save(self, folder: Path) -> None:
        """Writes `model/`, and the user's code that the trial ran."""
        self.model.save(folder / "model")
        self.code.save(folder)


def run_trial(
    model: Orderer,
    data: TrialData,
    config: TrialConfig,
    checkpoints: Checkpoints = NO_CHECKPOINTS,
    listener: Listener = NOBODY,
    pretraining: Metrics | None = None,
) -> FinishedTrial:
    """Returns the trial of `model`, run on its device. `pretraining` has the metrics of the trial that gave `model`.

    It raises Paused or Interrupted where `checkpoints` asks for that.
    """
    model.had_extra_data |= pretraining is not None
    outcome = train(model, data, config, checkpoints, listener)
    finished = _finish(model, data.dev, data.test, config, outcome.dev)
    metrics: dict[str, Any] = finished.metrics | {
        "train_seconds": outcome.train_seconds,
        "steps": outcome.steps,
        "best_epoch": outcome.best_epoch,
        "shortened_documents": outcome.shortened,
        "forward_path": outcome.forward_path,
        "precision": outcome.precision,
        "curve": [{"epoch": epoch.epoch, "metrics": curve_metrics(epoch)} for epoch in outcome.history],
        "notes": list(outcome.notes),
    }
    if pretraining is not None:
        metrics |= {"pretrain_steps": pretraining["steps"], "pretrain_seconds": pretraining["train_seconds"]}
        metrics["train_seconds"] += pretraining["train_seconds"]
        metrics["notes"] += [f"In pretraining: {note}" for note in pretraining["notes"]]
    return replace(finished, metrics=metrics)


def curve_metrics(epoch: Epoch) -> dict[str, float]:
    """Returns what a learning curve shows of an epoch."""
    dev = {f"dev_{name}": epoch.dev[name] for name in _CURVE_METRICS}
    return {"train_loss": epoch.train_loss, **dev, "learning_rate": epoch.learning_rate}


def run_ensemble(
    models: Sequence[Orderer],
    metrics: Sequence[Metrics],
    dev: ShuffledDocuments,
    test: ShuffledDocuments | None,
    config: TrialConfig,
) -> FinishedTrial:
    """Returns the trial that joins these seeds' models, which are on one device. `metrics` has their trials'."""
    (first, *others), count = models, len(models)
    assert isinstance(first, MarkerModel), "a rival has no ensembles"
    finished = _finish(first.joined_by(others), dev, test, config, None)
    note = (
        f"An ensemble averages the scores of {count} seeds' models, so ordering with it takes {count} encoder "
        f"passes and {count} times the memory. Its training time and cost are those of all {count}."
    )
    sums = {key: sum(seed[key] for seed in metrics) for key in ("train_seconds", "steps")}
    return replace(finished, metrics={**finished.metrics, **sums, "notes": [note]})


def _finish(
    model: Orderer,
    dev: ShuffledDocuments,
    test: ShuffledDocuments | None,
    config: TrialConfig,
    validation: Evaluation | None,
) -> FinishedTrial:
    """Returns all that follows from the model alone, and calibrates it. `validation` is training's, if in fp32."""
    settings = config.settings.evaluate
    validation = validation or evaluate_shuffled(model, dev, settings)
    model.inference = None if config.exact else check_inference(model, dev, validation)
    calibration = calibrate(validation) if METHODS[model.method].gives_scores else None
    model.calibration = with_short_texts(calibration, model, dev) if calibration else None
    evaluations = {"dev": with_confidences(validation, model.calibration) if model.calibration else validation}
    if test is not None:
        evaluations["test"] = evaluate_shuffled(model, test, settings)
    timed = evaluations.get("test", validation)
    metrics = {
        "dev": evaluations["dev"].metrics,
        "test": None if test is None else evaluations["test"].metrics,
        "calibration": asdict(model.calibration) if model.calibration else None,
        "documents_per_second": len(timed.predictions) / timed.seconds,
    }
    return FinishedTrial(model, config.code, evaluations, metrics)


def documents_to_score(data: TrialData, config: TrialConfig) -> int:
    """Returns how many documents a trial orders, in its validations and at its end, unless it stops early."""
    epochs, dev = planned_epochs(documents_per_epoch(len(data.train), data.weights), config.settings), len(data.dev.ids)
    checked = 0 if config.exact else documents_to_check(dev)
    return max(1, epochs) * dev + checked + (len(data.test.ids) if data.test else 0)


def profile_memory(model: Orderer, data: TrialData, config: TrialConfig) -> None:
    """Takes steps on the longest documents and orders some, so that the peak can be read. It changes the weights."""
    settings, corpus, dev = config.settings.train, data.train, data.dev.shown
    precision = devices.precision_on(model.device, settings.precision)
    optimizer = Optimizer(model.train(), corpus, settings, precision, code=config.code, graphs=config.cuda_graphs)
    for measure in (corpus.joint_lengths(), np.diff(corpus.document_starts)):  # most tokens, then most sentences
        largest = corpus.select(np.argsort(-measure)[: settings.batch_size])
        examples = EpochExamples(largest, AugmentSettings(0, 0), model.capacity, seed=0, epoch=1)
        batch = [examples[index % len(examples)] for index in range(settings.batch_size)]
        for _ in range(2):  # eagerly; then recorded, and checked by an eager step beside the graph's memory
            optimizer.step(batch, settings.learning_rate)
    model.decode(dev.select(np.argsort(-dev.joint_lengths())[:_PROFILED]))
    optimizer.close()
