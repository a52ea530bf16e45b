"""A model's card: how to use it, what it is built on and under which licence, its data, its metrics and its limits."""

import json
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any
from urllib.parse import quote

import yaml
from huggingface_hub import EvalResult, ModelCardData, hf_hub_download, metadata_load

from corpora.errors import first_line
from corpora.pretrained import Pretrained, has_revision
from corpora.saved_model import CARD, Manifest
from jobs.models.lookup import Origin
from jobs.provenance import release
from jobs.report.table import Cell, Table, markdown, markdown_text, number_cell, over_seeds, visible_line
from jobs.results.reporter import Measure, reporter_of
from jobs.store.experiment import Experiment
from jobs.store.records import TESTS, TrialRecord, finished, judged_alike
from jobs.store.trials import dotted, head_start, short_name
from jobs.task import Task
from jobs.terminal import note

_LIBRARY = "sentlab"
_UNKNOWN = "unknown"  # the hub's own word for such a licence
_NO_TRIAL = "Unknown, as the model was exported without the record of its trial."
_LICENCE_KEYS = ("license", "license_name", "license_link")
# The commonest of the hub's ids. Any licence may also be given as "other", with its name.
_LICENCES = re.compile(
    r"apache-2\.0|mit|bsd(-[23]-clause)?|mpl-2\.0|gpl(-[23]\.0)?|agpl-3\.0|lgpl(-2\.1|-3\.0)?|afl-3\.0|unlicense"
    r"|cc0-1\.0|cc-by(-sa|-nd|-nc|-nc-sa|-nc-nd)?-4\.0|cc-by(-sa|-nc|-nc-sa|-nc-nd)?-3\.0|openrail|other"
)


@dataclass(frozen=True)
class _BaseModel:
    role: str
    pretrained: Pretrained
    is_trained_further: bool  # so the model has weights of its own in place of this one's
    licence: dict[str, str]  # by the keys of a card's front matter; empty if it is unknown

    @property
    def licence_name(self) -> str:
        return self.licence.get("license_name") or self.licence.get("license", _UNKNOWN)


def model_card(task: Task, manifest: Manifest, origin: Origin | None) -> str:
    """Returns the card as Markdown, under the hub's front matter."""
    description = task.describe(manifest.folder)
    bases = _base_models(manifest, origin if description.has_own_weights else None)
    settings = {**description.settings, **(origin.record.trial.settings if origin else {})}
    limits = ["Its figures hold for text like its data. Measure it on yours with `sentlab evaluate`."]
    limits += description.limits
    if origin:
        limits += map(markdown_text, reporter_of(task).trial_remarks(*origin))
    sections = {
        "How to use it": _use(task, description.example, runs_code=bool(manifest.code)),
        "Base model": _base_table(bases) if bases else "It names none." if origin else _NO_TRIAL,
        "Data": markdown(_data_table(task, *origin)) if origin else _NO_TRIAL,
        "Settings": _settings({key: value for key, value in settings.items() if key != "pretrained"}),
        "Figures": markdown(metrics_table(task, *origin)) if origin else _NO_TRIAL,
        "Limits": "\n".join(f"- {limit}" for limit in limits),
        "Licence": _licence(bases),
    }
    parts = [
        _front_matter(task, bases, origin),
        f"# {reporter_of(task).title}",
        f"{description.purpose} It was exported by sentlab {release() or 'of an unknown version'}.",
        *(f"## {heading}\n\n{text.strip()}" for heading, text in sections.items()),
    ]
    return "\n\n".join(parts) + "\n"


def is_our_card(file: Path) -> bool:
    return file.is_file() and _read_front_matter(file).get("library_name") == _LIBRARY


def _use(task: Task, example: str, *, runs_code: bool) -> str:
    flag, keyword = (" --trust-code", ", trust_code=True") if runs_code else ("", "")
    commands = [*(command.__name__ for command in task.commands), "evaluate"]
    parts = [
        "With sentlab installed, `MODEL` is this folder, or its id `OWNER/NAME` on the hub.",
        _fenced("sh", [f"sentlab {command} MODEL FILE{flag}" for command in commands]),
        _fenced("python", ["import sentlab", "", f'model = sentlab.load("MODEL"{keyword})', example]),
    ]
    if runs_code:
        parts.append("This model runs code of its own. Read any files in `code/` first. A pickle can run any code.")
    return "\n\n".join(parts)


def _settings(settings: Mapping[str, Any]) -> str:
    # JSON keeps each value on its line, where it can't end the block.
    lines = [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in dotted(settings).items()]
    return _fenced("text", [visible_line(line) for line in lines])


def _fenced(language: str, lines: Sequence[str]) -> str:
    return "\n".join([f"```{language}", *lines, "```"])


