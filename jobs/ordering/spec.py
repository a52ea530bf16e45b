"""The spec of `task: ordering`."""

from dataclasses import asdict
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from coherence.settings import RECIPES, AugmentSettings, EvaluateSettings, NetworkSettings, Settings, TrainSettings
from jobs.search.point import Point, checked
from jobs.search.spec import SearchSpec
from jobs.spec.messages import suggestion
from jobs.spec.schema import Spec


class OrderingSpec(Spec):
    recipe: Literal["paper", "fast", "best"] = "fast"
    network: NetworkSettings
    train: TrainSettings
    augment: AugmentSettings
    evaluate: EvaluateSettings
    checkpoint_seconds: Annotated[float, Field(gt=0)] = 600
    search: SearchSpec | None = None
    per_model: dict[str, Point] = Field(default_factory=dict)  # settings that differ from model to model

    @field_validator("per_model")
    @classmethod
    def _known_settings(cls, models: dict[str, Point]) -> dict[str, Point]:
        return {model: {name: checked(name, value) for name, value in own.items()} for model, own in models.items()}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for model in self.per_model:
            if model not in self.models:
                raise ValueError(f"per_model names {model}, which is not in models.{suggestion(model, self.models)}")
        varied = self.search.space if self.search else {}
        if "max_epochs" in varied and (self.train.max_steps or "max_steps" in varied):
            raise ValueError("search.max_epochs would change nothing, because max_steps takes its place")
        return self

    @classmethod
    def recipe_values(cls, recipe: str) -> dict[str, Any]:
        return asdict(RECIPES[recipe])

    @property
    def settings(self) -> Settings:
        return Settings(self.network, self.train, self.augment, self.evaluate)
