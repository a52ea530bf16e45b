"""The spec of `task: paraphrase`."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, ClassVar, Literal, Self, get_args

from pydantic import Field, field_validator

from corpora.user_code import is_code
from jobs.spec.schema import CodeName, raise_all, suggestion
from jobs.spec.search import Point, SearchableSpec, SearchSpec, Tunable
from paraphrase.features.extractor import Feature
from paraphrase.settings import (
    NLI_ROLES,
    AugmentSettings,
    BackTranslationSettings,
    CascadeSettings,
    ClassifierSettings,
    EvaluationSettings,
    FineTuningSettings,
    Precision,
    PretrainedNames,
    Role,
    ThresholdSettings,
    TranslationSettings,
)
from paraphrase.systems import RECIPES, SYSTEMS, System, system_named

TUNABLE = Tunable(
    augment=AugmentSettings, classifier=ClassifierSettings, cascade=CascadeSettings, fine_tuning=FineTuningSettings
)


class ParaphraseSearch(SearchSpec):
    tunable: ClassVar[Tunable] = TUNABLE


class ParaphraseSpec(SearchableSpec):
    tunable: ClassVar[Tunable] = TUNABLE
    models_may_be_folders: ClassVar[bool] = False

    recipe: Literal["paper", "fast", "best"] = "fast"
    pretrained: PretrainedNames
    translation: TranslationSettings = TranslationSettings()
    evaluate: EvaluationSettings = EvaluationSettings()
    classifier: ClassifierSettings = ClassifierSettings()
    threshold: ThresholdSettings = ThresholdSettings()
    augment: AugmentSettings = AugmentSettings()
    back_translation: BackTranslationSettings = BackTranslationSettings()
    cascade: CascadeSettings = CascadeSettings()
    fine_tuning: FineTuningSettings = FineTuningSettings()
    checkpoint_seconds: float = Field(default=600, gt=0)  # of a trial that fine-tunes
    features: list[CodeName] = Field(default_factory=list)  # a user's, which join those of every system
    veto: bool = False  # whether an NLI model checks a stack's near misses
    int8: list[Role] = Field(default_factory=list)
    precision: Precision = "auto"
    published: bool = True  # the paper's rows in the report, where the data is recognised as PAR-MEX
    search: ParaphraseSearch | None = None

    def at(self, model: str, point: Point) -> Self:
        """Returns the spec with the model's `per_model` settings, and the point's over those."""
        return TUNABLE.at(self, {**self.per_model.get(model, {}), **point})

    @property
    def corners(self) -> list[Point]:
        """Returns the corners of the search, or else one empty point."""
        return self.search.corners() if self.search else [{}]

    @property
    def fine_tuning_models(self) -> list[str]:
        """Returns the models that may fine-tune a network, at any point of the search."""
        return [
            model
            for model in self.models
            if any(system_named(model).may_fine_tune(self.at(model, point).fine_tuning) for point in self.corners)
        ]

    @property
    def is_exact(self) -> bool:
        """Returns whether inference stays in fp32, in the run and with its saved models."""
        return self.recipe == "paper" or self.precision == "fp32"

    def threshold_of(self, model: str) -> ThresholdSettings:
        """Returns the aim in force. The paper cuts at 0.5, where a system that ranks well may find no paraphrase.

        Unless the spec gives an aim, `entailment` reads no label, so that its metrics hold for the built-in model.
        """
        aims_at_f1 = self.recipe != "paper" and model != "entailment" and self.threshold == ThresholdSettings()
        return ThresholdSettings(aim="f1") if aims_at_f1 else self.threshold

    def conflicts(self) -> Iterator[str]:
        yield from super().conflicts()
        for name, dataset in self.datasets.items():
            if dataset.pretrain and not self.fine_tuning_models:
                yield f"datasets.{name}.pretrain is only for fine-tuning: use the model fine-tuned, or recipe best"
        for name, is_used in (("int8", self.int8), ("fp16", self.precision == "fp16")):
            if is_used and self.recipe == "paper":
                yield f"{name} changes the features, so recipe paper never uses it. Use recipe fast, with models"
        if "entailment" in self.models and any(self.at("entailment", point).augment.in_use for point in self.corners):
            yield "entailment learns nothing, so augment can't change it. Give it a variant or a spec without that"
        if set(NLI_ROLES) & set(self.int8):
            yield "int8 can't hold an NLI model, whose answers it changes too much"
        for model in ("fine-tuned", "entailment") if self.features else ():
            if model in self.models:
                yield f"{model} reads only the texts, and can't take features. Give it a variant or a spec without them"
        for name, count in Counter(feature.partition(":")[2] for feature in self.features).items():
            if count > 1:
                yield f"features has two that are called {name}"
            if name in get_args(Feature):
                yield f"features has one called {name}, which is built in. Rename it"
        yield from self._search_conflicts()

    def _search_conflicts(self) -> Iterator[str]:
        if self.search and self.search.prune:
            yield "search.prune compares trials at a pause, and paraphrase trials don't pause. Leave it out"
        varied = self.search.space if self.search else {}
        if "pretrain_epochs" in varied and not any(dataset.pretrain for dataset in self.datasets.values()):
            yield "search.pretrain_epochs would change nothing, because no data set has `pretrain`"
        for name in varied:
            if not any(_reads(system_named(model), name, model in self.fine_tuning_models) for model in self.models):
                yield f"search.{name} would change nothing, as none of {', '.join(self.models)} reads it"

    @classmethod
    def recipes(cls) -> dict[str, dict[str, Any]]:
        return {
            name: {
                "models": list(recipe.systems),
                "pretrained": recipe.pretrained.model_dump(),
                "veto": recipe.veto,
                "classifier": {"standardise": recipe.standardise},
                "evaluate": {"grouped_curve": recipe.grouped_curve},
                "fine_tuning": {"stack_below": recipe.stack_below},
            }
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


def _reads(system: System, setting: str, fine_tunes: bool) -> bool:
    by_section = {
        "augment": system.classifier != "entailment",
        "classifier": setting in system.classifier_settings,
        "cascade": system.has_band,
        "fine_tuning": fine_tunes and setting != ("refit" if system.classifier == "stack" else "stack_below"),
    }
    return by_section[TUNABLE.section_of[setting]]
