"""The spec of `task: ordering`."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Annotated, Any, ClassVar, Literal, get_args

from pydantic import Field, SerializerFunctionWrapHandler, field_validator, model_serializer

from coherence.settings import (
    METHODS,
    OURS,
    RECIPES,
    AugmentSettings,
    EvaluateSettings,
    MethodName,
    NetworkSettings,
    RivalSettings,
    Settings,
    TrainSettings,
    lacks,
    of_the_method,
    recipe_of,
)
from jobs.spec.schema import raise_all, suggestion
from jobs.spec.search import SearchableSpec, SearchSpec, Tunable

PaperData = Literal["nips", "aan", "nsf", "roc", "sind"]
TUNABLE = Tunable(augment=AugmentSettings, train=TrainSettings, network=NetworkSettings, rival=RivalSettings)
_FEWEST_TOKENS_OF_A_RIVAL = 8


class OrderingSearch(SearchSpec):
    tunable: ClassVar[Tunable] = TUNABLE


class OrderingSpec(SearchableSpec):
    tunable: ClassVar[Tunable] = TUNABLE

    recipe: Literal["paper", "fast", "best"] = "fast"
    method: MethodName = OURS
    network: NetworkSettings
    train: TrainSettings
    augment: AugmentSettings
    evaluate: EvaluateSettings
    rival: RivalSettings = RivalSettings()
    checkpoint_seconds: Annotated[float, Field(gt=0)] = 600
    search: OrderingSearch | None = None
    ensemble: bool = False  # a further row for each model, which joins its seeds
    # The report's published rows. True: where the data is recognised. By data set: which of the paper's it is.
    published: bool | dict[str, PaperData | bool] = True

    @field_validator("published", mode="before")
    @classmethod
    def _known_data(cls, given: Any) -> Any:
        """Gives one message for each mistake, where the union would give one for each of its members."""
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

    @model_serializer(mode="wrap")
    def _only_its_method(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Leaves out the settings of other methods, so that a stored spec is one that can be run."""
        return of_the_method(dump(self), self.method)

    def conflicts(self) -> Iterator[str]:
        yield from super().conflicts()
        for name in self.published if isinstance(self.published, dict) else ():
            # The paper's own names may stay when an override removes their data sets.
            if name not in (*self.datasets, *get_args(PaperData)):
                yield f"published names {name}, which is not in datasets.{suggestion(name, self.datasets)}"
        varied = self.search.space if self.search else {}
        if not any(dataset.pretrain for dataset in self.datasets.values()) and "pretrain_epochs" in varied:
            yield "search.pretrain_epochs would change nothing, because no data set has `pretrain`"
        others = lacks(self.method)
        yield from (_not_of(self.method, f"search.{name}") for name in varied if name in others)
        for model, point in self.per_model.items():
            yield from (_not_of(self.method, f"per_model.{model}.{name}") for name in point if name in others)
        if self.method != OURS:
            yield from self._too_few_tokens()
        if self.ensemble:
            yield from self._ensemble_conflicts()
        if "max_epochs" in varied and (self.train.max_steps or "max_steps" in varied):
            yield "search.max_epochs would change nothing, because max_steps takes its place"

    def _too_few_tokens(self) -> Iterator[str]:
        points = [*self.per_model.values(), *(self.search.corners() if self.search else ())]
        fewest = min([self.network.max_tokens, *(point["max_tokens"] for point in points if "max_tokens" in point)])
        if fewest < _FEWEST_TOKENS_OF_A_RIVAL:
            yield f"max_tokens is {fewest}, and the method {self.method} needs at least {_FEWEST_TOKENS_OF_A_RIVAL}"

    def _ensemble_conflicts(self) -> Iterator[str]:
        if self.method != OURS:
            yield f"ensemble is for the method {OURS}, and method is {self.method}"
        if len(self.seeds) < 2:
            yield "ensemble joins the models of several seeds, and seeds has only one"
        if self.search:
            yield "ensemble can't be part of a search. Run the search's final.yaml with ensemble=true"
        if self.keep_models != "all":
            yield "ensemble needs the model of every seed, so keep_models must be all"

    @classmethod
    def recipes(cls) -> dict[str, dict[str, Any]]:
        return {name: asdict(settings) for name, settings in RECIPES.items()}

    @classmethod
    def defaults(cls, given: dict[str, Any]) -> dict[str, Any]:
        method, recipe = _method_in(given), str(given.get("recipe"))
        return of_the_method(asdict(recipe_of(method, recipe if recipe in RECIPES else "fast")), method)

    @classmethod
    def misplaced(cls, given: dict[str, Any]) -> Iterator[str]:
        method = _method_in(given)
        for name, section in TUNABLE.section_of.items():
            if name in lacks(method) and isinstance(given.get(section), dict) and name in given[section]:
                yield _not_of(method, f"{section}.{name}")

    @property
    def settings(self) -> Settings:
        return Settings(self.network, self.train, self.augment, self.evaluate, self.method, self.rival)


def _method_in(given: dict[str, Any]) -> str:
    """Returns the method of a spec that is not validated yet. The validation reports one that is unknown."""
    return next((method for method in METHODS if method == given.get("method")), OURS)


def _not_of(method: str, key: str) -> str:
    owners = [name for name, other in METHODS.items() if key.rpartition(".")[2] in other.has]
    return f"{key} is not a setting of the method {method}, only of {', '.join(owners)}"
