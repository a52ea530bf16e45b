"""What a plan knows of the trials that fine-tune: `fine-tuned`, and stacks under `fine_tuning.stack_below`."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from corpora import Pair
from corpora.pretrained import Pretrained
from jobs.cluster.shared_models import SharedModel, share
from jobs.store.location import Location
from jobs.store.tables import Splits, share_splits
from jobs.store.trials import Trial
from jobs.tasks.paraphrase.features.stage import NotCached, load_features
from jobs.tasks.paraphrase.spec import ParaphraseSpec
from jobs.tasks.paraphrase.trainings import Tuning
from jobs.tasks.paraphrase.trial import FeatureRunner, pair_weights
from paraphrase.settings import FINE_TUNING_VERSION, FineTuningSettings
from paraphrase.systems import System, system_named

Described = tuple[dict[str, Any], dict[str, Any]]  # what goes into a trial's id, and the settings that it lists


class TuningPlan:
    def __init__(self, splits: dict[str, Splits[Pair]], find: Callable[[str], Pretrained]) -> None:
        self._splits, self._find = splits, find
        self._rough_f1: dict[str, float | str] = {}  # by data set; or why its pairs can't be halved

    def described(self, system: System, settings: FineTuningSettings) -> Described:
        encoder = self._find(settings.encoder)
        unread = "stack_below" if system.classifier == "fine-tuned" else "refit"
        own = {"fine_tuning": settings.model_dump(exclude={"encoder", unread})}
        pretrained = {"encoder": {"name": encoder.name, "revision": encoder.revision}}
        return {"tuning": FINE_TUNING_VERSION, "encoder": encoder.revision, **own}, {"pretrained": pretrained, **own}

    def pretraining(self, dataset: str, settings: FineTuningSettings) -> dict[str, Any] | None:
        """As a trial's id and its settings have it."""
        pretrain, passes = self._splits[dataset].pretrain, settings.pretrain_epochs
        if not (pretrain and passes):
            return None
        return {"items": len(pretrain.items["train"]), "data": pretrain.fingerprints["train"], "passes": passes}

    def tuning(self, dataset: str, spec: ParaphraseSpec, storage: Location, *, exact: bool) -> Tuning:
        """Puts what the trial reads into the storage."""
        settings, pretrain = spec.fine_tuning, self._splits[dataset].pretrain
        shared = share_splits(pretrain, storage)["train"] if pretrain and settings.pretrain_epochs else None
        encoder, exact = self.encoder(settings, storage), exact or settings.precision == "fp32"
        held_out = sum(len(items) for name, items in self._splits[dataset].items.items() if name != "train")
        return Tuning(encoder, settings, spec.checkpoint_seconds, spec.resources.cuda_graphs, shared, exact, held_out)

    def encoder(self, settings: FineTuningSettings, storage: Location) -> SharedModel:
        return share(self._find(settings.encoder), storage)

    def fine_tunes(self, trial: Trial, settings: FineTuningSettings) -> bool:
        """A stack that may counts as one that does, until `look_at` shows otherwise."""
        system = system_named(trial.model)
        if system.classifier == "stack" and self.why_not(trial.dataset, settings):
            return False
        return system.may_fine_tune(settings)

    def look_at(self, dataset: str, stack: FeatureRunner, seeds: list[int], storage: Location) -> None:
        """Finds how well a stack does by itself, if its features are cached. This spares a good one a GPU."""
        from paraphrase.cross_validation import NoGroupedFolds
        from paraphrase.holdout import make_halves, rough_f1

        if dataset in self._rough_f1:
            return
        train = self._splits[dataset].items["train"]
        try:
            for seed in seeds:
                make_halves(train, seed)
            with suppress(NotCached):
                features = load_features(train, stack.for_every_pair, storage)
                self._rough_f1[dataset] = rough_f1(train, features, pair_weights(stack.weights))
        except NoGroupedFolds as reason:
            self._rough_f1[dataset] = str(reason)

    def why_not(self, dataset: str, settings: FineTuningSettings) -> str | None:
        """A note, if a stack is known not to try a fine-tuned score."""
        found, limit = self._rough_f1.get(dataset), settings.stack_below
        if isinstance(found, str):
            return f"No fine-tuned score was tried: {found}."
        if found is None or found < limit or limit == 1:
            return None
        return (
            f"No fine-tuned score was tried: on two grouped halves the stack has F1 {found:.3f} by itself, "
            f"and fine_tuning.stack_below is {limit:g}."
        )
