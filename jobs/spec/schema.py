"""The spec keys that every task has, and the messages on those that are wrong."""

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)
from pydantic_core import ErrorDetails

from corpora.errors import InputError
from corpora.files import UNFINISHED
from corpora.options import Options
from corpora.user_code import Code, is_code

_MOST_SHOWN = 20
_UNKNOWN_KEY = ("extra_forbidden", "unexpected_keyword_argument")

_LONGEST_NAME = 200  # bytes; files are named after an experiment, with more around it


def suggestion(word: str, known: Iterable[str]) -> str:
    """Returns a sentence that offers the nearest known word, or nothing."""
    close = difflib.get_close_matches(word.lower(), list(known), n=1)
    return f" Did you mean {close[0]}?" if close else ""


def raise_all(problems: Sequence[str], beside: ValidationError | None = None) -> None:
    """Pydantic lists each with the spec's other errors, under the key that is being validated."""
    details: list[Any] = list(beside.errors()) if beside else []
    details += [{"type": "value_error", "input": None, "ctx": {"error": ValueError(text)}} for text in problems]
    if details:
        raise ValidationError.from_exception_data("spec", details)


def explain(error: ValidationError, kind: type[BaseModel]) -> str:
    """Returns every problem, a line each if there are several."""
    problems, schema = error.errors(), kind.model_json_schema()
    unknown = [_sentence(problem, schema) for problem in problems if problem["type"] in _UNKNOWN_KEY]
    others = [
        _sentence(problem, schema)
        for problem in problems
        if problem["type"] not in _UNKNOWN_KEY and not _was_mistyped(problem, unknown)
    ]
    sentences = list(dict.fromkeys(unknown + others))
    if len(sentences) == 1:
        return sentences[0]
    more = [f"and {len(sentences) - _MOST_SHOWN} more."] if len(sentences) > _MOST_SHOWN else []
    return "\n  ".join([f"{len(sentences)} problems:", *sentences[:_MOST_SHOWN], *more])


def _was_mistyped(problem: ErrorDetails, unknown: Sequence[str]) -> bool:
    """A mistyped key also makes the right one missing, and is the better explanation."""
    return problem["type"] == "missing" and any(own.endswith(f"Did you mean {problem['loc'][-1]}?") for own in unknown)


def _sentence(problem: ErrorDetails, schema: dict[str, Any]) -> str:
    path = [str(part) for part in problem["loc"] if part != "[key]"]
    key = ".".join(path)
    if problem["type"] in _UNKNOWN_KEY:
        return f"unknown key {key}.{_advice(path, schema)}"
    if problem["type"] == "missing":
        return f"{key} is missing."
    if problem["type"] == "value_error":
        cause = str(problem["ctx"]["error"])
        sentence = cause if cause.endswith((".", "?")) else f"{cause}."
        return f"{key}: {sentence}" if key else sentence
    expected = problem["msg"].replace("a valid array", "a list in [ ]").replace("an object", "a mapping of keys")
    return f"{key} is {problem['input']!r:.200}: {expected[0].lower()}{expected[1:]}."


def _advice(path: Sequence[str], schema: dict[str, Any]) -> str:
    keys = _keys(path[:-1], schema)
    elsewhere = [f"{section}.{path[-1]}" for section in schema["properties"] if path[-1] in _keys([section], schema)]
    if elsewhere:
        return f" Did you mean {' or '.join(elsewhere)}?"
    containing = [key for key in keys if key == f"{path[-1]}s"] + [key for key in keys if path[-1] in key.split("_")]
    return suggestion(containing[0] if containing else path[-1], keys) or f" The keys here are {', '.join(keys)}."


def _keys(path: Sequence[str], schema: dict[str, Any]) -> list[str]:
    """Returns the keys that the section at `path` takes."""
    node = schema
    for part in path:
        node = node.get("properties", {}).get(part) or node.get("additionalProperties") or {}
        node = node.get("anyOf", [node])[0]
        if "$ref" in node:
            node = schema["$defs"][node["$ref"].rpartition("/")[2]]
    return list(node.get("properties", {}))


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


def _dotted(given: Any) -> Any:
    """An override such as sweep.limit.train=[1, 2] comes as sections, and goes over the file's dotted key."""
    if not isinstance(given, dict):
        return {} if given is None else given
    flat: dict[str, Any] = {}
    for key, value in given.items():
        inner = _dotted(value) if value and isinstance(value, dict) else None
        flat |= {f"{key}.{name}": own for name, own in inner.items()} if inner else {key: value}
    return {key: value for key, value in flat.items() if value is not None}


