"""The spec of `task: paraphrase`."""

from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from jobs.spec.messages import raise_all, suggestion
from jobs.spec.schema import Spec
from paraphrase.recipes import RECIPES
from paraphrase.settings import (
    CascadeSettings,
    EvaluationSettings,
    FineTuningSettings,
    Precision,
    PretrainedNames,
    Role,
    TranslationSettings,
)
from paraphrase.systems.catalogue import SYSTEMS


class ParaphraseSpec(Spec):
    recipe: Literal["paper", "fast", "best"] = "fast"
    pretrained: PretrainedNames
    translation: TranslationSettings = TranslationSettings()
    evaluate: EvaluationSettings = EvaluationSettings()
    cascade: CascadeSettings = CascadeSettings()
    fine_tuning: FineTuningSettings = FineTuningSettings()
    int8: list[Role] = Field(default_factory=list)
    precision: Precision = "auto"
    published: bool = True  # the paper's rows in the report, where the data is recognised as PAR-MEX

    @model_validator(mode="after")
    def _paper_is_lossless(self) -> Self:
        if self.int8 and self.recipe == "paper":
            raise ValueError("int8 changes the features, so recipe paper never uses it. Use recipe fast, with models")
        if self.precision == "fp16" and self.recipe == "paper":
            raise ValueError("fp16 changes the features, so recipe paper never uses it. Use recipe fast, with models")
        return self

    @classmethod
    def recipe_values(cls, recipe: str) -> dict[str, Any]:
        return {"models": list(RECIPES[recipe].systems), "pretrained": RECIPES[recipe].pretrained.model_dump()}

    @field_validator("models")
    @classmethod
    def _known_systems(cls, names: list[str]) -> list[str]:
        raise_all(
            [
                f"{name} is none of the systems {', '.join(SYSTEMS)}.{suggestion(name, SYSTEMS)}"
                for name in names
                if name not in SYSTEMS
            ]
        )
        return names
