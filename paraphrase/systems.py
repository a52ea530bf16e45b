"""The paper's seven systems: each is a choice of features and a classifier (its section 2.2)."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from corpora.errors import InputError
from paraphrase.extractor import Extractor, Feature
from paraphrase.settings import EvaluationSettings

# Raise this when a classifier or the evaluation gives other results: stored trials are then run again.
METHOD_VERSION = 1

ClassifierKind = Literal["logistic", "forest", "mlp"]

SCORES: dict[Feature, str] = {
    "english_cosine": "English cosine",
    "source_cosine": "Source cosine",
    "cross_encoder": "Cross-encoder score",
}


@dataclass(frozen=True)
class System:
    name: str
    features: tuple[Feature, ...]
    classifier: ClassifierKind


# In the order of the paper's Table 1. "es" stands for the source language, whichever that is.
SYSTEMS = {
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


def find_system(name: str) -> System:
    if name not in SYSTEMS:
        raise InputError(f"There is no paraphrase system '{name}'. Choose from {', '.join(SYSTEMS)}.")
    return SYSTEMS[name]


def features_of(systems: Iterable[System]) -> tuple[Feature, ...]:
    return tuple(dict.fromkeys(feature for system in systems for feature in system.features))


def identity(system: System, extractor: Extractor, evaluation: EvaluationSettings) -> dict[str, Any]:
    """All that decides a system's result besides data and seed: no paths, and no models that it doesn't use."""
    return {
        "method": METHOD_VERSION,
        "system": system.name,
        "steps": {step.role: step.identity for step in extractor.only(system.features).steps},
        "evaluate": evaluation.model_dump(),
    }