def _base_models(manifest: Manifest, origin: Origin | None) -> list[_BaseModel]:
    """Returns those that the model loads, and those that it was trained from, which only its trial knows."""
    listed = origin.record.trial.pretrained if origin else {}
    models = {role: Pretrained(*own, folder=Path(own.name).is_absolute()) for role, own in listed.items()}
    models |= {role: manifest.located(role) for role in manifest.pretrained}
    licences = {model: _stated_licence(model) for model in dict.fromkeys(models.values())}
    return [_BaseModel(role, model, role not in manifest.pretrained, licences[model]) for role, model in models.items()]


def _base_table(bases: Sequence[_BaseModel]) -> str:
    rows = []
    for base in bases:
        model = base.pretrained
        weights = "copied into this folder" if model.folder else "on the hub, pinned to this revision"
        if base.is_trained_further:
            weights = "in this folder, as training left them"
        name = short_name(model.name) if model.folder else model.name
        rows.append((base.role, name, model.revision, weights, base.licence_name))
    notes = []
    if any(base.pretrained.folder for base in bases):
        notes.append("A model from a local folder is given by the folder's name, with a hash of its files in training.")
    if any(not base.pretrained.folder and not base.is_trained_further for base in bases):
        notes.append("Models from the hub are not copied here, so the first use needs the hub or its cache.")
    header = ("Role", "Model", "Revision", "Weights", "Licence")
    return markdown(Table("Pretrained models", header, tuple(rows), notes=tuple(notes)))


def _licence(bases: Sequence[_BaseModel]) -> str:
    if _shared_licence(bases):
        source = "base model's card states" if len(bases) == 1 else "base models' cards state"
        found = f"The {source} the licence {markdown_text(bases[0].licence_name)}."
    elif bases and all(base.licence for base in bases):
        found = "The licence of the whole is unknown, as the base models' cards state different ones, listed above."
    else:
        found = "The licence is unknown, as none was found for a base model."
    return f"{found} The training data may have terms of its own, which sentlab does not know."


def _shared_licence(bases: Sequence[_BaseModel]) -> dict[str, str]:
    """Returns the licence that all state, or an empty one."""
    return bases[0].licence if bases and all(base.licence == bases[0].licence for base in bases) else {}


def _stated_licence(model: Pretrained) -> dict[str, str]:
    card = _card_of(model)
    stated = _read_front_matter(card) if card else {}
    licence = {}
    for key in _LICENCE_KEYS:
        match stated.get(key):
            case str(value) | [str(value)] if value:
                licence[key] = value
    if not licence.get("license_link", "").startswith("https://"):
        licence.pop("license_link", None)  # it leads to a file beside that card
    return {} if licence.get("license", _UNKNOWN) == _UNKNOWN else licence


def _card_of(model: Pretrained) -> Path | None:
    try:
        if not model.folder:
            return Path(hf_hub_download(model.name, CARD, revision=model.revision))
        card = Path(model.name, CARD)  # the folder may hold another model by now, whose card says nothing of this one
        return card if card.is_file() and has_revision(card.parent, model.revision) else None
    except Exception as error:  # the hub's client and its HTTP library share no exception
        cause = "its files can't be read" if model.folder else "the hub does not give its card"
        note(f"The licence of {model.name} is given as unknown, as {cause}: {first_line(error)}")
        return None


def _read_front_matter(card: Path) -> dict[str, Any]:
    try:
        return metadata_load(card) or {}
    except (ValueError, yaml.YAMLError):
        return {}


def _data_table(task: Task, experiment: Experiment, record: TrialRecord) -> Table:
    """Returns the sizes of the splits. Of a source only the last part is given, as the rest is a path of the user's."""
    name = record.trial.dataset
    parts = {"": experiment.datasets[name]} | ({TESTS: experiment.tests[name]} if name in experiment.tests else {})
    pretrain = record.trial.settings.get("pretrain")
    rows = [("pretrain", number_cell(pretrain["items"], 0), "")] if pretrain else []
    for prefix, data in parts.items():
        for split, size in data.sizes.items():
            sources = ", ".join(f"{short_name(own)} ({count})" for own, count in data.sources.get(split, {}).items())
            rows.append((prefix + split, number_cell(size, 0), sources))
    header = ("Split", reporter_of(task).items.capitalize(), "Sources")
    return Table(f"Data set: {name}", header, tuple(rows), labels=1).without_empty_columns()


def metrics_table(task: Task, experiment: Experiment, record: TrialRecord) -> Table:
    """Returns the model's metrics on each split, and their mean over the seeds of its method."""
    seeds, splits, measures = _seeds(experiment, record), _splits(record), reporter_of(task).measures(())

    def row(split: str, label: str, records: Sequence[TrialRecord]) -> tuple[Cell, ...]:
        return (split, label, *(over_seeds(_values(records, split, measure), measure.digits) for measure in measures))

    own_seeds = ", ".join(map(str, sorted(trial.own_seed for trial in record.trial.members or [record.trial])))
    rows = []
    for split in splits:
        rows.append(row(split, f"{own_seeds} (this model)", [record]))
        # The seeds whose models were kept, and so scored on an extra test set, are no fair sample.
        if len(seeds) > 1 and all(own.metrics_on(split) for own in seeds):
            rows.append(row(split, ", ".join(str(own.trial.seed) for own in seeds), seeds))
    notes = [f"This model is {_standing(record, seeds)}."]
    if len(rows) > len(splits):
        notes.append(
            "A row of several seeds gives their mean and standard deviation. For the method, cite that on test data."
        )
    header = ("Split", "Seeds", *(measure.heading for measure in measures))
    title = f"Trial {record.trial.id} of the experiment {experiment.name}"
    variant = f", variant {record.trial.variant}" if record.trial.variant else ""
    return Table(title + variant, header, tuple(rows), notes=tuple(notes))


