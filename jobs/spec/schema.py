"""The spec keys that every task has."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from corpora.atomic import UNFINISHED
from corpora.errors import InputError
from corpora.options import Options
from corpora.user_code import is_code
from jobs.spec.messages import raise_all, suggestion

_LONGEST_NAME = 200  # bytes; files are named after an experiment, with more around it


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _distinct(values: list[Any]) -> list[Any]:
    for value, count in Counter(values).items():
        if count > 1:
            raise ValueError(f"{value} is listed twice")
    return values


def _printable(text: str) -> str:
    if any(unicodedata.category(character) == "Cc" for character in text):
        raise ValueError(f"{text!r} has a control character")
    return text


def _folder_name(name: str) -> str:
    name = unicodedata.normalize("NFC", name)  # macOS gives file names with their accents apart
    if not re.fullmatch(r"\w([\w .+-]{0,98}[\w+-])?", name):
        raise ValueError(f"{name!r} can't name a folder: use letters, digits, spaces and _ . + -, 100 at most")
    if UNFINISHED in name or len(name.encode()) > _LONGEST_NAME:
        raise ValueError(f"{name!r} can't name a folder: it holds {UNFINISHED}, or is over {_LONGEST_NAME} bytes")
    return name


def _code_name(name: str) -> str:
    if not is_code(name):
        raise ValueError(f"{name!r} is not module:name, as in my_ideas:first_right")
    return name


Text = Annotated[str, Field(min_length=1), AfterValidator(_printable)]
Names = Annotated[list[Text], Field(min_length=1), BeforeValidator(_listed), AfterValidator(_distinct)]
Seeds = Annotated[list[Annotated[int, Field(ge=0, lt=2**32)]], Field(min_length=1), AfterValidator(_distinct)]
RowName = Annotated[Text, Field(max_length=100)]
CodeName = Annotated[str, AfterValidator(_code_name)]
Count = Annotated[int, Field(ge=1)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Dataset(Section):
    """Each split is a file, folder, glob or hf:// address, or a list of them."""

    pretrain: Names | None = None  # passes over these come first
    file: Names | None = None
    train: Names | None = None
    dev: Names | None = None
    test: Names | None = None
    read: Options | None = None
    weights: list[Annotated[float, Field(gt=0, le=1000)]] | None = None  # one for each entry of `train` or `file`
    tests: dict[Text, Names] = Field(default_factory=dict)  # further test sets, which are no part of a trial's id

    @field_validator("read", mode="wrap")
    @classmethod
    def _among_the_other_problems(cls, given: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        try:
            return validate(given)
        except InputError as error:
            raise ValueError(str(error)) from error

    @property
    def parts(self) -> dict[str, list[str]]:
        return self.model_dump(exclude_none=True, exclude={"read", "weights", "tests"})

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if bool(self.file) == bool(self.train) or (self.file and (self.dev or self.test)):
            raise ValueError("give either `file`, to be split, or `train` with `dev` and `test` if you have them")
        if self.weights is not None and len(self.weights) != (count := len(self.file or self.train or ())):
            raise ValueError(f"weights needs one number for each of the {count} entries of the training data")
        return self


class Limit(Section):
    pretrain: Count | None = None
    train: Count | None = None
    dev: Count | None = None
    test: Count | None = None


class Resources(Section):
    """What a trial or a feature actor reserves (None: chosen from the cluster), and what a command may spend."""

    cpu: Annotated[float, Field(gt=0)] | None = None
    gpu: Annotated[float, Field(ge=0)] | None = None
    device: Literal["auto", "cpu"] = "auto"
    cuda_graphs: bool = True
    price: Annotated[float, Field(ge=0)] | None = None  # of a GPU hour, or of a CPU hour for work that takes no GPU
    max_cost: Annotated[float, Field(gt=0)] | None = None  # of one command
    max_hours: Annotated[float, Field(gt=0)] | None = None  # of one command, by the wall clock

    @property
    def may_use_cuda(self) -> bool:
        return self.gpu != 0 and self.device == "auto"


class Spec(Section):
    models_may_be_folders: ClassVar[bool] = True

    task: str
    name: Annotated[str, AfterValidator(_folder_name)]
    storage: Text
    folder: Text | None = None  # stands for the spec's own folder, where files and modules are looked for first
    recipe: str = "fast"  # each task names its own
    models: Names
    datasets: Annotated[dict[Text, Dataset], Field(min_length=1)]
    seeds: Seeds = [0]
    limit: Limit = Limit()
    resources: Resources = Resources()
    keep_models: Literal["all", "best"] = "all"
    variants: dict[RowName, dict[str, Any] | None] = Field(default_factory=dict)  # each holds overrides of this spec
    reference: Text | None = None  # a variant, or without variants a model
    metrics: list[CodeName] = Field(default_factory=list)  # given as evaluate.metrics, but no part of a trial's id
    tuned_on: list[Text] = Field(
        default_factory=list
    )  # fingerprints of the data on which a search chose these settings
    code_files: dict[CodeName, Names] = Field(default_factory=dict)  # the data files that the user's code reads

    _variant_specs: dict[str, "Spec"] = PrivateAttr(default_factory=dict)
    _given: dict[str, Any] = PrivateAttr(default_factory=dict)

    @property
    def given(self) -> dict[str, Any]:
        """The keys as the user wrote them, without the recipe's. `read_spec` fills this in."""
        return self._given

    @property
    def variant_specs(self) -> dict[str, "Spec"]:
        """Each variant as a whole spec. `read_spec` fills this in."""
        return self._variant_specs

    @classmethod
    def recipes(cls) -> dict[str, dict[str, Any]]:
        """The keys that each recipe sets, which the spec's own then override. `fast` is the default."""
        return {"fast": {}}

    @classmethod
    def defaults(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Those of the recipe that these keys name. The validation reports an unknown recipe."""
        recipes = cls.recipes()
        return recipes.get(str(given.get("recipe")), recipes["fast"])

    @classmethod
    def misplaced(cls, given: dict[str, Any]) -> Iterator[str]:
        """A sentence on each key of the user's that exists, but has no meaning beside the others."""
        yield from ()

    @classmethod
    def earlier_recipes(cls) -> dict[str, dict[str, Any]]:
        """By recipe: the dotted keys that had another value up to release 0.3, with that value."""
        return {}

    @classmethod
    def inherited(cls, values: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
        """What a variant with these `changes` takes over from the spec's `values`."""
        return values

    def conflicts(self) -> Iterator[str]:
        """What is wrong between keys that are each valid."""
        if self.resources.max_cost is not None and not self.resources.price:
            yield "resources.max_cost needs a resources.price above 0. To limit the time, set resources.max_hours"
        rows = list(self.variants or self.models)
        if self.reference is not None and self.reference not in rows:
            kind = "variants" if self.variants else "models"
            yield f"reference is {self.reference}, which is not in {kind}.{suggestion(self.reference, rows)}"
        for name, count in Counter(metric.partition(":")[2] for metric in self.metrics).items():
            if count > 1:
                yield f"evaluate.metrics has two that are called {name}"

    @model_validator(mode="after")
    def _without_conflicts(self) -> Self:
        raise_all(list(self.conflicts()))
        return self
