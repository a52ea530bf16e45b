"""The systems, each a choice of features and a classifier (the paper's section 2.2), and all that decides a trial."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

from corpora.pretrained import Pretrained
from corpora.user_code import Code, is_code
from paraphrase.features.extractor import IN_TRIALS, Extractor, Feature
from paraphrase.settings import (
    FINE_TUNING_VERSION,
    LARGE_ENCODER,
    SMALL_ENCODER,
    CascadeSettings,
    ClassifierSettings,
    EvaluationSettings,
    FineTuningSettings,
    PretrainedNames,
    ThresholdSettings,
)

if TYPE_CHECKING:
    from paraphrase.augment import Augmentation

# Raise this when a classifier or the evaluation gives other results: stored trials are then run again.
METHOD_VERSION = 3
SCORES: dict[Feature, str] = {
    "english_cosine": "English cosine",
    "source_cosine": "Source cosine",
    "cross_encoder": "Cross-encoder score",
}
COSTLY: tuple[Feature, ...] = ("english_cosine", "cross_encoder")  # what a cascade's second stage adds


ClassifierKind = Literal["logistic", "forest", "mlp", "cascade", "stack", "fine-tuned", "entailment"]

_CLASSIFIER_SETTINGS: dict[ClassifierKind, tuple[str, ...]] = {
    "logistic": ("penalty", "standardise"),
    "cascade": ("penalty",),
    "stack": ("penalty",),
    "forest": ("trees", "max_depth", "min_leaf"),
    "mlp": ("hidden_layers", "hidden_units", "mlp_penalty"),
}


@dataclass(frozen=True)
class System:
    name: str
    features: tuple[Feature, ...]
    classifier: ClassifierKind

    @property
    def cheap(self) -> tuple[Feature, ...]:
        return tuple(feature for feature in self.features if feature not in COSTLY)

    @property
    def knows_copies(self) -> bool:
        """Returns whether two equal texts are a paraphrase by rule. The paper's systems stay as published."""
        return self.name not in PAPER_SYSTEMS

    @property
    def has_band(self) -> bool:
        """Returns whether only the uncertain pairs get the costly features."""
        return self.name in ("cascade", "stack-cascade")

    @property
    def is_staged(self) -> bool:
        """Returns whether it is a cascade or a stack, whose first stage has the lexical features too."""
        return self.classifier in ("cascade", "stack")

    @property
    def has_second_stage(self) -> bool:
        return self.is_staged and self.cheap != self.features

    @property
    def is_calibrated(self) -> bool:
        return self.classifier in ("stack", "fine-tuned")

    @property
    def classifier_settings(self) -> tuple[str, ...]:
        """Returns the names of the classifier settings that it reads. A user's estimator reads none."""
        return () if is_code(self.name) else _CLASSIFIER_SETTINGS.get(self.classifier, ())

    def may_fine_tune(self, settings: FineTuningSettings) -> bool:
        return self.classifier == "fine-tuned" or (self.classifier == "stack" and settings.stack_below > 0)


# In the order of the paper's Table 1. "es" stands for the source language, whichever that is.
PAPER_SYSTEMS = {
    system.name: system
    for system in (
        System("en-concat-mlp", ("english_concat",), "mlp"),
        System("es-concat-mlp", ("source_concat",), "mlp"),
        System("en-cosine", ("english_cosine",), "logistic"),
        System("es-cosine", ("source_cosine",), "logistic"),
        System("cross-encoder", ("cross_encoder",), "logistic"),
        System("ensemble-logreg", tuple(SCORES), "logistic"),
        System("ensemble-forest", tuple(SCORES), "forest"),
    )
}
SYSTEMS = PAPER_SYSTEMS | {
    system.name: system
    for system in (
        System("cascade", tuple(SCORES), "cascade"),
        System("cascade-all", tuple(SCORES), "cascade"),  # sends every pair on, which shows what the band costs
        System("stack", ("alignment",), "stack"),
        System("stack-cascade", ("alignment", *COSTLY), "stack"),
        System("fine-tuned", (), "fine-tuned"),
        System("entailment", ("entailment",), "entailment"),
    )
}


def system_named(name: str) -> System:
    """Returns one of our systems, or for `module:name` the stack with that estimator in place of its regression."""
    return replace(SYSTEMS["stack"], name=name) if is_code(name) else SYSTEMS[name]


def features_of(systems: Iterable[System]) -> tuple[Feature, ...]:
    return tuple(dict.fromkeys(feature for system in systems for feature in system.features))


@dataclass(frozen=True)
class Recipe:
    systems: tuple[str, ...]
    pretrained: PretrainedNames
    stack_below: float = 0.0  # as in `FineTuningSettings`
    veto: bool = True  # whether an NLI model checks a stack's near misses
    standardise: bool = True  # as in `ClassifierSettings`
    grouped_curve: bool = True  # as in `EvaluationSettings`


