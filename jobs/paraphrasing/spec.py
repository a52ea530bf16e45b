"""The spec of `task: paraphrase`."""

from typing import Any

from pydantic import field_validator

from jobs.spec.messages import suggestion
from jobs.spec.schema import Spec
from paraphrase.recipes import RECIPES
from paraphrase.settings import EvaluationSettings, PretrainedNames, TranslationSettings
from paraphrase.systems import SYSTEMS


class ParaphraseSpec(Spec):
    pretrained: PretrainedNames
    translation: TranslationSettings = TranslationSettings()
    evaluate: EvaluationSettings = EvaluationSettings()

    @classmethod
    def recipe_values(cls, recipe: str) -> dict[str, Any]:
        return {"models": list(RECIPES[recipe].systems), "pretrained": RECIPES[recipe].pretrained.model_dump()}

    @field_validator("models")
    @classmethod
    def _known_systems(cls, names: list[str]) -> list[str]:
        for name in names:
            if name not in SYSTEMS:
                raise ValueError(f"{name} is none of the systems {', '.join(SYSTEMS)}.{suggestion(name, SYSTEMS)}")
        return names
