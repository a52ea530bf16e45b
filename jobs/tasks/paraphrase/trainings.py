"""The networks that one trial fine-tunes in turn, with one checkpoint between them. The driver imports no torch."""

import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from corpora import Pair
from corpora.groups import text_numbers
from corpora.values import texts_of
from jobs.cluster.job import CheckpointWriter, Context, Evaluating, Note
from jobs.cluster.shared_models import SharedModel
from jobs.store.job_files import CurvePoint
from jobs.store.tables import SharedSplit
from paraphrase.augment import Augmenter
from paraphrase.classifiers import Classifier
from paraphrase.settings import DEFAULT_FITTING, FineTuningSettings, ThresholdSettings

if TYPE_CHECKING:
    from encoder_kit.checkpoint import Epoch, TrainingState
    from paraphrase.fine_tuning import Outcome, TrainingData
    from paraphrase.holdout import Holdout
    from paraphrase.network import Network

_AGAIN = "again_"  # the training that repeats an earlier one, as its curves begin
_CHECKED = 1000  # training pairs, on which the network to keep must do about as well as earlier ones on held-out pairs
_AUC_SLACK = 0.05


@dataclass(frozen=True)
class Tuning:
    """How a trial fine-tunes."""

    encoder: SharedModel
    settings: FineTuningSettings
    checkpoint_seconds: float
    cuda_graphs: bool
    pretrain: SharedSplit[Pair] | None = None
    exact: bool = False  # as in `fine_tune`; the saved model then stays in fp32
    held_out: int = 0  # pairs of dev and test, which the saved model scores


class Trained(NamedTuple):
    """What is left of a training besides its network, in values that a checkpoint can hold."""

    validation: list[float]  # the log-odds of these parts of its `Holdout`
    judged: list[float]
    curve: list[dict[str, Any]]
    figures: dict[str, Any]
    notes: list[str]


