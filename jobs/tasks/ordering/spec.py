"""The spec of `task: ordering`."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, ValidationError, ValidatorFunctionWrapHandler, field_validator, model_validator

from coherence.settings import RECIPES, AugmentSettings, EvaluateSettings, NetworkSettings, Settings, TrainSettings
from jobs.spec.messages import raise_all, suggestion
from jobs.spec.points import SECTION_OF, Point, checked
from jobs.spec.schema import Spec
from jobs.spec.search import SearchSpec
from jobs.tasks.ordering.problems import bad_values

PaperData = Literal["nips", "aan", "nsf", "roc", "sind"]


def _searched(search: Any) -> Iterator[tuple[str, Any]]:
    """Each listed value and each end of a range, with its setting's name."""
    for name, values in search.items() if isinstance(search, dict) else ():
        if name not in SECTION_OF:
            continue
        if isinstance(values, dict):
            yield from ((name, values[end]) for end in ("low", "high") if end in values)
        elif isinstance(values, list):
            yield from ((name, value) for value in values)


class OrderingSpec(Spec):
    recipe: Literal["paper", "fast", "best"] = "fast"
    network: NetworkSettings
    train: TrainSettings
    augment: AugmentSettings
    evaluate: EvaluateSettings
    checkpoint_seconds: Annotated[float, Field(gt=0)] = 600
    search: SearchSpec | None = None
    per_model: dict[str, Point] = Field(default_factory=dict)  # settings that differ from model to model
    # The report's published rows. True: where the data is recognised. By data set: which of the paper's it is.
    published: bool | dict[str, PaperData | bool] = True

    @field_validator("published", mode="before")
    @classmethod
    def _known_data(cls, given: Any) -> Any:
        """One message for each mistake, where the union would give one for each of its members."""
        if not isinstance(given, bool | dict):
            raise ValueError(f"must be true, false or a mapping such as {{my-data: nips}}, not {given!r}")
        choices = ", ".join(get_args(PaperData))
        raise_all(
            [
                f"{name} must be true, false or one of {choices}, not {value!r}"
                for name, value in (given.items() if isinstance(given, dict) else ())
                if not isinstance(value, bool) and value not in get_args(PaperData)
            ]
        )
        return given

    @field_validator("per_model")
    @classmethod
    def _known_settings(cls, models: dict[str, Point]) -> dict[str, Point]:
        raise_all([f"for {model}, {text}" for model, own in models.items() for text in bad_values(own.items())])
        return {model: {name: checked(name, value) for name, value in own.items()} for model, own in models.items()}

    @field_validator("search", mode="wrap")
    @classmethod
    def _all_bad_values(cls, given: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        """The section's own check stops at its first."""
        try:
            return validate(given)
        except ValidationError as error:
            raise_all(list(bad_values(_searched(given))), beside=error)
            raise

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        problems = [
            f"per_model names {model}, which is not in models.{suggestion(model, self.models)}"
            for model in self.per_model
            if model not in self.models
        ]
        # The paper's own names may stay when an override removes their data sets.
        problems += [
            f"published names {name}, which is not in datasets.{suggestion(name, self.datasets)}"
            for name in (self.published if isinstance(self.published, dict) else ())
            if name not in (*self.datasets, *get_args(PaperData))
        ]
        varied = self.search.space if self.search else {}
        if "max_epochs" in varied and (self.train.max_steps or "max_steps" in varied):
            problems.append("search.max_epochs would change nothing, because max_steps takes its place")
        raise_all(problems)
        return self

    @classmethod
    def recipe_values(cls, recipe: str) -> dict[str, Any]:
        return asdict(RECIPES[recipe])

    @property
    def settings(self) -> Settings:
        return Settings(self.network, self.train, self.augment, self.evaluate)