def _one_key(sweep: dict[str, Any]) -> dict[str, Any]:
    if len(sweep) > 1:
        raise ValueError(f"it takes one key, and has {' and '.join(sweep)}. Vary the others in `variants`")
    for key, values in sweep.items():
        if not isinstance(values, list) or not values:
            raise ValueError(f"{key} needs a list of values, as in {{limit.train: [100, 300]}}")
        for place, value in enumerate(values):
            if value in values[:place]:
                raise ValueError(f"{key} lists {value} twice")
            _printable(str(value))
    return sweep


Text = Annotated[str, Field(min_length=1), AfterValidator(_printable)]
Names = Annotated[list[Text], Field(min_length=1), BeforeValidator(_listed), AfterValidator(_distinct)]
Seeds = Annotated[list[Annotated[int, Field(ge=0, lt=2**32)]], Field(min_length=1), AfterValidator(_distinct)]
RowName = Annotated[Text, Field(max_length=100)]
CodeName = Annotated[str, AfterValidator(_code_name)]
Sweep = Annotated[dict[Text, Any], BeforeValidator(_dotted), AfterValidator(_one_key)]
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
    tests: dict[Text, Names] = Field(default_factory=dict)  # extra test sets, which are no part of a trial's id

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
    plugin_code: ClassVar[Code | None] = None  # that of the plug-in task for which this class was made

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
    sweep: Sweep = Field(default_factory=dict)  # one dotted key, with a variant for each of its values
    answers: dict[RowName, dict[Text, Text]] = Field(default_factory=dict)  # a file, by system and data set
    reference: Text | None = None  # a variant, or without variants a model, or a system under answers
    metrics: list[CodeName] = Field(default_factory=list)  # given as evaluate.metrics, but no part of a trial's id
    tuned_on: list[Text] = Field(
        default_factory=list
    )  # fingerprints of the data on which a search chose these settings
    code_files: dict[CodeName, Names] = Field(default_factory=dict)  # the data files that the user's code reads

    _variant_specs: dict[str, "Spec"] = PrivateAttr(default_factory=dict)
    _given: dict[str, Any] = PrivateAttr(default_factory=dict)

    @property
    def given(self) -> dict[str, Any]:
        """Returns the keys as the user wrote them, without the recipe's. `read_spec` fills this in."""
        return self._given

    @property
    def variant_specs(self) -> dict[str, "Spec"]:
        """Returns each variant, or each row of the sweep, as a whole spec. `read_spec` fills this in."""
        return self._variant_specs

    def own_folder(self, of_the_file: Path) -> Path:
        """Returns where its files and modules are looked for first."""
        return Path(self.folder).expanduser().resolve() if self.folder else of_the_file

    @classmethod
    def recipes(cls) -> dict[str, dict[str, Any]]:
        """Returns the keys that each recipe sets, which the spec's own then override. `fast` is the default."""
        return {"fast": {}}

    @classmethod
    def defaults(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Returns those of the recipe that these keys name. The validation reports an unknown recipe."""
        recipes = cls.recipes()
        return recipes.get(str(given.get("recipe")), recipes["fast"])

    @classmethod
    def misplaced(cls, given: dict[str, Any]) -> Iterator[str]:
        """Yields a sentence on each key of the user's that exists, but has no meaning beside the others."""
        yield from ()

    @classmethod
    def inherited(cls, values: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
        """What a variant with these `changes` takes over from the spec's `values`."""
        return values

    def conflicts(self) -> Iterator[str]:
        """Yields what is wrong between keys that are each valid."""
        if self.resources.max_cost is not None and not self.resources.price:
            yield "resources.max_cost needs a resources.price above 0. To limit the time, set resources.max_hours"
        for system, files in self.answers.items():
            if system in (*self.models, *self.variants):
                yield f"answers.{system} has the name of a model or variant. Rename it"
            for name in (name for name in files if name not in self.datasets):
                yield f"answers.{system} names {name}, which is not in datasets.{suggestion(name, self.datasets)}"
        rows = [*(self.variants or self.models), *self.answers]
        if self.reference is not None and self.reference not in rows and not self.sweep:  # `read_spec` has its rows
            kind = "variants" if self.variants else "models"
            yield f"reference is {self.reference}, which is not in {kind}.{suggestion(self.reference, rows)}"
        for name, count in Counter(metric.partition(":")[2] for metric in self.metrics).items():
            if count > 1:
                yield f"evaluate.metrics has two that are called {name}"

    @model_validator(mode="after")
    def _without_conflicts(self) -> Self:
        raise_all(list(self.conflicts()))
        return self