RECIPES = {
    "paper": Recipe(tuple(PAPER_SYSTEMS), PretrainedNames(), veto=False, standardise=False, grouped_curve=False),
    "fast": Recipe(("stack",), PretrainedNames(source_encoder=SMALL_ENCODER)),
    # On PAR-MEX, translation and the cross-encoder add nothing to this encoder: see benchmarks/stack_ablation.py.
    "best": Recipe(("stack",), PretrainedNames(source_encoder=LARGE_ENCODER), stack_below=0.92),
}


@dataclass(frozen=True)
class TrialConfig:
    """A system with all that decides its result, besides the data."""

    system: System
    extractor: Extractor  # of the system's features
    seed: int = 0
    evaluation: EvaluationSettings = field(default_factory=EvaluationSettings)
    classifier: ClassifierSettings = field(default_factory=ClassifierSettings)
    threshold: ThresholdSettings = field(default_factory=ThresholdSettings)
    cascade: CascadeSettings = field(default_factory=CascadeSettings)
    estimator: Code | None = None  # a user's, in the place of a stack's regression
    augmentation: "Augmentation | None" = None
    encoder: Pretrained | None = None  # what fine-tuning starts from, or None if the trial trains no network
    fine_tuning: FineTuningSettings = field(default_factory=FineTuningSettings)
    exact: bool = False  # whether the saved model stays in fp32

    @property
    def for_every_pair(self) -> Extractor:
        """Returns the features that pairs outside a band need too."""
        return self.extractor.only(self.system.cheap) if self.system.has_band else self.extractor

    @property
    def trains_exactly(self) -> bool:
        """Returns whether networks validate in fp32, train in it on a CPU, and keep their saved model in it."""
        return self.exact or self.fine_tuning.precision == "fp32"

    @property
    def has_other_aim(self) -> bool:
        """Returns whether the threshold has another aim than the system has by default."""
        by_default = ("auto", "f1") if self.system.is_calibrated else ("auto",)
        return self.threshold.precision is not None or self.threshold.aim not in by_default

    @property
    def needs_inner_folds(self) -> bool:
        return self.system.is_calibrated or self.has_other_aim

    @property
    def identity(self) -> dict[str, Any]:
        """Returns the config's part of a trial's id. It has no seed, no paths and nothing that the system ignores."""
        identity: dict[str, Any] = {"method": METHOD_VERSION, "system": self.system.name, **self._settings_read()}
        if self.system.features:
            identity["steps"] = {step.role: step.identity for step in self.extractor.steps}
        if self.extractor.custom:
            identity["features"] = [step.identity for step in self.extractor.custom]
        if self.estimator:
            identity["estimator"] = self.estimator.digest
        if self.encoder:
            identity |= {"tuning": FINE_TUNING_VERSION, "encoder": self.encoder.revision}
        if self.augmentation:
            identity["augment"] = self.augmentation.identity
        return identity

    @property
    def params(self) -> dict[str, Any]:
        """Returns the settings that a trial's result lists, in the order in which they are shown."""
        steps, models = self.extractor.steps, {**self.extractor.pretrained, "encoder": self.encoder}
        translation, augmentation, sections = self.extractor.translation, self.augmentation, self._settings_read()
        if augmentation:
            models |= {role: step.pretrained for role, step in augmentation.steps.items()}
        params = {
            "pretrained": {role: {"name": one.name, "revision": one.revision} for role, one in models.items() if one},
            "evaluate": sections.get("evaluate"),
            "translation": translation and translation.model_dump(exclude={"max_suspect_rate"}),
            "prefix": {step.role: step.prefix for step in steps if step.prefix is not None},
            "int8": [step.role for step in steps if step.int8],
            **{str(lower): [step.role for step in steps if step.precision == lower] for lower in IN_TRIALS},
            "cascade": sections.get("cascade"),
            "features": [f"{step.code.name}@{step.code.digest}" for step in self.extractor.custom],
            "estimator": self.estimator and f"{self.estimator.name}@{self.estimator.digest}",
            **sections,
            **(augmentation.params if augmentation else {}),
        }
        return {name: value for name, value in params.items() if value}

    def _settings_read(self) -> dict[str, Any]:
        """Returns the sections that the system reads. A classifier's settings are left out while at their defaults."""
        sections: dict[str, Any] = {}
        if self.system.features:
            sections["evaluate"] = self.evaluation.model_dump()
        if self.system.has_band:
            sections["cascade"] = self.cascade.model_dump()
        if self.encoder:
            unread = "refit" if self.system.features else "stack_below"
            sections["fine_tuning"] = self.fine_tuning.model_dump(exclude={"encoder", unread})
        if changed := self.classifier.model_dump(include=set(self.system.classifier_settings), exclude_defaults=True):
            sections["classifier"] = changed
        if self.has_other_aim:
            precision = self.threshold.precision
            sections["aim"] = {"precision": precision} if precision else self.threshold.aim
        return sections
