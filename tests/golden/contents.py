"""What a user sees of a finished experiment, as lines of text. It reads only files, the public API and MLflow."""

import hashlib
import json
from html.parser import HTMLParser
from itertools import groupby

import yaml

import sentlab
from tests.golden.masks import Masks

SPLITS = ("dev", "test", "cv", "cv_grouped", "holdout")
WIDTH = 200  # a longer object takes a line for each key
ROWS = 3  # of predictions. A hash stands for the rest


def contents(lab, name, status):
    """The text of each golden file, by its name."""
    masks, folder = Masks(lab), lab.storage / "experiments" / name
    parts = {
        "results.txt": flat(masks.value(lab.results(name))),
        "status.txt": flat(masks.value(json.loads(status))),
        "files.txt": files(lab.storage, masks),
        "tables.txt": tables(folder, masks),
        "report.txt": report(folder, masks),
        "frames.txt": frames(sentlab.results(name, lab.storage), lab.results(name), masks),
        "mlflow.txt": mlflow(lab.mlflow(), masks),
    }
    if (folder / "final.yaml").exists():
        text = (folder / "final.yaml").read_text()  # where its lines break depends on the length of its paths
        comments = [line for line in text.splitlines() if line.startswith("#")]
        parts["final.txt"] = [*comments, *flat(masks.value(yaml.safe_load(text)))]
    return {file: "".join(masks.text(line).rstrip() + "\n" for line in lines) for file, lines in parts.items()}


def flat(value, path=""):
    """Lines of `path = JSON`, with sorted keys."""
    text = json.dumps(value, ensure_ascii=False, sort_keys=True)
    if isinstance(value, dict) and (len(text) > WIDTH or not path):
        for key in sorted(value):
            yield from flat(value[key], f"{path}.{key}" if path else key)
    elif isinstance(value, list) and len(text) > WIDTH and not isinstance(value[0], int | float):
        for index, item in enumerate(value):
            yield from flat(item, f"{path}[{index}]")
    else:
        yield f"{path} = {text}"


def digest(text):
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def files(storage, masks):
    paths = [masks.text(f"./{file.relative_to(storage)}") for file in storage.rglob("*") if file.is_file()]
    cached = {path for path in paths if path.startswith("./features/")}  # of these, not even the number is fixed
    paths = [*cached, *(path for path in paths if path not in cached)]
    for folder, own in groupby(sorted(path.rsplit("/", 1) for path in paths), key=lambda parts: parts[0]):
        yield f"{folder}/"
        yield from (f"  {name}" for _, name in own)


def tables(folder, masks):
    for file in sorted((folder / "tables").iterdir()):
        yield f"## {file.name}"
        if file.suffix == ".csv":
            yield from masks.csv(file.read_text())


class VisibleText(HTMLParser):
    """Its `blocks` are paragraphs, as strings, and tables, as lists of rows."""

    HIDDEN = ("style", "script", "svg")
    INLINE = ("a", "abbr", "b", "code", "em", "i", "small", "span", "strong", "sub", "sup")

    def __init__(self):
        super().__init__()
        self.blocks, self._text, self._hidden, self._table = [], "", 0, None

    def handle_starttag(self, tag, attributes):
        self._hidden += tag in self.HIDDEN
        self._end_text(tag, ends=False)
        if tag == "tr":
            if self._table is None:
                self.blocks.append(table := [])
                self._table = table
            self._table.append([])

    def handle_endtag(self, tag):
        self._hidden -= tag in self.HIDDEN
        self._end_text(tag, ends=True)
        if tag == "table":
            self._table = None

    def handle_data(self, data):
        if not self._hidden:
            self._text += data

    def _end_text(self, tag, ends):
        is_cell = ends and tag in ("td", "th")
        if tag in self.INLINE or (self._table is not None and not is_cell):
            self._text += " " * (tag not in self.INLINE)
            return
        text, self._text = " ".join(self._text.split()), ""
        if is_cell:
            self._table[-1].append(text)
        elif text:
            self.blocks.append(text)


def report(folder, masks):
    page = VisibleText()
    page.feed((folder / "report.html").read_text())
    for block in page.blocks:
        yield from [block] if isinstance(block, str) else (" | ".join(row) for row in masks.table(block))


def frames(results, listed, masks):
    yield f"name = {results.name}"
    yield f"report = {results.report}"
    for name, frame in (("trials", results.trials), ("best", results.best)):
        yield f"## {name}"
        for column in frame:
            values = masks.value(frame[column].tolist(), column)
            yield f"{column} ({frame[column].dtype}) = {json.dumps(values, ensure_ascii=False, default=str)}"
    for trial in listed["trials"]:
        further = [f"tests.{name}" for name in trial.get("tests") or {}]
        for split in [split for split in SPLITS if trial.get(split) and trial["status"] == "finished"] + further:
            frame = results.predictions(trial["id"], split)
            rows = frame.to_json(orient="values", double_precision=15)
            yield f"## predictions of {trial['id']} on {split}: {len(frame)} rows, {digest(rows)}"
            yield ", ".join(f"{column} ({frame[column].dtype})" for column in frame)
            yield from (json.dumps(row, ensure_ascii=False) for row in json.loads(rows)[:ROWS])


def artifacts(list_folder, folder=None):
    for item in list_folder(folder):
        yield from artifacts(list_folder, item.path) if item.is_dir else [item.path]


def mlflow(client, masks):
    for experiment in sorted(client.search_experiments(), key=lambda experiment: experiment.name):
        runs = sorted(client.search_runs([experiment.experiment_id]), key=lambda run: run.info.run_name)
        models = sorted(client.search_logged_models([experiment.experiment_id]), key=lambda model: model.name)
        tags = {key: view(text) if "sharedViewState" in key else text for key, text in experiment.tags.items()}
        lines = [f"# experiment {experiment.name}", *flat(masks.value(tags), "tags")]
        lines += [line for run in runs for line in described_run(client, run, masks)]
        lines += [line for model in models for line in described_model(client, model, masks)]
        text = "\n".join(lines)
        for run in runs:  # so that the links between runs are compared too
            text = text.replace(run.info.run_id, f"<{run.info.run_name}>")
        for model in models:
            text = text.replace(model.model_id, f"<{model.name}>")
        yield from text.splitlines()


def view(text):
    """A saved view of MLflow's UI is JSON within JSON."""
    saved = json.loads(text)
    return saved | {"state": json.loads(saved["state"])}


def described_run(client, run, masks):
    yield f"## run {run.info.run_name}: {run.info.status}"
    yield from flat(masks.value(run.data.params), "params")
    yield from flat(masks.value(run.data.tags), "tags")
    histories = {}
    for key in sorted(run.data.metrics):
        history = sorted(client.get_metric_history(run.info.run_id, key), key=lambda at: (at.step, at.timestamp))
        histories[key] = [[point.step, point.value] for point in history]
    for key, history in masks.metrics(histories, is_row="sentlab.row" in run.data.tags):
        yield f"metrics.{key} = {json.dumps(history)}"
    yield from (f"artifact {name}" for name in artifacts(lambda folder: client.list_artifacts(run.info.run_id, folder)))


def described_model(client, model, masks):
    yield f"## model {model.name}: {model.status}, from {model.source_run_id}"
    yield from flat(masks.value({"params": model.params, "tags": model.tags}))
    yield from flat(masks.value({metric.key: metric.value for metric in model.metrics or ()}), "metrics")
    found = artifacts(lambda folder: client.list_logged_model_artifacts(model.model_id, folder))
    yield from (f"artifact {name}" for name in found)
