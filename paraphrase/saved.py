"""A model's folder: `model.json` names the pretrained models and settings, `classifier.safetensors` holds arrays.

A fine-tuned model's weights are in `network/`. Format 1 lacks the threshold, which is 0.5, and the kinds that have one.
"""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import safetensors.numpy
from pydantic import TypeAdapter

from corpora.errors import InputError, Unreadable
from corpora.pretrained import folder_hash, folder_revisions
from corpora.values import Pair
from paraphrase.features.extraction import Features, FeatureSource
from paraphrase.features.extractor import Extractor, Feature
from paraphrase.features.steps import Step
from paraphrase.systems.cascade import Cascade, Cheap, as_scored
from paraphrase.systems.catalogue import COSTLY, METHOD_VERSION, SYSTEMS, ClassifierKind
from paraphrase.systems.classifiers import Classifier, certain_of_copies

if TYPE_CHECKING:
    from paraphrase.systems.fine_tuned import FineTuned

FORMAT = 2

RECORD = "model.json"
_ARRAYS = "classifier.safetensors"
_NETWORK = "network"
# A loaded model computes its features in fp32, whatever it was trained on, so that it serves on any device.
_NOT_SAVED = {"extractor": {"steps": {"__all__": {"half"}}}}


@dataclass(frozen=True, slots=True)
class Prediction:
    label: int  # 1 for a paraphrase, 0 for none
    probability: float  # of a paraphrase, whatever the label


@dataclass(frozen=True)
class SavedModel:
    system: str
    extractor: Extractor
    classifier: "Classifier | Cascade | FineTuned"

    def classify(self, pairs: Sequence[Pair], source: FeatureSource) -> tuple[list[Prediction], list[str]]:
        """The predictions, and notes on what went wrong in the features. A cascade asks `source` twice."""
        notes: list[str] = []

        def features(some: Sequence[Pair], wanted: Sequence[Feature]) -> Features:
            found = source(some, self.extractor.only(wanted))
            notes.extend(found.notes)
            return found

        if not pairs:
            return [], notes
        classifier, wanted = self.classifier, self.extractor.features
        if isinstance(classifier, Cascade):
            kind = classifier.kind
            cheap = Cheap(kind, pairs, features(pairs, SYSTEMS[self.system].cheap))
            probabilities = classifier.probabilities(
                cheap.matrix(classifier.frequencies),
                lambda rows: features([as_scored(kind, pairs[row]) for row in rows], COSTLY).matrix(COSTLY),
            )
        elif isinstance(classifier, Classifier):
            probabilities = classifier.probabilities(features(pairs, wanted).matrix(wanted))
        else:
            probabilities, notes = classifier.probabilities(pairs), classifier.network.notes(pairs)
        if SYSTEMS[self.system].knows_copies:
            probabilities = certain_of_copies(probabilities, pairs)
        return [Prediction(int(one > classifier.threshold), one) for one in probabilities.tolist()], notes

    @property
    def for_every_pair(self) -> Extractor:
        is_cascade = isinstance(self.classifier, Cascade)
        return self.extractor.only(SYSTEMS[self.system].cheap) if is_cascade else self.extractor

    @property
    def for_the_band(self) -> Extractor:
        return self.extractor.only(COSTLY)

    def pairs_in_band(self, pairs: Sequence[Pair], source: FeatureSource) -> list[Pair]:
        """Those that `classify` will want the costly features of, as it will show them."""
        cascade = self.classifier
        if not isinstance(cascade, Cascade) or not cascade.second:
            return []
        return cascade.pairs_in_band(pairs, source(pairs, self.for_every_pair))

    def save(self, folder: Path) -> None:
        """Keeps the part of the extractor that the system uses. Pretrained weights are named, not copied."""
        classifier, arrays = self.classifier, safetensors.numpy.save(self.classifier.arrays)
        extractor = self.extractor.only(SYSTEMS[self.system].features)
        record = _Record(
            self.system, extractor, classifier.kind, hashlib.sha256(arrays).hexdigest(), classifier.threshold
        )
        folder.mkdir(parents=True, exist_ok=True)
        (folder / _ARRAYS).write_bytes(arrays)
        if not isinstance(classifier, Classifier | Cascade):
            classifier.network.save(folder / _NETWORK)
            record = replace(record, network_hash=folder_hash(folder / _NETWORK))
        about = {"format": FORMAT, "task": "paraphrase", "method": METHOD_VERSION}
        fields = TypeAdapter(_Record).dump_python(record, mode="json", exclude=_NOT_SAVED)
        (folder / RECORD).write_text(json.dumps(about | fields, indent=1) + "\n", encoding="utf-8")