class Trainings:
    """`parts` has the rows of each training, by the prefix of its curves. They are asked for in this order.

    `scores` and `to_keep` raise `Interrupted` when the budget is spent.
    """

    def __init__(
        self,
        tuning: Tuning,
        parts: dict[str, "Holdout"],
        pairs: Sequence[Pair],
        weights: np.ndarray | None,
        augmenter: Augmenter | None,
        seed: int,
        context: Context,
    ) -> None:
        self._tuning, self._parts, self._pairs, self._weights = tuning, dict(parts), pairs, weights
        self._augmenter, self._seed, self._context = augmenter, seed, context
        self._device = context.allocation.claim()
        self._pretrain = tuning.pretrain.read() if tuning.pretrain else []
        texts = [text for pair in (*pairs, *self._pretrain) for text in texts_of(pair)]
        self._families = text_numbers(texts).family.reshape(-1, 2)  # of the pairs, and then of the pretraining pairs
        self._lessons = {name: self._lessons_of(own) for name, own in parts.items()}
        sizes = [(len(own.train), len(own.pretrain)) for own in self._lessons.values()]
        self._total_steps = sum(tuning.settings.steps(*own) for own in sizes)
        self._state, self._saved_at = self._read_checkpoint(), time.monotonic()
        self._finished = [Trained(**own) for own in self._state.earlier] if self._state else []

    def scores(self, name: str) -> Trained:
        """Of a network that is not kept, and so need not be trained again after a resume."""
        place = list(self._parts).index(name)
        return self._finished[place] if place < len(self._finished) else self._network(name)[1]

    def to_keep(self, name: str) -> tuple["Network", str]:
        """Trains the last network, and returns the one to save with its name.

        Fine-tuning now and then fails to learn. The trial's figures are those of the earlier networks, so if this one
        falls clearly short of them, the best of those is trained again in its place.
        """
        earlier = list(self._parts)[:-1]
        aucs = {own: self._auc(self._parts[own].judged, self.scores(own).judged) for own in earlier}
        if len(self._finished) == len(earlier):
            network, _ = self._network(name)
            if not aucs or self._auc_on_training_pairs(network, name) >= min(aucs.values()) - _AUC_SLACK:
                return network, name
            del network
        best = max(aucs, key=aucs.__getitem__)
        self._parts[_AGAIN] = self._parts[best]._replace(judged=np.arange(0))
        self._lessons[_AGAIN] = self._lessons[best]
        self._total_steps += self._finished[earlier.index(best)].figures["steps"]
        network, trained = self._network(_AGAIN)
        trained.notes.append(
            f"The network that was to be saved failed to learn its {len(self._parts[name].train)} pairs. The model "
            f"has the best of those that were judged, trained again on its {len(self._parts[best].train)}."
        )
        return network, _AGAIN

    def _auc_on_training_pairs(self, network: "Network", name: str) -> float:
        rows = self._parts[name].train
        by_label = rows[np.argsort([pair.label == 1 for pair in self._chosen(rows)], kind="stable")]
        sample = by_label[np.linspace(0, len(rows) - 1, min(len(rows), _CHECKED)).astype(int)]
        return self._auc(sample, network.logits(self._chosen(sample)).tolist())

    def _auc(self, rows: np.ndarray, logits: list[float]) -> float:
        from sklearn.metrics import roc_auc_score

        return float(roc_auc_score([pair.label for pair in self._chosen(rows)], logits))

    def _network(self, name: str) -> tuple["Network", Trained]:
        from encoder_kit.devices import free_memory
        from paraphrase.network import start_from

        assert list(self._parts).index(name) == len(self._finished)
        free_memory()
        notes: list[str] = []
        with self._tuning.encoder.local() as encoder:
            network = start_from(encoder, self._tuning.settings, self._seed, self._device, notes.append)
        lessons, judged = self._lessons[name], self._chosen(self._parts[name].judged)
        if left_out := len(self._pretrain) - len(lessons.pretrain):
            notes.append(f"{left_out} pretraining pairs were left out, as they share a sentence with held-out pairs.")
        self._context.will_evaluate(self._evaluating(network))
        outcome = self._resumed_or_new(network, lessons, name)
        figures = {
            "train_seconds": outcome.seconds,
            "steps": outcome.steps,
            "best_epoch": outcome.best_epoch,
            "forward_path": outcome.forward_path,
            "precision": outcome.precision,
        }
        curve = [asdict(_curve_point(name, epoch)) for epoch in outcome.history]
        scores = network.logits(judged).tolist()
        self._finished.append(Trained(outcome.logits.tolist(), scores, curve, figures, [*notes, *outcome.notes]))
        return network, self._finished[-1]

    def _evaluating(self, network: "Network") -> Evaluating:
        settings = self._tuning.settings
        epochs = settings.epochs + (settings.pretrain_epochs if self._pretrain else 0)
        items = sum(epochs * len(own.calibration) + len(own.judged) for own in self._parts.values())

        def score(places: list[int]) -> None:
            network.logits(self._chosen(np.array(places)))

        return Evaluating(score, len(self._pairs), items + self._tuning.held_out, network.save)

    def scaling(self, name: str, aim: ThresholdSettings = DEFAULT_FITTING.threshold) -> Classifier:
        """The calibration of a finished network's log-odds, on its validation pairs."""
        from paraphrase.fitting import calibrate

        trained, rows = self._finished[list(self._parts).index(name)], self._parts[name].calibration
        labels = np.array([pair.label for pair in self._chosen(rows)])
        return calibrate(
            np.array(trained.validation), labels, None if self._weights is None else self._weights[rows], aim
        )

    def summary(self) -> dict[str, Any]:
        """For the result. Seconds and steps are of all trainings, and the rest is of the last."""
        done = self._finished
        sums = {key: sum(own.figures[key] for own in done) for key in ("train_seconds", "steps")}
        return {**done[-1].figures, **sums, "curve": [point for own in done for point in own.curve]}

    def notes(self) -> list[str]:
        return list(dict.fromkeys(note for own in self._finished for note in own.notes))

    def _chosen(self, rows: np.ndarray) -> list[Pair]:
        return [self._pairs[row] for row in rows]

    def _lessons_of(self, parts: "Holdout") -> "TrainingData":
        from paraphrase.fine_tuning import TrainingData

        validation = self._chosen(parts.calibration)
        unseen = self._families[np.concatenate([parts.calibration, parts.judged])]
        is_apart = ~np.isin(self._families[len(self._pairs) :], unseen).any(axis=1)
        pretrain = [self._pretrain[row] for row in np.flatnonzero(is_apart)]
        train, weights = self._chosen(parts.train), None if self._weights is None else self._weights[parts.train]
        if self._augmenter:
            train, weights = self._augmenter.training_pairs(parts.train, self._weights)
        return TrainingData(train, validation, weights, pretrain)

    def _read_checkpoint(self) -> "TrainingState | None":
        from encoder_kit.checkpoint import DamagedCheckpoint, TrainingState

        file = self._context.files.checkpoint
        if not file.exists():
            return None
        try:
            with file.reading() as path:
                state = TrainingState.read(path)
        except DamagedCheckpoint as error:
            self._context.send(Note(f"starting over. {error}"))
            return None
        self._context.send(Note("resuming from its checkpoint"))
        return state

    def _resumed_or_new(self, network: "Network", lessons: "TrainingData", name: str) -> "Outcome":
        from encoder_kit.checkpoint import DamagedCheckpoint

        state, self._state = self._state, None
        try:
            return self._train(network, lessons, name, state)
        except DamagedCheckpoint as error:
            self._context.send(Note(f"this network starts over. {error}"))
        return self._train(network, lessons, name, None)

    def _train(
        self, network: "Network", lessons: "TrainingData", name: str, state: "TrainingState | None"
    ) -> "Outcome":
        from encoder_kit.checkpoint import Checkpoints, Interrupted
        from paraphrase.fine_tuning import Listener, fine_tune

        context, tuning = self._context, self._tuning
        earlier = [own._asdict() for own in self._finished]
        steps_before = sum(own.figures["steps"] for own in self._finished)

        def on_epoch(epoch: "Epoch") -> None:
            context.meter.stop_clock()
            context.send(_curve_point(name, epoch))

        with CheckpointWriter(context.files.checkpoint, context.checkpointed) as writer:

            def on_progress(done: int, _: int) -> None:
                writer.poll()
                context.progress(steps_before + done, self._total_steps, in_steps=True)

            def save(new: "TrainingState") -> None:
                writer.save(replace(new, earlier=earlier))
                self._saved_at = time.monotonic()

            listener = Listener(on_progress, context.meter.add, on_epoch, lambda text: context.send(Note(text)))
            checkpoints = Checkpoints(
                tuning.checkpoint_seconds,
                save,
                state,
                should_interrupt=lambda: context.should_halt,
                unsaved_seconds=time.monotonic() - self._saved_at,
            )
            try:
                options = {"graphs": tuning.cuda_graphs, "exact": tuning.exact}
                return fine_tune(network, lessons, tuning.settings, self._seed, listener, checkpoints, **options)
            except Interrupted as halted:
                raise Interrupted(steps_before + halted.step) from None


def _curve_point(prefix: str, epoch: "Epoch") -> CurvePoint:
    validation = {f"validation_{name}": value for name, value in epoch.dev.items()}
    metrics = {"train_loss": epoch.train_loss, **validation, "learning_rate": epoch.learning_rate}
    return CurvePoint(epoch.epoch, {prefix + name: value for name, value in metrics.items()})