def eval_results(task: Task, experiment: Experiment, record: TrialRecord) -> Iterator[EvalResult]:
    """Yields the front matter's metrics, each named in full. The mean over seeds is the one to cite, so it is first."""
    seeds, dataset = _seeds(experiment, record), record.trial.dataset
    standing, start = _standing(record, seeds), head_start([record.trial])
    # Folds and a hold-out are parts of the training data, on which other fits were judged.
    splits_of_the_model = [*experiment.datasets[dataset].sizes, *(TESTS + name for name in record.tests)]

    def result(split: str, measure: Measure, config: str, whose: str, value: float) -> EvalResult:
        return EvalResult(
            task_type=task.name,
            dataset_type=_as_id(dataset),
            dataset_name=visible_line(dataset),
            dataset_split=visible_line(split),
            metric_type=measure.metric,
            metric_name=visible_line(f"{measure.heading}{start}, {whose}"),
            metric_config=config,
            metric_value=round(value, measure.digits),
        )

    for split in _splits(record):
        for measure in reporter_of(task).measures(()):
            if not (own := _values([record], split, measure)):
                continue
            if len(values := _values(seeds, split, measure)) == len(seeds) > 1:
                yield result(split, measure, "mean-of-seeds", f"mean of {len(values)} seeds", fmean(values))
            whose = "this model" if split in splits_of_the_model else "this model's method"
            yield result(split, measure, "this-model", f"{whose}: {standing}", own[0])


def _standing(record: TrialRecord, seeds: Sequence[TrialRecord]) -> str:
    """Returns which of its seeds the model is. A user may export any of them, and the best one's may be gone."""
    trial = record.trial
    if trial.members:
        return f"an ensemble of {len(trial.members)} seeds"
    if len(seeds) < 2:
        return f"seed {trial.seed}, the only one"
    scores = {own.trial.id: own.score for own in judged_alike(seeds)}
    if scores[trial.id] == max(scores.values()):
        return f"seed {trial.seed}, the best of {len(seeds)} seeds by validation"
    return f"seed {trial.seed}, one of {len(seeds)} seeds"


def _seeds(experiment: Experiment, record: TrialRecord) -> list[TrialRecord]:
    """Returns the finished trials that differ from this one in their seed alone, and itself."""
    own = record.trial
    cell = (own.row, own.dataset, own.point)
    return finished(experiment.records(one for one in experiment.trials if (one.row, one.dataset, one.point) == cell))


def _values(records: Sequence[TrialRecord], split: str, measure: Measure) -> list[float]:
    return [value for record in records if (value := record.metrics_on(split).get(measure.metric)) is not None]


def _splits(record: TrialRecord) -> list[str]:
    return [*record.scored_splits, *(TESTS + name for name in record.tests if record.metrics_on(TESTS + name))]


class _Dumper(yaml.SafeDumper):
    """Quotes a name such as 1e3 or 08, which is text to PyYAML and a number to the hub's newer YAML."""


_Dumper.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?\.?\d"), list("-+.0123456789"))


def _front_matter(task: Task, bases: Sequence[_BaseModel], origin: Origin | None) -> str:
    # `base_model` and `datasets` take only ids of the hub's, which a folder and a spec's data set don't have.
    hub_ids = list(dict.fromkeys(base.pretrained.name for base in bases if not base.pretrained.folder))
    results = list(eval_results(task, *origin)) if origin else []
    data = ModelCardData(
        library_name=_LIBRARY,
        tags=[_LIBRARY, task.name],
        base_model=hub_ids or None,
        model_name=visible_line(origin.experiment.name) if origin and results else None,
        eval_results=results or None,
        **_hub_licence(_shared_licence(bases), is_from_the_hub=bool(hub_ids)),
    )
    return f"---\n{yaml.dump(data.to_dict(), Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1000)}---"


def _hub_licence(stated: Mapping[str, str], *, is_from_the_hub: bool) -> dict[str, Any]:
    """Returns the licence as the hub takes it. The hub has checked its own cards, and a folder's may say anything."""
    if not stated:
        return {"license": _UNKNOWN}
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
    """Returns the name as lower-case ASCII letters and digits, joined by single hyphens or full stops."""
    letters = "".join(one for one in unicodedata.normalize("NFKD", name.casefold()) if not unicodedata.combining(one))
    return "-".join(re.findall(r"[a-z0-9]+(?:\.[a-z0-9]+)*", letters)) or "unnamed"
