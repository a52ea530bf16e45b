"""Each system is a choice of features and a classifier: the paper's seven (its section 2.2), and our own."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal

from corpora.user_code import Code, is_code
from paraphrase.features.extractor import Extractor, Feature
from paraphrase.settings import (
    LARGE_ENCODER,
    SMALL_ENCODER,
    CascadeSettings,
    EvaluationSettings,
    FineTuningSettings,
    Fitting,
    PretrainedNames,
    ThresholdSettings,
)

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
        """Whether two equal texts are a paraphrase by rule. The paper's systems stay as published."""
        return self.name not in PAPER_SYSTEMS

    @property
    def has_band(self) -> bool:
        """Whether only the uncertain pairs get the costly features."""
        return self.name in ("cascade", "stack-cascade")

    @property
    def is_calibrated(self) -> bool:
        return self.classifier in ("stack", "fine-tuned")

    @property
    def classifier_settings(self) -> tuple[str, ...]:
        """The names of those that it reads. A user's estimator has its own."""
        return () if is_code(self.name) else _CLASSIFIER_SETTINGS.get(self.classifier, ())

    def may_fine_tune(self, settings: FineTuningSettings) -> bool:
        return self.classifier == "fine-tuned" or (self.classifier == "stack" and settings.stack_below > 0)

    def has_other_aim(self, threshold: ThresholdSettings) -> bool:
        """Whether its threshold is another than by default."""
        by_default = ("auto", "f1") if self.is_calibrated else ("auto",)
        return threshold.precision is not None or threshold.aim not in by_default

    def needs_inner_folds(self, threshold: ThresholdSettings) -> bool:
        return self.is_calibrated or self.has_other_aim(threshold)

    def in_use(self, fitting: Fitting) -> dict[str, Any]:
        """By section, the settings that it reads and that differ from their defaults. The rest stay out of its id."""
        sections: dict[str, Any] = {}
        if changed := fitting.classifier.model_dump(include=set(self.classifier_settings), exclude_defaults=True):
            sections["classifier"] = changed
        if self.has_other_aim(aim := fitting.threshold):
            sections["aim"] = {"precision": aim.precision} if aim.precision else aim.aim
        return sections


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
    """One of ours, or for `module:name` the stack with that estimator in the place of its regression."""
    return replace(SYSTEMS["stack"], name=name) if is_code(name) else SYSTEMS[name]


def features_of(systems: Iterable[System]) -> tuple[Feature, ...]:
    return tuple(dict.fromkeys(feature for system in systems for feature in system.features))


def identity(
    system: System,
    extractor: Extractor,
    evaluation: EvaluationSettings,
    cascade: CascadeSettings,
    estimator: Code | None = None,
) -> dict[str, Any]:
    """With `System.in_use`, what decides a system's result on given pairs: no paths, and no models it doesn't use."""
    return {
        "method": METHOD_VERSION,
        "system": system.name,
        "steps": {step.role: step.identity for step in extractor.only(system.features).steps},
        "evaluate": evaluation.model_dump(),
        **({"cascade": cascade.model_dump()} if system.has_band else {}),
        **({"features": [step.identity for step in extractor.custom]} if extractor.custom else {}),
        **({"estimator": estimator.digest} if estimator else {}),
    }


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
    "best": Recipe(("stack",), PretrainedNames(source_encoder=LARGE_ENCODER), stack_below=0.92),
}
