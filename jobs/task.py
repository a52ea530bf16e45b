"""What the rest of `jobs` needs of a task. A task's folder under `jobs/tasks/` holds all else that knows it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

from corpora.errors import InputError
from corpora.saved_model import PLAIN_MANIFEST, Manifest

if TYPE_CHECKING:
    import pyarrow as pa

    from corpora import Corpus
    from corpora.options import Options
    from corpora.table import Table
    from jobs.cluster.job import Runner
    from jobs.cluster.resources import Allocation, Capacity
    from jobs.plan.preparation import Preparation
    from jobs.results.reporter import Reporter
    from jobs.spec.schema import Spec
    from jobs.spec.search import Point, Tunable
    from jobs.store.job_files import Result
    from jobs.store.location import Location
    from jobs.store.tables import Splits, StoredScores
    from jobs.store.trials import PrimaryMetric, Trial

Rows = list[dict[str, Any]]


class Task(Protocol):
    """Every command loads every task, so each method imports what it needs when it is called."""

    name: str  # of a built-in task, the spec's `task`
    plugin: dict[str, str] | None = None  # what a plan stores of a plug-in
    primary_metric: PrimaryMetric
    logged: tuple[str, ...] = ()  # the keys of a result whose numbers go to MLflow, besides its splits
    model_record: str = PLAIN_MANIFEST  # the name of its models' manifest
    signature: Mapping[str, Mapping[str, Any]] = {}  # MLflow's type for each column of a model's inputs and outputs
    commands: Sequence[Callable[..., None]] = ()  # those that use its models
    built_in: tuple[str, ...] = ()  # the names of its models that need no run

    def spec_type(self) -> type[Spec]: ...

    def plan(self, spec: Any, spec_folder: Path, capacity: Capacity) -> Planner:
        """Reads the data, pins the models and fits the resources. It writes nothing."""

    def reporter(self) -> Reporter | None:
        """Returns what adds the task's own tables to the report, if it has any."""
        return None

    def tunable(self, spec: Mapping[str, Any]) -> Tunable | None:
        """Returns the settings that a search may vary in a stored spec."""
        return getattr(self.spec_type(), "tunable", None)

    def scorer(self) -> Scorer: ...

    def answer_format(self) -> AnswerFormat:
        raise InputError(f"The task {self.name} takes no answers from elsewhere, so it has no `items` or `answers`.")

    def restate(self, trial: Trial, result: Result) -> Result:
        """Returns a stored result of the trial or of a scoring, with its metrics as they are defined now."""
        return result

    def save_built_in(self, name: str, folder: Path) -> None:
        """Writes the model `name` into `folder`. That is one of `built_in`, and may go on after a colon."""
        raise InputError(f"The task {self.name} has no model {name}.")

    def manifest(self, folder: Path) -> Manifest:
        """Returns a saved model's manifest, which checks and exports it. It reads no other file."""

    def describe(self, folder: Path) -> Description:
        """Returns what the model's card says of it, from its manifest alone."""

    def load(self, folder: Path, device: str, *, trust_code: bool) -> Any:
        """Returns a saved model as `sentlab.load` gives it."""

    def serve(self, folder: Path, *, trust_code: bool) -> Callable[[Rows], Rows]:
        """Returns a saved model as a function from the signature's inputs to its outputs."""

    def check_training(self, gpus: Mapping[str, str]) -> list[Finding]:
        """Returns what `doctor` reports of the task. `gpus` has the name of each working GPU here, by device."""
        return []


class Description(NamedTuple):
    """What a model's card says of it. Its sentences are Markdown, and hold nothing of a user's."""

    purpose: str
    example: str  # a line of Python that uses `model`
    limits: Sequence[str] = ()
    settings: Mapping[str, Any] = {}  # by section, as a trial lists them
    has_own_weights: bool = True  # trained from a pretrained model that its trial lists
    had_extra_data: bool = False  # as far as its manifest says


class Planner(Protocol):
    """Turns one variant of a spec into trials, and those into runners."""

    allocation: Allocation  # a trial's
    checkpoint_size: int = 0  # as a multiple of a trial's `disk`
    splits: Mapping[str, Splits[Any]]  # by data set
    notes: Sequence[str] = ()  # what the user should know about the trials

    def trials_at(self, model: str, point: Point) -> list[Trial]:
        """Returns a model's trials, by data set and then by seed. Outside a search, the point is empty."""

    def allocation_of(self, trial: Trial) -> Allocation:
        """Returns what the trial takes. Before `prepare`, that is the most that it may take."""
        return self.allocation

    def prepare(self, trials: Sequence[Trial], preparation: Preparation) -> dict[str, Runner]:
        """Puts what `trials` need in the storage, inside a Ray session, and returns their runners by id."""

    def prepare_scoring(self, trials: Sequence[Trial], items: Sequence[Any], preparation: Preparation) -> None:
        """Stands in for `Scorer.prepare` in an estimate, where these trials have no models yet."""
        return None


class Scored(NamedTuple):
    metrics: dict[str, Any] | None  # with the keys of a trial's `test`; None if the items have no labels
    predictions: Rows  # as a trial stores them
    notes: list[str]
    stored: StoredScores | None = None


class Scorer(Protocol):
    """Judges a saved model on any data. It pickles."""

    metric_names: tuple[str, ...]  # the keys of a trial's `test`

    def read(self, table: Table, options: Options) -> Corpus[Any]:
        """Returns a file's items, as a trial's `test` would have them."""

    def prepare(
        self,
        models: Sequence[Location],
        items: Sequence[Any],
        preparation: Preparation,
        trusted: Sequence[Location] = (),
    ) -> list[Allocation]:
        """Caches what these models share, inside a Ray session. Returns what scoring each one takes.

        Only the `trusted` ones may run code of their own.
        """

    def score(
        self,
        model: Path,
        items: Sequence[Any],
        settings: Mapping[str, Any],
        device: str,
        storage: Location,
        *,
        trust_code: bool,
    ) -> Scored:
        """Scores the model in this process. `settings` are those of the model's trial, and empty if that is unknown."""

    def answers(self, predictions: pa.Table) -> tuple[list[Any], list[Any]]:
        """Returns the predictions and the gold for a user's metric, each with a value for every item."""

    def example_answers(self) -> tuple[list[Any], list[Any]] | None:
        """Returns made-up answers, some right and some wrong, to try a user's metric on.

        None if the task can't make any up.
        """


class AnswerFormat(Protocol):
    """Shows test items to a system outside sentlab, and scores its answers."""

    column: str  # that holds the answer in a file
    advice: str  # a sentence on what a valid answer is
    as_wrong: str  # and one on how the others count

    def shown(self, item: Any) -> dict[str, Any]:
        """Returns the item as a model sees it, with nothing of the gold."""

    def understood(self, item: Any, given: object) -> Any:
        """Returns the answer in a file's cell as a JSON value, or None if it is invalid."""

    def settings(self, spec: Any) -> dict[str, Any]:
        """Returns those of the spec that decide the metrics, by section."""
        return {}

    def score(self, items: Sequence[Any], answers: Sequence[Any], settings: Mapping[str, Any]) -> Scored:
        """Returns what a trial has for `test`. An answer of None counts as wrong."""


@dataclass(frozen=True)
class Finding:
    check: str
    status: Literal["ok", "warning", "failed", "skipped"]
    detail: str
    figures: dict[str, Any] = field(default_factory=dict)
