"""The spec of `task: ordering`."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Annotated, Any, ClassVar, Literal, get_args

from pydantic import Field, field_validator

from coherence.settings import RECIPES, AugmentSettings, EvaluateSettings, NetworkSettings, Settings, TrainSettings
from jobs.spec.messages import raise_all, suggestion
from jobs.spec.points import Tunable
from jobs.spec.search import SearchableSpec, SearchSpec

PaperData = Literal["nips", "aan", "nsf", "roc", "sind"]
TUNABLE = Tunable(augment=AugmentSettings, train=TrainSettings, network=NetworkSettings)


class OrderingSearch(SearchSpec):
    tunable: ClassVar[Tunable] = TUNABLE


class OrderingSpec(SearchableSpec):
    tunable: ClassVar[Tunable] = TUNABLE

    recipe: Literal["paper", "fast", "best"] = "fast"
    network: NetworkSettings
    train: TrainSettings
    augment: AugmentSettings
    evaluate: EvaluateSettings
    checkpoint_seconds: Annotated[float, Field(gt=0)] = 600
    search: OrderingSearch | None = None
    ensemble: bool = False  # a further row for each model, which joins its seeds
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

    def conflicts(self) -> Iterator[str]:
        yield from super().conflicts()
        for name in self.published if isinstance(self.published, dict) else ():
            # The paper's own names may stay when an override removes their data sets.
            if name not in (*self.datasets, *get_args(PaperData)):
                yield f"published names {name}, which is not in datasets.{suggestion(name, self.datasets)}"
        varied = self.search.space if self.search else {}
        if not any(dataset.pretrain for dataset in self.datasets.values()) and "pretrain_epochs" in varied:
            yield "search.pretrain_epochs would change nothing, because no data set has `pretrain`"
        if self.ensemble:
            yield from self._ensemble_conflicts()
        if "max_epochs" in varied and (self.train.max_steps or "max_steps" in varied):
            yield "search.max_epochs would change nothing, because max_steps takes its place"

    def _ensemble_conflicts(self) -> Iterator[str]:
        if len(self.seeds) < 2:
            yield "ensemble joins the models of several seeds, and seeds has only one"
        if self.search:
            yield "ensemble can't be part of a search. Run the search's final.yaml with ensemble=true"
        if self.keep_models != "all":
            yield "ensemble needs the model of every seed, so keep_models must be all"

    @classmethod
    def recipes(cls) -> dict[str, dict[str, Any]]:
        return {name: asdict(settings) for name, settings in RECIPES.items()}

    @property
    def settings(self) -> Settings:
        return Settings(self.network, self.train, self.augment, self.evaluate)