@dataclass(frozen=True)
class _Record:
    system: str
    extractor: Extractor
    classifier: ClassifierKind
    classifier_sha256: str
    threshold: float = 0.5
    network_hash: str | None = None


def read_model(
    path: str | PathLike[str],
    device: str = "cpu",
    on_note: Callable[[str], object] = lambda note: None,
    *,
    needs_pretrained: bool = True,
) -> SavedModel:
    """Without `needs_pretrained`, the caller must `check_pretrained` before it computes a feature."""
    if "://" in str(path):
        raise InputError(f"{path} is not on this machine. Copy the model's folder here, and load that.")
    folder = Path(path).expanduser()
    record, arrays = _read_files(folder)
    if needs_pretrained:
        for step in record.extractor.steps:
            check_pretrained(step, folder)
    classifier = _classifier(record, safetensors.numpy.load(arrays), folder, device)
    return SavedModel(record.system, record.extractor.moved_to(device, on_note), classifier)


def check_model(folder: Path) -> None:
    """Of its own files alone. Loading it would also need torch, and the pretrained models that it names."""
    _read_files(folder)


def is_fine_tuned(record: bytes) -> bool:
    """From the content of a model's record alone."""
    try:
        return dict(json.loads(record)).get("classifier") == "fine-tuned"
    except (TypeError, ValueError) as error:
        raise InputError(f"A model's {RECORD} can't be read ({error}).") from error


def _read_files(folder: Path) -> tuple[_Record, bytes]:
    """The record and the classifier's arrays, if all that was saved is whole."""
    if not (folder / RECORD).is_file():
        raise InputError(f"{folder} is not a saved paraphrase model: it has no {RECORD}. Use a trial's model_path.")
    try:
        fields = dict(json.loads((folder / RECORD).read_bytes()))
        if fields.get("task") != "paraphrase":
            raise InputError(f"{folder} is not a paraphrase model: its task is {fields.get('task')!r}.")
        if (found := fields.get("format")) not in range(1, FORMAT + 1):
            raise Unreadable(f"{folder} has format {found} and this sentlab reads up to {FORMAT}. Upgrade sentlab.")
        record = TypeAdapter(_Record).validate_python(fields)
        arrays = (folder / _ARRAYS).read_bytes()
    except PermissionError as error:
        raise Unreadable(f"{error.filename} can't be read: {error.strerror}.") from error
    except (OSError, TypeError, ValueError) as error:
        raise InputError(
            f"The model in {folder} is damaged: {RECORD} or {_ARRAYS} can't be read ({error})."
        ) from error
    if hashlib.sha256(arrays).hexdigest() != record.classifier_sha256:
        raise InputError(f"The model in {folder} is damaged: {_ARRAYS} is not the file that was saved.")
    network = folder / _NETWORK
    if record.classifier == "fine-tuned" and (
        not network.is_dir() or record.network_hash not in (None, *folder_revisions(network))
    ):
        raise InputError(f"The model in {folder} is damaged: {_NETWORK}/ does not hold the files that were saved.")
    return record, arrays


def _classifier(
    record: _Record, arrays: dict[str, np.ndarray], folder: Path, device: str
) -> "Classifier | Cascade | FineTuned":
    if record.classifier in ("cascade", "stack"):
        return Cascade.from_arrays(record.classifier, arrays, record.threshold)
    if record.classifier != "fine-tuned":
        return Classifier(record.classifier, arrays, record.threshold)
    from paraphrase.systems.fine_tuned import FineTuned, Network

    return FineTuned(Network(str(folder / _NETWORK), device), Classifier("logistic", arrays, record.threshold))


def check_pretrained(step: Step, folder: Path) -> None:
    """That a pretrained folder which the model in `folder` names is as it was in training."""
    if not step.pretrained.folder:
        return
    source = Path(step.pretrained.name)
    needs = f"The model in {folder} needs the {step.role} in {source}"
    if not source.is_dir():
        raise InputError(f"{needs}, which is gone. Put it back, or write its new path into {RECORD}.")
    if step.pretrained.revision not in folder_revisions(source):
        raise InputError(f"{needs}, whose files have changed since training. Restore them, or train again.")
