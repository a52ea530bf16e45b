"""A model's folder: `model.json` names the pretrained models and settings, `classifier.safetensors` holds arrays."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np
import safetensors.numpy
from pydantic import TypeAdapter

from corpora.errors import InputError
from corpora.pretrained import folder_hash
from corpora.values import Pair
from paraphrase.cascade import Cascade, cheap_matrix
from paraphrase.classifiers import Classifier, decide
from paraphrase.extractor import Extractor, Feature
from paraphrase.features import FeatureSource
from paraphrase.lexical import Lexical
from paraphrase.steps import Step
from paraphrase.systems import CHEAP, COSTLY, METHOD_VERSION, ClassifierKind, System

FORMAT = 1

_RECORD = "model.json"
_ARRAYS = "classifier.safetensors"


@dataclass(frozen=True, slots=True)
class Prediction:
    label: int  # 1 for a paraphrase, 0 for none
    probability: float  # of a paraphrase, whatever the label


@dataclass(frozen=True)
class SavedModel:
    system: str
    extractor: Extractor
    classifier: Classifier | Cascade

    def classify(self, pairs: Sequence[Pair], source: FeatureSource) -> tuple[list[Prediction], list[str]]:
        """The predictions, and notes on what went wrong in the features. A cascade asks `source` twice."""
        notes: list[str] = []

        def matrix(some: Sequence[Pair], wanted: Sequence[Feature]) -> np.ndarray:
            features = source(some, self.extractor.only(wanted))
            notes.extend(features.notes)
            return features.matrix(wanted)

        if not pairs:
            return [], notes
        if isinstance(self.classifier, Cascade):
            cheap = cheap_matrix(Lexical(pairs), self.classifier.frequencies, matrix(pairs, CHEAP))
            probabilities = self.classifier.probabilities(cheap, lambda rows: matrix([pairs[r] for r in rows], COSTLY))
        else:
            probabilities = self.classifier.probabilities(matrix(pairs, self.extractor.features))
        return list(map(Prediction, decide(probabilities).tolist(), probabilities.tolist())), notes


@dataclass(frozen=True)
class _Record:
    system: str
    extractor: Extractor
    classifier: ClassifierKind
    classifier_sha256: str


def save_model(folder: Path, system: System, extractor: Extractor, classifier: Classifier | Cascade) -> None:
    """Keeps the part of `extractor` that the system uses. Pretrained weights are named, not copied."""
    arrays = safetensors.numpy.save(classifier.arrays)
    record = _Record(system.name, extractor.only(system.features), classifier.kind, hashlib.sha256(arrays).hexdigest())
    fields = TypeAdapter(_Record).dump_python(record, mode="json")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _ARRAYS).write_bytes(arrays)
    about = {"format": FORMAT, "task": "paraphrase", "method": METHOD_VERSION}
    (folder / _RECORD).write_text(json.dumps(about | fields, indent=1) + "\n", encoding="utf-8")


def read_model(path: str | PathLike[str]) -> SavedModel:
    if "://" in str(path):
        raise InputError(f"{path} is not on this machine. Copy the model's folder here, and load that.")
    folder = Path(path).expanduser()
    if not (folder / _RECORD).is_file():
        raise InputError(f"{folder} is not a saved paraphrase model: it has no {_RECORD}. Use a trial's model_path.")
    try:
        fields = dict(json.loads((folder / _RECORD).read_bytes()))
        if fields.get("task") != "paraphrase":
            raise InputError(f"{folder} is not a paraphrase model: its task is {fields.get('task')!r}.")
        if (found := fields.get("format")) != FORMAT:
            raise InputError(f"{folder} has format {found} and this sentlab reads format {FORMAT}. Upgrade sentlab.")
        record = TypeAdapter(_Record).validate_python(fields)
        arrays = (folder / _ARRAYS).read_bytes()
    except (OSError, TypeError, ValueError) as error:
        raise InputError(f"The model in {folder} is damaged: {error}") from error
    if hashlib.sha256(arrays).hexdigest() != record.classifier_sha256:
        raise InputError(f"The model in {folder} is damaged: {_ARRAYS} is not the file that was saved.")
    for step in record.extractor.steps:
        if step.pretrained.folder:
            _check_unchanged(step, folder)
    named = safetensors.numpy.load(arrays)
    classifier = Cascade.from_arrays(named) if record.classifier == "cascade" else Classifier(record.classifier, named)
    return SavedModel(record.system, record.extractor, classifier)


def _check_unchanged(step: Step, folder: Path) -> None:
    source = Path(step.pretrained.name)
    needs = f"The model in {folder} needs the {step.role} in {source}"
    if not source.is_dir():
        raise InputError(f"{needs}, which is gone. Put it back, or write its new path into {_RECORD}.")
    if folder_hash(source) != step.pretrained.revision:
        raise InputError(f"{needs}, whose files have changed since training. Restore them, or train again.")
