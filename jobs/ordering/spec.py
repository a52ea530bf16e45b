"""The spec of `task: ordering`."""

from dataclasses import asdict
from typing import Annotated, Any

from pydantic import Field

from coherence.settings import RECIPES, AugmentSettings, EvaluateSettings, NetworkSettings, Settings, TrainSettings
from jobs.spec.schema import Spec


class OrderingSpec(Spec):
    network: NetworkSettings
    train: TrainSettings
    augment: AugmentSettings
    evaluate: EvaluateSettings
    checkpoint_seconds: Annotated[float, Field(gt=0)] = 600

    @classmethod
    def recipe_values(cls, recipe: str) -> dict[str, Any]:
        return asdict(RECIPES[recipe])

    @property
    def settings(self) -> Settings:
        return Settings(self.network, self.train, self.augment, self.evaluate)
