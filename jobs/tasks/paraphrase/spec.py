"""The spec of `task: paraphrase`."""

from collections.abc import Iterator
from typing import Any, Literal

from pydantic import Field, field_validator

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

    def conflicts(self) -> Iterator[str]:
        for name, is_used in (("int8", self.int8), ("fp16", self.precision == "fp16")):
            if is_used and self.recipe == "paper":
                yield f"{name} changes the features, so recipe paper never uses it. Use recipe fast, with models"

    @classmethod
    def recipes(cls) -> dict[str, dict[str, Any]]:
        return {
            name: {"models": list(recipe.systems), "pretrained": recipe.pretrained.model_dump()}
            for name, recipe in RECIPES.items()
        }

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
