"""The pretrained models that a model is built on, and the licences that their own cards state."""

import json
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, NamedTuple
from urllib.parse import quote

import yaml
from huggingface_hub import EvalResult, ModelCardData

from corpora.errors import first_line
from corpora.pretrained import Pretrained, folder_revisions
from jobs.provenance import release
from jobs.report.table import Cell, Measure, Table, figure_cell, markdown, markdown_text, over_seeds, visible_line
from jobs.store.experiment import Experiment
from jobs.store.records import TESTS, TrialRecord, finished, judged_alike
from jobs.store.trials import Trial, dotted, head_start, short_name
from jobs.task import Description, Task
from jobs.terminal import note

CARD = "README.md"
UNKNOWN = "unknown"  # the hub's own word for such a licence
_LICENCE_KEYS = ("license", "license_name", "license_link")


LIBRARY = "sentlab"
# The commonest of the hub's ids. Any licence may also be given as "other", with its name.
_LICENCES = re.compile(
    r"apache-2\.0|mit|bsd(-[23]-clause)?|mpl-2\.0|gpl(-[23]\.0)?|agpl-3\.0|lgpl(-2\.1|-3\.0)?|afl-3\.0|unlicense"
    r"|cc0-1\.0|cc-by(-sa|-nd|-nc|-nc-sa|-nc-nd)?-4\.0|cc-by(-sa|-nc|-nc-sa|-nc-nd)?-3\.0|openrail|other"
)

_NO_TRIAL = "Unknown, as the model was exported without the record of its trial."


@dataclass(frozen=True)
class Base:
    role: str
    name: str  # a hub id, or the last part of a folder's path
    revision: str
    on_the_hub: bool
    is_trained_further: bool  # so the model has weights of its own in place of this one's
    licence: dict[str, str]  # by the keys of a card's front matter; empty if it is unknown


def base_models(description: Description, trial: Trial | None) -> list[Base]:
    """A model's record names those that it loads. Only its trial knows one that it was trained from."""
    listed = trial.pretrained if trial and description.has_own_weights else {}
    models = {role: Pretrained(*own, folder=Path(own.name).is_absolute()) for role, own in listed.items()}
    models |= description.pretrained
    licences = {model: _stated_licence(model) for model in dict.fromkeys(models.values())}
    return [
        Base(
            role,
            short_name(model.name) if model.folder else model.name,
            model.revision,
            on_the_hub=not model.folder,
            is_trained_further=role not in description.pretrained,
            licence=licences[model],
        )
        for role, model in models.items()
    ]


def shared_licence(bases: Sequence[Base]) -> dict[str, str]:
    """Empty unless all state the same."""
    return bases[0].licence if bases and all(base.licence == bases[0].licence for base in bases) else {}


def front_matter(card: Path) -> dict[str, Any]:
    """Empty if the card has none that can be read."""
    from huggingface_hub import metadata_load

    try:
        return metadata_load(card) or {}
    except (ValueError, yaml.YAMLError):
        return {}


def _stated_licence(model: Pretrained) -> dict[str, str]:
    card = _card_in_folder(model) if model.folder else _card_on_the_hub(model)
    stated = front_matter(card) if card else {}
    licence = {}
    for key in _LICENCE_KEYS:
        match stated.get(key):
            case str(value) | [str(value)] if value:
                licence[key] = value
    if not licence.get("license_link", "").startswith("https://"):
        licence.pop("license_link", None)  # it leads to a file beside that card
    return {} if licence.get("license", UNKNOWN) == UNKNOWN else licence


def _card_in_folder(model: Pretrained) -> Path | None:
    """The folder may hold another model by now, whose card says nothing of this one."""
    folder = Path(model.name)
    try:
        is_the_models = (folder / CARD).is_file() and model.revision in folder_revisions(folder)
    except OSError as error:
        note(f"The licence of {folder} is given as unknown, as its files can't be read: {error}")
        return None
    return folder / CARD if is_the_models else None


