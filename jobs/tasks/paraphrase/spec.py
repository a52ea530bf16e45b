"""The spec of `task: paraphrase`."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, Literal, get_args

from pydantic import Field, field_validator

from corpora.user_code import is_code
from jobs.spec.messages import raise_all, suggestion
from jobs.spec.schema import CodeName, Spec
from paraphrase.features.extractor import Feature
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
    features: list[CodeName] = Field(default_factory=list)  # a user's, which join those of every system
    int8: list[Role] = Field(default_factory=list)
    precision: Precision = "auto"
    published: bool = True  # the paper's rows in the report, where the data is recognised as PAR-MEX

    def conflicts(self) -> Iterator[str]:
        yield from super().conflicts()
        for name, dataset in self.datasets.items():
            if dataset.pretrain:
                yield f"datasets.{name}.pretrain is only for the task ordering"
        for name, is_used in (("int8", self.int8), ("fp16", self.precision == "fp16")):
            if is_used and self.recipe == "paper":
                yield f"{name} changes the features, so recipe paper never uses it. Use recipe fast, with models"
        if self.features and "fine-tuned" in self.models:
            yield "fine-tuned reads only the texts, and can't take features. Give it a variant or a spec without them"
        for name, count in Counter(feature.partition(":")[2] for feature in self.features).items():
            if count > 1:
                yield f"features has two that are called {name}"
            if name in get_args(Feature):
                yield f"features has one called {name}, which is built in. Rename it"

    @classmethod
    def recipes(cls) -> dict[str, dict[str, Any]]:
        return {
            name: {"models": list(recipe.systems), "pretrained": recipe.pretrained.model_dump()}
            for name, recipe in RECIPES.items()
        }

    @field_validator("features", mode="before")
    @classmethod
    def _one_or_several(cls, given: Any) -> Any:
        return [given] if isinstance(given, str) else given

    @field_validator("models")
    @classmethod
    def _known_systems(cls, names: list[str]) -> list[str]:
        raise_all(
            [
                f"{name} is none of the systems {', '.join(SYSTEMS)}, nor an estimator's module:name."
                f"{suggestion(name, SYSTEMS)}"
                for name in names
                if name not in SYSTEMS and not is_code(name)
            ]
        )
        return names
