"""Each system is a choice of features and a classifier: the paper's seven (its section 2.2), and our cascades."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from corpora.errors import InputError
from paraphrase.extractor import Extractor, Feature
from paraphrase.settings import CascadeSettings, EvaluationSettings

# Raise this when a classifier or the evaluation gives other results: stored trials are then run again.
METHOD_VERSION = 1

ClassifierKind = Literal["logistic", "forest", "mlp", "cascade"]

SCORES: dict[Feature, str] = {
    "english_cosine": "English cosine",
    "source_cosine": "Source cosine",
    "cross_encoder": "Cross-encoder score",
}
# A cascade's two stages.
CHEAP: tuple[Feature, ...] = ("source_cosine",)
COSTLY: tuple[Feature, ...] = ("english_cosine", "cross_encoder")


@dataclass(frozen=True)
class System:
    name: str
    features: tuple[Feature, ...]
    classifier: ClassifierKind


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
# cascade-all has the same features and sends every pair to the second stage, which shows what the band costs.
SYSTEMS = PAPER_SYSTEMS | {name: System(name, tuple(SCORES), "cascade") for name in ("cascade", "cascade-all")}


def band_mistakes(system: System, settings: CascadeSettings) -> float | None:
    return settings.mistakes if system.name == "cascade" else None


def find_system(name: str) -> System:
    if name not in SYSTEMS:
        raise InputError(f"There is no paraphrase system '{name}'. Choose from {', '.join(SYSTEMS)}.")
    return SYSTEMS[name]


def features_of(systems: Iterable[System]) -> tuple[Feature, ...]:
    return tuple(dict.fromkeys(feature for system in systems for feature in system.features))


def identity(
    system: System, extractor: Extractor, evaluation: EvaluationSettings, cascade: CascadeSettings
) -> dict[str, Any]:
    """All that decides a system's result besides data and seed: no paths, and no models that it doesn't use."""
    return {
        "method": METHOD_VERSION,
        "system": system.name,
        "steps": {step.role: step.identity for step in extractor.only(system.features).steps},
        "evaluate": evaluation.model_dump(),
        **({} if band_mistakes(system, cascade) is None else {"cascade": cascade.model_dump()}),
    }