def _card_on_the_hub(model: Pretrained) -> Path | None:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(model.name, CARD, revision=model.revision))
    except Exception as error:  # the hub's client and its HTTP library share no exception
        note(f"The licence of {model.name} is given as unknown, as the hub does not give its card: {first_line(error)}")
        return None


class Figure(NamedTuple):
    split: str
    metric: str
    of: Literal["mean-of-seeds", "this-model"]
    name: str  # says whose figure it is
    value: float


def data_table(task: Task, experiment: Experiment, record: TrialRecord) -> Table:
    """Of a source only the last part is given, as the rest is a path of the user's."""
    name = record.trial.dataset
    parts = {"": experiment.datasets[name]} | ({TESTS: experiment.tests[name]} if name in experiment.tests else {})
    pretrain = record.trial.settings.get("pretrain")
    rows = [("pretrain", figure_cell(pretrain["items"], 0), "")] if pretrain else []
    for prefix, data in parts.items():
        for split, size in data.sizes.items():
            sources = ", ".join(f"{short_name(own)} ({count})" for own, count in data.sources.get(split, {}).items())
            rows.append((prefix + split, figure_cell(size, 0), sources))
    header = ("Split", task.reporter().items.capitalize(), "Sources")
    return Table(f"Data set: {name}", header, tuple(rows), labels=1).without_empty_columns()


def figure_table(task: Task, experiment: Experiment, record: TrialRecord) -> Table:
    seeds, splits = _seeds(experiment, record), _splits(record)
    own_seeds = ", ".join(map(str, sorted(trial.own_seed for trial in record.trial.members or [record.trial])))
    rows: list[tuple[Cell, ...]] = []
    for split in splits:
        scored = [own for own in seeds if own.metrics_on(split)]
        rows.append(_row(task, split, f"{own_seeds} (this model)", [record]))
        if len(scored) == len(seeds) > 1:  # the seeds whose models were kept are no fair sample
            rows.append(_row(task, split, ", ".join(str(own.trial.seed) for own in scored), scored))
    notes = [f"This model is {_standing(record, seeds)}."]
    if len(rows) > len(splits):
        notes.append(
            "A row of several seeds gives their mean and standard deviation. For the method, cite that on test data."
        )
    header = ("Split", "Seeds", *(measure.heading for measure in _measures(task)))
    title = f"Trial {record.trial.id} of the experiment {experiment.name}"
    variant = f", variant {record.trial.variant}" if record.trial.variant else ""
    return Table(title + variant, header, tuple(rows), notes=tuple(notes))


def named_figures(task: Task, experiment: Experiment, record: TrialRecord) -> Iterator[Figure]:
    """For the front matter, where a figure stands alone. The mean over seeds comes first, as it is the one to cite."""
    seeds = _seeds(experiment, record)
    standing, start = _standing(record, seeds), head_start([record.trial])
    # Folds and a hold-out are parts of the training data, on which other fits were judged.
    splits_of_the_model = [*experiment.datasets[record.trial.dataset].sizes, *(TESTS + name for name in record.tests)]
    for split in _splits(record):
        for measure in _measures(task):
            if not (own := _values([record], split, measure)):
                continue
            if len(values := _values(seeds, split, measure)) == len(seeds) > 1:
                name = f"{measure.heading}{start}, mean of {len(values)} seeds"
                yield Figure(split, measure.metric, "mean-of-seeds", name, round(fmean(values), measure.digits))
            whose = "this model" if split in splits_of_the_model else "this model's method"
            name = f"{measure.heading}{start}, {whose}: {standing}"
            yield Figure(split, measure.metric, "this-model", name, round(own[0], measure.digits))


def _standing(record: TrialRecord, seeds: Sequence[TrialRecord]) -> str:
    """Which of its seeds the model is. A user may export any of them, and the best one's may be gone."""
    trial = record.trial
    if trial.members:
        return f"an ensemble of {len(trial.members)} seeds"
    if len(seeds) < 2:
        return f"seed {trial.seed}, the only one"
    scores = {own.trial.id: own.score for own in judged_alike(seeds)}
    if scores[trial.id] == max(scores.values()):
        return f"seed {trial.seed}, the best of {len(seeds)} seeds by validation"
    return f"seed {trial.seed}, one of {len(seeds)} seeds"


