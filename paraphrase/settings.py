"""The settings of a paraphrase spec. They live apart from the code that they steer, so that a spec imports no torch."""

import math
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

Role = Literal["translator", "source_encoder", "english_encoder", "cross_encoder", "nli", "second_nli"]
NLI_ROLES: tuple[Role, ...] = ("nli", "second_nli")
Precision = Literal["auto", "fp32", "fp16"]  # of the features; auto: on a GPU, fp16 where it keeps F1, else TF32
SMALL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
LARGE_ENCODER = "sentence-transformers/LaBSE"
NLI_MODEL = "MoritzLaurer/mDeBERTa-v3-base-mnli-xnli"
SECOND_NLI_MODEL = "MoritzLaurer/mDeBERTa-v3-base-xnli-multilingual-nli-2mil7"
# Raise this when fine-tuning gives other results. It is part of the ids and checkpoints of trials that fine-tune.
FINE_TUNING_VERSION = 3


class _Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class PretrainedNames(_Settings):
    """A hub id or a folder for each role. The defaults are the paper's, which has no NLI model."""

    translator: str = Field(default="Helsinki-NLP/opus-mt-es-en", min_length=1)
    source_encoder: str = Field(default="sentence-transformers/paraphrase-multilingual-mpnet-base-v2", min_length=1)
    english_encoder: str = Field(default="sentence-transformers/all-mpnet-base-v2", min_length=1)
    cross_encoder: str = Field(default="cross-encoder/stsb-roberta-large", min_length=1)
    nli: str = Field(default=NLI_MODEL, min_length=1)
    second_nli: str | None = Field(default=SECOND_NLI_MODEL, min_length=1)  # checks the brief pairs of `entailment`
    # Before each text that the encoder reads. None: the prompt in its sentence-transformers config, if it has one
    source_prefix: str | None = None
    english_prefix: str | None = None


class TranslationSettings(_Settings):
    source_language: str = Field(default="es", pattern=r"^[a-z]{2,3}$")  # ISO 639; "en" skips translation
    prefix: str | None = None  # None: nothing for Marian, an instruction that names the language for T5
    beams: int | None = Field(default=None, ge=1)  # None: the translator's default
    engine: Literal["auto", "ctranslate2", "transformers"] = "auto"  # auto: CTranslate2 on a CPU, if it can
    max_length_ratio: float = Field(default=2.0, gt=0)  # output tokens for each source token
    max_suspect_rate: float = Field(default=0.1, ge=0, le=1)  # the share of empty or looping output that stops a run


class BackTranslationSettings(_Settings):
    """The half of a round trip that starts from English."""

    translator: str = Field(default="Helsinki-NLP/opus-mt-en-es", min_length=1)
    pivot: str = Field(default="es", pattern=r"^[a-z]{2,3}$")  # the language that English texts go through
    prefix: str | None = None  # as `TranslationSettings.prefix`


class AugmentSettings(_Settings):
    """Pairs added to each fit, as percentages of its training pairs."""

    swap: float = Field(default=0.0, ge=0, le=100)
    round_trip: float = Field(default=0.0, ge=0, le=200)  # either text of a pair may be reworded
    hard_negatives: float = Field(default=0.0, ge=0, le=1000)
    transitive: float = Field(default=0.0, ge=0, le=1000)

    @property
    def in_use(self) -> dict[str, float]:
        return {name: percentage for name, percentage in self if percentage}


class ClassifierSettings(_Settings):
    """The settings of scikit-learn's classifiers. The defaults are the paper's."""

    penalty: float = Field(default=1.0, ge=1e-6, le=1e6)  # a logistic regression's L2 penalty: scikit-learn's 1 / C
    standardise: bool = False  # the features of the paper's regressions, as ours always are
    trees: int = Field(default=100, ge=1, le=10_000)
    max_depth: int | None = Field(default=None, ge=1, le=10_000)  # of a tree
    min_leaf: int = Field(default=1, ge=1, le=10**6)  # pairs
    hidden_layers: int = Field(default=2, ge=1, le=16)
    hidden_units: int = Field(default=128, ge=1, le=8192)  # in each layer
    mlp_penalty: float = Field(default=1e-4, ge=0, le=1e6)  # scikit-learn's alpha


class ThresholdSettings(_Settings):
    # auto: F1, but under recipe paper 0.5 unless the system is calibrated
    aim: Literal["auto", "f1", "accuracy", "precision"] = "auto"
    precision: float | None = Field(default=None, gt=0, le=1)  # giving it is enough to aim at it

    @model_validator(mode="after")
    def _one_aim(self) -> Self:
        if self.aim == "precision" and self.precision is None:
            raise ValueError("aim precision needs the precision to reach, as in threshold.precision=0.95")
        if self.aim in ("f1", "accuracy") and self.precision is not None:
            raise ValueError(f"aim {self.aim} can't have a precision too. Set threshold.precision=null")
        return self


class CascadeSettings(_Settings):
    mistakes: float = Field(default=0.7, ge=0, le=1)  # the share of the first stage's that its band must hold


class FineTuningSettings(_Settings):
    encoder: str = Field(default=SMALL_ENCODER, min_length=1)
    epochs: int = Field(default=3, ge=1)  # at most
    learning_rate: float = Field(default=5e-5, gt=0)
    batch_size: int = Field(default=16, ge=1)  # pairs
    max_tokens: int = Field(default=256, ge=8)  # of a pair; the encoder's own limit holds where that is lower
    refit: bool = True  # train the saved model anew, on the held-out pairs too
    marks: bool = True  # tell the encoder which tokens the other text has in place, has elsewhere, or lacks
    patience: int = Field(default=2, ge=1)  # epochs without a gain on the validation pairs
    pretrain_epochs: int = Field(default=1, ge=0)  # over a data set's `pretrain` pairs, before the others
    precision: Literal["auto", "fp32"] = "auto"  # of training; auto: half precision where the hardware has it
    # A stack whose cross-validated F1 is under this tries a fine-tuned score, and keeps it if it helps. 0: never
    stack_below: float = Field(default=0.0, ge=0, le=1)

    def for_training(self) -> dict[str, Any]:
        """Returns the settings that decide what a network learns, besides its starting point."""
        return self.model_dump(exclude={"encoder", "refit", "stack_below"})

    def steps(self, pairs: int, pretraining_pairs: int = 0) -> int:
        """Returns the optimiser steps of one network, unless it stops early."""
        first = self.pretrain_epochs * math.ceil(pretraining_pairs / self.batch_size)
        return first + self.epochs * math.ceil(pairs / self.batch_size)


class EvaluationSettings(_Settings):
    folds: int = Field(default=10, ge=2)
    grouped: bool = True  # also cross-validate with folds that share no sentence
    curve_step: int | None = Field(default=100, ge=1)  # pairs between a learning curve's points; None: no curve
    grouped_curve: bool = False  # the curve's held-out pairs share no sentence with the others; the paper's do
