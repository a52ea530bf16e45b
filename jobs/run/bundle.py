"""`sentlab bundle`: writes what reruns an experiment elsewhere, with nothing of this machine in it."""

import glob
import os
import re
import shutil
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from corpora.errors import InputError
from corpora.files import file_hash, replacing, visible_files
from corpora.pretrained import at_revisions, model_files
from corpora.user_code import is_code
from jobs.plan.plan import Plan
from jobs.registry import load_spec
from jobs.report.page import report_files
from jobs.results.best import untested
from jobs.results.plans import open_experiment
from jobs.results.results import judged_splits
from jobs.secret_scan import secrets_in
from jobs.spec.loading import OF_THE_WHOLE_SPEC, as_yaml
from jobs.spec.paths import find_files, find_user_code, search_places
from jobs.spec.search import point_label
from jobs.store.experiment import RESULTS, Experiment
from jobs.store.location import Location
from jobs.store.records import TrialRecord, finished
from jobs.store.trials import dotted

FORMAT = 1
MANIFEST, SPEC = "bundle.json", "spec.yaml"

_SPLITS = ("pretrain", "file", "train", "dev", "test")
_OF_THIS_MACHINE = ("storage", "folder")
_BUDGET = ("price", "max_cost", "max_hours")
_BESIDE_VARIANTS = (*OF_THE_WHOLE_SPEC, "recipe", "models", "datasets", "seeds", "limit", "metrics", "code_files")
_NO_CODE = ("name", "datasets", "answers", "reference")  # a name such as llama3:instruct only looks like code
_INPUTS = ("own_code", "features", "estimator", "answers", "data", "pretrain")  # among a trial's settings
_WITH_PATHS = re.compile(r"provenance-(models|settings)\.")  # tables; the spec and the manifest say the same
_WITH_TEXTS = re.compile(r"(worst-cases|worst-documents|mistakes)\.")
_MODEL_SETTINGS = ("config.json", "training_args.bin")  # the second has the output folder of transformers' Trainer
_A_HOME = r"(?<![\w./-])/(home|Users)/\w"

_README = f"""# An experiment of sentlab

`{SPEC}` has every setting, `{RESULTS}` each trial's metrics, and `tables/` the report's tables. `{MANIFEST}` has the
versions, the models' revisions and the data's hashes.

To run it again and compare the metrics: `sentlab verify FOLDER`. Files under `not_included` in `{MANIFEST}` go at those
paths, in this folder or under `SENTLAB_DATA`.
"""


def write_bundle(storage: Location, name: str, folder: Path, *, with_data: bool, note: Callable[[str], None]) -> None:
    """Writes all of the bundle or nothing. With the data go the answers, and any model that is a local folder."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} exists and is not an empty folder. Name a new one.")
    experiment = open_experiment(storage, name)
    records = experiment.records()
    if untested(records) or any(record.status not in ("finished", "pruned") for record in records):
        raise InputError(f"{name} has unfinished or failed trials. Finish it with `sentlab run`, and then bundle it.")
    spec_folder = Path(experiment.located.get("folder") or experiment.spec.get("folder") or ".").expanduser().resolve()
    spec, models = _resolved_spec(experiment), _models(experiment)
    _check_unchanged(experiment, spec, spec_folder, models)

    local = _LocalFiles(spec_folder, models)
    portable = local.renamed(spec)
    contents = {SPEC: as_yaml(portable).encode(), "README.md": _README.encode()}
    code = _code_files(spec, spec_folder, note)
    private = _local_paths([str(storage), str(spec_folder), str(Path.home()), *local.outside])
    tables = _tables(report_files([(experiment, records)]), private, note, with_data=with_data)
    if taken := {*contents, MANIFEST, RESULTS, *tables} & {*code, *local.files}:
        raise InputError(f"The experiment reads a file called {min(taken)}, which a bundle has too. Rename yours.")

    folder.parent.mkdir(parents=True, exist_ok=True)
    with replacing(folder) as draft:
        for file, content in (contents | code | tables).items():
            (draft / file).parent.mkdir(parents=True, exist_ok=True)
            (draft / file).write_bytes(content)
        for file, source in local.files.items() if with_data else ():
            (draft / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, draft / file)
        place = Location(str(draft))
        (place / RESULTS).write_json({"trials": trial_metrics(records, local.names)}, FORMAT)
        manifest = {
            "name": name,
            "models": {name: revision for name, revision in models.items() if not Path(name).is_absolute()},
            "inputs": inputs_of(experiment),
            "environments": _environments(records),
            "sha256": {file: file_hash(draft / file).hex() for file in visible_files(draft)},
            "not_included": {} if with_data else {file: file_hash(own).hex() for file, own in local.files.items()},
        }
        (place / MANIFEST).write_json(manifest, FORMAT)
        configs = [file for file in local.files if with_data and file.endswith(_MODEL_SETTINGS)]
        _refuse_leaks(draft, [*contents, *code, *configs], [MANIFEST, RESULTS], private)


def _resolved_spec(experiment: Experiment) -> dict[str, Any]:
    """Each variant holds all of its settings, as it would otherwise inherit those of another recipe or method.

    A sweep's rows are among the variants already.
    """
    spec = {key: value for key, value in experiment.spec.items() if key not in (*_OF_THIS_MACHINE, "sweep")}
    spec["resources"] = {key: value for key, value in spec["resources"].items() if key not in _BUDGET}
    if not experiment.variants:
        return spec
    variants = {
        name: {key: value for key, value in own.items() if key not in OF_THE_WHOLE_SPEC}
        for name, own in experiment.variants.items()
    }
    for own in variants.values():
        if own.get("code_files") == spec.get("code_files"):  # a plug-in's variant may not even repeat them
            own.pop("code_files", None)
    return {key: value for key, value in spec.items() if key in _BESIDE_VARIANTS} | {"variants": variants}


def _models(experiment: Experiment) -> dict[str, str]:
    """Returns each model's revision. Of two revisions, it is the one that the spec does not give as NAME@COMMIT."""
    models = [model for trial in experiment.trials for model in trial.pretrained.values()]
    settings = str([experiment.spec, experiment.variants])
    return dict(sorted(models, key=lambda model: f"{model.name}@{model.revision}" not in settings))