def _values(records: Sequence[TrialRecord], split: str, measure: Measure) -> list[float]:
    return [value for record in records if (value := record.metrics_on(split).get(measure.metric)) is not None]


def _row(task: Task, split: str, seeds: str, records: Sequence[TrialRecord]) -> tuple[Cell, ...]:
    cells = (over_seeds(_values(records, split, measure), measure.digits) for measure in _measures(task))
    return (split, seeds, *cells)


def _measures(task: Task) -> tuple[Measure, ...]:
    primary_metric = task.primary_metric
    return task.reporter().measures or (Measure(primary_metric.metric, primary_metric.heading, primary_metric.digits),)


def _splits(record: TrialRecord) -> list[str]:
    return [*record.scored_splits, *(TESTS + name for name in record.tests if record.metrics_on(TESTS + name))]


def _seeds(experiment: Experiment, record: TrialRecord) -> list[TrialRecord]:
    """The finished trials that differ from this one in their seed alone, and itself."""
    own = record.trial
    cell = (own.row, own.dataset, own.point)
    return finished(experiment.records(one for one in experiment.trials if (one.row, one.dataset, one.point) == cell))


Known = tuple[Experiment, TrialRecord] | None


class _Dumper(yaml.SafeDumper):
    """Quotes a name such as 1e3 or 08, which is text to PyYAML and a number to the hub's newer YAML."""


_Dumper.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?\.?\d"), list("-+.0123456789"))


def front_matter_text(task: Task, bases: Sequence[Base], known: Known) -> str:
    """`base_model` and `datasets` take only ids of the hub's, which a folder and a spec's data set don't have."""
    hub_ids = list(dict.fromkeys(base.name for base in bases if base.on_the_hub))
    results = list(_eval_results(task, *known)) if known else []
    data = ModelCardData(
        library_name=LIBRARY,
        tags=[LIBRARY, task.name],
        base_model=hub_ids or None,
        model_name=visible_line(known[0].name) if known and results else None,
        eval_results=results or None,
        **_hub_licence(shared_licence(bases), is_from_the_hub=bool(hub_ids)),
    )
    return f"---\n{yaml.dump(data.to_dict(), Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1000)}---"


def _eval_results(task: Task, experiment: Experiment, record: TrialRecord) -> Iterator[EvalResult]:
    for figure in named_figures(task, experiment, record):
        yield EvalResult(
            task_type=task.name,
            dataset_type=_as_id(record.trial.dataset),
            dataset_name=visible_line(record.trial.dataset),
            dataset_split=visible_line(figure.split),
            metric_type=figure.metric,
            metric_name=visible_line(figure.name),
            metric_config=figure.of,
            metric_value=figure.value,
        )


def _hub_licence(stated: Mapping[str, str], *, is_from_the_hub: bool) -> dict[str, Any]:
    """The hub has checked its own cards. One in a local folder may say anything."""
    if not stated:
        return {"license": UNKNOWN}
    licence = dict(stated)
    if not is_from_the_hub:
        name = _as_id(stated["license"])
        licence["license"] = name if _LICENCES.fullmatch(name) else "other"
        if licence["license"] != name:
            licence.setdefault("license_name", name)
    if "license_name" in licence:
        licence["license_name"] = _as_id(licence["license_name"])
    if "license_link" in licence:
        licence["license_link"] = quote(licence["license_link"], safe="%/:?#@!$&'()*+,;=")
    return licence


def _as_id(name: str) -> str:
    """Lower-case ASCII letters and digits, joined by single hyphens or full stops."""
    letters = "".join(one for one in unicodedata.normalize("NFKD", name.casefold()) if not unicodedata.combining(one))
    return "-".join(re.findall(r"[a-z0-9]+(?:\.[a-z0-9]+)*", letters)) or "unnamed"


def model_card(task: Task, description: Description, bases: Sequence[Base], known: Known) -> str:
    settings = {**description.settings, **(known[1].trial.settings if known else {})}
    sections = {
        "How to use it": _use(task, description),
        "Base model": _base_table(bases) if bases else _NO_TRIAL,
        "Data": markdown(data_table(task, *known)) if known else _NO_TRIAL,
        "Settings": _settings({key: value for key, value in settings.items() if key != "pretrained"}),
        "Figures": markdown(figure_table(task, *known)) if known else _NO_TRIAL,
        "Limits": _limits(task, description, known),
        "Licence": _licence(bases),
    }
    parts = [
        front_matter_text(task, bases, known),
        f"# {task.reporter().title}",
        f"{description.purpose} It was exported by sentlab {release() or 'of an unknown version'}.",
        *(f"## {heading}\n\n{text.strip()}" for heading, text in sections.items()),
    ]
    return "\n\n".join(parts) + "\n"


def _use(task: Task, description: Description) -> str:
    flag, keyword = (" --trust-code", ", trust_code=True") if description.runs_code else ("", "")
    commands = [*(command.__name__ for command in task.commands), "evaluate"]
    parts = [
        "With sentlab installed, `MODEL` is this folder, or its id `OWNER/NAME` on the hub.",
        _fenced("sh", [f"sentlab {command} MODEL FILE{flag}" for command in commands]),
        _fenced("python", ["import sentlab", "", f'model = sentlab.load("MODEL"{keyword})', description.example]),
    ]
    if description.runs_code:
        parts.append("This model runs code of its own. Read any files in `code/` first. A pickle can run any code.")
    return "\n\n".join(parts)


def _base_table(bases: Sequence[Base]) -> str:
    rows = tuple((base.role, base.name, base.revision, _weights(base), _licence_name(base)) for base in bases)
    notes = []
    if not all(base.on_the_hub for base in bases):
        notes.append("A model from a local folder is given by the folder's name, with a hash of its files in training.")
    if any(base.on_the_hub and not base.is_trained_further for base in bases):
        notes.append("Models from the hub are not copied here, so the first use needs the hub or its cache.")
    header = ("Role", "Model", "Revision", "Weights", "Licence")
    return markdown(Table("Pretrained models", header, rows, notes=tuple(notes)))


def _weights(base: Base) -> str:
    if base.is_trained_further:
        return "in this folder, as training left them"
    return "on the hub, pinned to this revision" if base.on_the_hub else "copied into this folder"


def _settings(settings: Mapping[str, Any]) -> str:
    """JSON keeps each value on its line, where it can't end the block."""
    lines = [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in dotted(settings).items()]
    return _fenced("text", [visible_line(line) for line in lines])


def _limits(task: Task, description: Description, known: Known) -> str:
    limits = ["Its figures hold for text like its data. Measure it on yours with `sentlab evaluate`."]
    limits += description.limits
    if known:
        limits += map(markdown_text, task.reporter().trial_remarks(*known))
    return "\n".join(f"- {limit}" for limit in limits)


def _licence(bases: Sequence[Base]) -> str:
    if shared_licence(bases):
        source = "base model's card states" if len(bases) == 1 else "base models' cards state"
        found = f"The {source} the licence {markdown_text(_licence_name(bases[0]))}."
    elif bases and all(base.licence for base in bases):
        found = "The licence of the whole is unknown, as the base models' cards state different ones, listed above."
    else:
        found = "The licence is unknown, as none was found for a base model."
    return f"{found} The training data may have terms of its own, which sentlab does not know."


def _licence_name(base: Base) -> str:
    return base.licence.get("license_name") or base.licence.get("license", UNKNOWN)


def _fenced(language: str, lines: Sequence[str]) -> str:
    return "\n".join([f"```{language}", *lines, "```"])