def _tables(
    report: Mapping[str, bytes], private: re.Pattern[str], note: Callable[[str], None], *, with_data: bool
) -> dict[str, bytes]:
    """A table with a local path goes in all of its formats, as LaTeX's escapes may hide the path from the pattern."""
    tables = {
        file: content
        for file, content in report.items()
        if file.startswith("tables/") and not _WITH_PATHS.search(file) and (with_data or not _WITH_TEXTS.search(file))
    }
    leaking = {Path(file).stem for file, content in tables.items() if private.search(content.decode())}
    for name in sorted(leaking):
        note(f"The table {name} is left out, as it shows a local path. With relative paths in the spec, it would stay.")
    return {file: content for file, content in tables.items() if Path(file).stem not in leaking}


def _check_unchanged(experiment: Experiment, spec: dict[str, Any], folder: Path, models: Mapping[str, str]) -> None:
    """The files are taken from where the run found them, so they must still be those that gave the results."""
    with TemporaryDirectory(prefix="sentlab-") as scratch, at_revisions(models):
        file = Path(scratch, SPEC)
        file.write_text(as_yaml(spec | {"storage": scratch, "folder": str(folder)}), encoding="utf-8")
        now = Plan.for_any_machine(load_spec(file), folder).experiment()
    if changed := changed_inputs(inputs_of(experiment), now):
        raise InputError(f"These have changed since {experiment.name} ran: {', '.join(changed)}. Run it again first.")


def inputs_of(experiment: Experiment) -> dict[str, list[str]]:
    """Returns the hashes of all that it reads, by what a message calls each: data, code, answers and models."""
    found: dict[str, set[str]] = {"the code of evaluate.metrics": {experiment.metrics_digest}}
    for dataset, data in experiment.datasets.items():
        for split, fingerprint in data.fingerprints.items():
            found[f"the {split} data of {dataset}"] = {fingerprint}
        for test, fingerprint in experiment.test_sets(dataset).items():
            found[f"the test set {test} of {dataset}"] = {fingerprint}
    for trial in experiment.trials:
        read = dotted({key: value for key, value in trial.settings.items() if key in _INPUTS})
        read |= {f"the {role}": model.revision for role, model in trial.pretrained.items()}
        for key, value in read.items():
            found.setdefault(key, set()).add(str(value))
    return {key: sorted(values) for key, values in found.items()}


def changed_inputs(expected: Mapping[str, Sequence[str]], planned: Experiment) -> list[str]:
    """Returns the inputs that are new. A search's first round may lack some of the `expected` ones."""
    return [key for key, values in inputs_of(planned).items() if not set(values) <= set(expected.get(key, ()))]


def trial_metrics(records: Sequence[TrialRecord], names: Mapping[str, str]) -> list[dict[str, Any]]:
    """Returns each finished trial's metrics by split, without its times and paths. `names` replace its model's."""
    return [
        {
            "model": record.trial.model.replace(base := record.trial.base_model, names.get(base, base), 1),
            "variant": record.trial.variant,
            "dataset": record.trial.dataset,
            "point": point_label({key: names.get(str(own), own) for key, own in record.trial.point.items()}),
            "seed": record.trial.seed,
            "metrics": {split: dict(record.metrics_on(split)) for split in judged_splits(record)},
        }
        for record in finished(records)
    ]


def _environments(records: Sequence[TrialRecord]) -> list[dict[str, Any]]:
    public = ("sentlab", "commit", "source", "python", "libraries", "device", "hardware", "threads")
    distinct = []
    for record in finished(records):
        ran = {key: value for key, value in asdict(record.environment).items() if key in public}
        if not record.trial.is_answers and ran not in distinct:
            distinct.append(ran)
    return distinct


def code_names(spec: Any) -> Iterator[str]:
    """Yields each module:name in a spec, which need not be valid."""
    for key, value in spec.items() if isinstance(spec, dict) else ():
        if key == "variants" and isinstance(value, dict):
            for variant in value.values():
                yield from code_names(variant)
        elif key == "code_files" and isinstance(value, dict):
            yield from _code_in(list(value))
        elif key not in _NO_CODE:
            yield from _code_in(value)


def _code_in(value: Any) -> Iterator[str]:
    if isinstance(value, str) and is_code(value):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _code_in(inner)


def _code_files(spec: dict[str, Any], folder: Path, note: Callable[[str], None]) -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    for part in spec["variants"].values() if spec.get("variants") else [spec]:
        for name in dict.fromkeys(code_names(part | {"task": spec["task"]})):
            code = find_user_code(name, folder, (spec | part).get("code_files", {}))
            files |= {module.file: module.content for module in code.modules}
            files |= {data.file: data.content for data in code.data}
            if code.libraries or not code.modules:
                note(f"{name} needs a package that is not in the bundle. Tell the reader how to install it.")
    return files


@dataclass
class _LocalFiles:
    """Gives the spec's data and model folders their paths in the bundle. A plain relative path stays as it is."""

    spec_folder: Path
    models: Collection[str]  # as the trials name them, a folder by its absolute path
    names: dict[str, str] = field(default_factory=dict)  # the bundle's, by the spec's
    files: dict[str, Path] = field(default_factory=dict)  # by their paths in the bundle

    @property
    def outside(self) -> list[str]:
        """Returns the spec's paths that the bundle has under other names."""
        return [path for path, name in self.names.items() if path != name]

    def renamed(self, spec: dict[str, Any]) -> dict[str, Any]:
        for part in (spec, *(spec.get("variants") or {}).values()):
            for dataset in part["datasets"].values():
                lists = [*(dataset.get(split) or () for split in _SPLITS), *dataset.get("tests", {}).values()]
                for pattern in (pattern for patterns in lists for pattern in patterns):
                    self._add_data(pattern)
        for by_dataset in spec.get("answers", {}).values():
            for pattern in by_dataset.values():
                self._add_data(pattern)
        return dict(self._replaced(spec))

    def _add_data(self, pattern: str) -> None:
        found = [Path(os.path.normpath(own)) for own in find_files(pattern, self.spec_folder) if isinstance(own, Path)]
        if pattern in self.names or not found:  # an hf:// address serves anywhere
            return
        if _leads_outside(pattern):
            root, start = Path(os.path.commonpath([own.parent for own in found])), f"data-{len(self.names) + 1}"
            self.names[pattern] = f"{start}/{found[0].name if len(found) == 1 else '**/*'}"
        else:
            fixed = Path(*(part for part in Path(pattern).parts[:1] if not glob.has_magic(part)))
            places = search_places(self.spec_folder)
            root, start = next(place for place in places if found[0].is_relative_to(place / fixed)), "."
            self.names[pattern] = pattern
        for own in found:
            for file in [own / name for name in visible_files(own)] if own.is_dir() else [own]:
                self.files[Path(start, file.relative_to(root)).as_posix()] = file

    def _replaced(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._replaced(key): self._replaced(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return list(map(self._replaced, value))
        if not isinstance(value, str):
            return value
        if value not in self.names and (model := self._model_named(value)):
            self.names[value] = f"model-{len(self.names) + 1}/{model.name}" if _leads_outside(value) else value
            self.files |= {Path(self.names[value], file).as_posix(): model / file for file in model_files(model)}
        return self.names.get(value, value)

    def _model_named(self, text: str) -> Path | None:
        """Returns the folder if this text of the spec leads to one of the trials' models."""
        paths = (os.path.realpath(place / os.path.expanduser(text)) for place in search_places(self.spec_folder))  # noqa: PTH111
        return next((Path(path) for path in paths if path in self.models), None)


def _leads_outside(path: str) -> bool:
    return path.startswith(("/", "~")) or ".." in Path(path).parts


def _local_paths(paths: Sequence[str]) -> re.Pattern[str]:
    """Returns a pattern that finds any of these paths, or anyone's home folder."""
    own = [rf"(?<![\w./-]){re.escape(path)}(?![\w-])" for path in paths if path.strip("./")]
    return re.compile("|".join([_A_HOME, *own]))


def _refuse_leaks(folder: Path, users: Sequence[str], ours: Sequence[str], private: re.Pattern[str]) -> None:
    """Names the places, and never a secret. The files that are `ours` are full of hashes, so only paths count there."""
    if secrets := secrets_in(folder, users):
        places = ", ".join(f"{place} ({kind})" for place, kind in secrets.items())
        raise InputError(
            f"The bundle would hold a secret, at {places}. Read it from an environment variable, and run again."
        )
    for file in (*users, *ours):
        text = (folder / file).read_text(encoding="utf-8", errors="replace")
        if found := private.search(text):
            line = text.count("\n", 0, found.start()) + 1
            raise InputError(f"The bundle would hold a local path, at {file}:{line}. Make it relative, and run again.")
