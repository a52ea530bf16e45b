"""A model's folder: `model.json` names the pretrained models and settings, `classifier.safetensors` holds arrays.

A fine-tuned model's weights are in `network/`. Format 1 lacks the threshold, which is 0.5, and the kinds that have one.
Format 3 adds a user's code. Format 4 is that of an exported model which carries pretrained folders, and names each by
its path within its own; any later format may do so too. Format 5 adds a network with marks, or one that follows a
stack, format 6 the precision of bulk inference, and format 7 an encoder's prefix and an NLI model.
"""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np
import safetensors.numpy
from pydantic import TypeAdapter

from corpora.errors import InputError, Unreadable
from corpora.pretrained import Pretrained, folder_hash, folder_revisions
from corpora.saved_model import copy_files, copy_licences, copy_model_files
from corpora.user_code import CODE_FOLDER, copy_needed_code, is_code, stored_code
from corpora.values import Pair
from encoder_kit.precision import InferencePrecision
from paraphrase.classifiers import Cascade, CheapFeatures, Classifier, FineTuned, Joined, as_scored, certain_of_copies
from paraphrase.estimator import Estimator
from paraphrase.features.entailment import vetoed, worth_checking
from paraphrase.features.extraction import Features, FeatureSource
from paraphrase.features.extractor import Extractor
from paraphrase.features.steps import CustomStep, Step
from paraphrase.features.unreadable import Reader, readers_of, why_unreadable
from paraphrase.settings import Role
from paraphrase.systems import COSTLY, METHOD_VERSION, ClassifierKind, system_named

if TYPE_CHECKING:
    from paraphrase.network import Network

_PICKLE = "estimator.pickle"

FORMAT = 7
_FORMAT_THAT_CARRIES = 4
_FORMAT_IN_ORDINARY_CASE = 7
RECORD = "model.json"
_ARRAYS = "classifier.safetensors"
_NETWORK = "network"
_CARRIED = {role: f"pretrained/{role}" for role in get_args(Role)}
# A model is loaded in fp32, whatever its features were in training, so that it serves on any device.
# A user's features are in `code`.
_NOT_SAVED: dict[str, Any] = {"extractor": {"steps": {"__all__": {"precision"}}, "custom": True, "as_typed": True}}


@dataclass(frozen=True)
class CodeRecord:
    features: tuple[tuple[str, int], ...]  # each function's name and width, in the order of their columns
    code_hash: str
    estimator: str | None = None
    estimator_sha256: str | None = None


def save_code(folder: Path, features: Sequence[CustomStep], estimator: Estimator | None) -> CodeRecord:
    for step in features:
        step.code.save(folder)
    widths = tuple((step.code.name, step.width) for step in features)
    if estimator is None:
        return CodeRecord(widths, folder_hash(folder / CODE_FOLDER))
    estimator.code.save(folder)
    content = estimator.pickled()
    (folder / _PICKLE).write_bytes(content)
    checksum = hashlib.sha256(content).hexdigest()
    return CodeRecord(widths, folder_hash(folder / CODE_FOLDER), estimator.code.name, checksum)


def copy_code(folder: Path, record: CodeRecord, target: Path) -> str:
    """Copies what the features and the estimator need, and returns the copy's `code_hash`."""
    names = [name for name, _ in record.features]
    if record.estimator:
        names.append(record.estimator)
        copy_files(folder, [_PICKLE], target)
    copy_needed_code(folder, names, target)
    return folder_hash(target / CODE_FOLDER)


def check_code(folder: Path, record: CodeRecord) -> None:
    """It runs nothing."""
    damaged = f"The model in {folder} is damaged"
    if folder_hash(folder / CODE_FOLDER) != record.code_hash:
        raise InputError(f"{damaged}: {CODE_FOLDER}/ does not hold the files that were saved.")
    file = folder / _PICKLE
    if record.estimator and (
        not file.is_file() or hashlib.sha256(file.read_bytes()).hexdigest() != record.estimator_sha256
    ):
        raise InputError(f"{damaged}: {_PICKLE} is not the file that was saved.")


def read_features(folder: Path, record: CodeRecord, *, trust_code: bool) -> tuple[CustomStep, ...]:
    return tuple(CustomStep(stored_code(name, folder, trust_code=trust_code), width) for name, width in record.features)


def read_estimator(
    folder: Path, name: str, scaling: Classifier, on_note: Callable[[str], object], *, trust_code: bool
) -> Estimator:
    try:
        code = stored_code(name, folder, trust_code=trust_code)
    except Unreadable as refusal:
        raise Unreadable(f"{refusal} It also holds {_PICKLE}, and loading a pickle can run any code.") from None
    return Estimator.unpickled(code, (folder / _PICKLE).read_bytes(), scaling, on_note)


@dataclass(frozen=True, slots=True)
class Prediction:
    label: int  # 1 for a paraphrase, 0 for none
    probability: float  # of a paraphrase, whatever the label


@dataclass(frozen=True, slots=True)
class NoAnswer:
    """Takes the place of a prediction, so that answers line up with their pairs."""

    label: None = None
    probability: None = None
    reason: str = "empty text"


Answer = Prediction | NoAnswer


@dataclass(frozen=True)
class Inference:
    """A model that has this does bulk inference in TF32 or half precision on a GPU. Any other stays in fp32."""

    cpu: InferencePrecision = "fp32"  # the fastest in which its F1 held
    pairs: int = 0  # on which that was checked
    split: Literal["validation", "training"] | None = None  # that they came from
    f1: dict[str, float] = field(default_factory=dict)  # by each precision that was tried on them


@dataclass(frozen=True)
class SavedModel:
    system: str
    extractor: Extractor
    classifier: Classifier | Cascade | FineTuned
    joined: Joined | None = None  # only after a stack
    inference: Inference | None = None
    network_precision: InferencePrecision = "fp32"  # the features' are in the extractor

    @property
    def threshold(self) -> float:
        return self.joined.regression.threshold if self.joined else self.classifier.threshold

    @property
    def network(self) -> "Network | None":
        if isinstance(self.classifier, FineTuned):
            return self.classifier.network
        return self.joined.network if self.joined else None

    def answer(self, pairs: Sequence[Pair], source: FeatureSource) -> tuple[list[Answer], list[str]]:
        """As `classify`, which scores every pair for a trial's figures, but with no answer where the model is blind."""
        if not pairs:
            return [], []
        reasons = why_unreadable(pairs, self._readers, ordinary_case=self._reads_ordinary_case)
        readable = [pair for pair, reason in zip(pairs, reasons, strict=True) if reason is None]
        predictions, notes = self.classify(readable, source)
        if others := len(pairs) - len(readable):
            notes.append(
                f"{others} of {len(pairs)} pairs have no answer, as the model can't see how their texts differ: "
                "in characters that it doesn't know or tell apart, or past the length that it reads."
            )
        remaining = iter(predictions)
        return [NoAnswer(reason=reason) if reason else next(remaining) for reason in reasons], notes

    @cached_property
    def _readers(self) -> list[Reader]:
        return readers_of(self.extractor, None if self.network is None else self.network.tokenizer)

    @property
    def _reads_ordinary_case(self) -> bool:
        is_ours = system_named(self.system).knows_copies and self.classifier.kind != "cascade"
        return is_ours and not self.extractor.as_typed

    def classify(self, pairs: Sequence[Pair], source: FeatureSource) -> tuple[list[Prediction], list[str]]:
        """The predictions, and notes on what went wrong in the features. A cascade asks `source` twice."""
        notes: list[str] = []

        def features(some: Sequence[Pair], extractor: Extractor) -> Features:
            found = source(some, extractor)
            notes.extend(found.notes)
            return found

        if not pairs:
            return [], notes
        classifier, wanted = self.classifier, self.extractor.features
        if isinstance(classifier, Cascade):
            kind = classifier.kind
            cheap = CheapFeatures(kind, pairs, features(pairs, self.for_every_pair.without_veto()))

            def costly(rows: np.ndarray) -> np.ndarray:
                shown = [as_scored(kind, pairs[row], self.extractor.as_typed) for row in rows]
                return features(shown, self.for_the_band).matrix(COSTLY)

            probabilities = classifier.probabilities(cheap.matrix(classifier.frequencies), costly)
        elif isinstance(classifier, Classifier):
            probabilities = classifier.probabilities(features(pairs, self.extractor).matrix(wanted))
        else:
            probabilities = classifier.probabilities(self._logits(classifier.network, pairs))
        doubts, level = np.zeros(len(pairs)), classifier.veto_level if isinstance(classifier, Cascade) else 1.0
        if "veto" in wanted:  # a fine-tuned score may yet raise any pair
            rows = np.flatnonzero(worth_checking(probabilities) | bool(self.joined))
            checked = features([pairs[row] for row in rows.tolist()], self.extractor.only(["veto"], custom=False))
            doubts[rows] = checked.values["veto"][:, 0]
        probabilities = vetoed(probabilities, doubts, level)
        if self.joined:
            joined = self.joined.probabilities(probabilities, self._logits(self.joined.network, pairs))
            probabilities = vetoed(joined, doubts, level)
        if self.network is not None:
            notes += self.network.notes(pairs)
        if system_named(self.system).knows_copies:
            probabilities = certain_of_copies(probabilities, pairs, self.extractor.as_typed)
        return [Prediction(int(one > self.threshold), one) for one in probabilities.tolist()], notes

    def _logits(self, network: "Network", pairs: Sequence[Pair]) -> np.ndarray:
        logits = network.logits(pairs, self.network_precision)
        if self.network_precision == "fp16" and not np.isfinite(logits).all():
            raise InputError("The fine-tuned network overflowed in fp16. Pass --precision fp32.")
        return logits

    @property
    def for_every_pair(self) -> Extractor:
        is_cascade = isinstance(self.classifier, Cascade)
        return self.extractor.only(system_named(self.system).cheap) if is_cascade else self.extractor

    @property
    def for_the_band(self) -> Extractor:
        return self.extractor.only(COSTLY, custom=False)

    def pairs_in_band(self, pairs: Sequence[Pair], source: FeatureSource) -> list[Pair]:
        """Those that `classify` will want the costly features of, as it will show them."""
        cascade = self.classifier
        if not isinstance(cascade, Cascade) or not cascade.second:
            return []
        return cascade.pairs_in_band(pairs, source(pairs, self.for_every_pair.without_veto()))

    def save(self, folder: Path) -> None:
        """Keeps the part of the extractor that the system uses. Pretrained weights are named, not copied."""
        classifier, network = self.classifier, self.network
        arrays = safetensors.numpy.save(classifier.arrays | (self.joined.arrays if self.joined else {}))
        extractor = self.extractor.only(system_named(self.system).features)
        digest = hashlib.sha256(arrays).hexdigest()
        record = Record(self.system, extractor, classifier.kind, digest, self.threshold, inference=self.inference)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / _ARRAYS).write_bytes(arrays)
        if network is not None:
            network.save(folder / _NETWORK)
            record = replace(record, network_hash=folder_hash(folder / _NETWORK))
        first = classifier.first if isinstance(classifier, Cascade) else None
        estimator = first if isinstance(first, Estimator) else None
        if extractor.custom or estimator:
            record = replace(record, code=save_code(folder, extractor.custom, estimator))
        fields = TypeAdapter(Record).dump_python(record, mode="json", exclude=_NOT_SAVED)
        _write_fields(folder, {"format": FORMAT, "task": "paraphrase", "method": METHOD_VERSION} | fields)


@dataclass(frozen=True)
class Record:
    system: str
    extractor: Extractor
    classifier: ClassifierKind
    classifier_sha256: str
    threshold: float = 0.5
    network_hash: str | None = None
    code: CodeRecord | None = None
    inference: Inference | None = None

    @property
    def has_network(self) -> bool:
        return self.classifier == "fine-tuned" or self.network_hash is not None


def _write_fields(folder: Path, fields: dict[str, Any]) -> None:
    (folder / RECORD).write_text(json.dumps(fields, indent=1) + "\n", encoding="utf-8")


def read_model(
    path: str | PathLike[str],
    device: str = "cpu",
    on_note: Callable[[str], object] = lambda note: None,
    *,
    trust_code: bool = False,
    needs_pretrained: bool = True,
    joins: bool = True,
) -> SavedModel:
    """Without `needs_pretrained`, the caller must `check_pretrained` before it computes a feature.

    Without `joins` a stack's network is left unread. Such a model serves only to say which features it needs.
    """
    if "://" in str(path):
        raise InputError(f"{path} is not on this machine. Copy the model's folder here, and load that.")
    folder = Path(path).expanduser()
    record, arrays = _read_files(folder)
    classifier = _classifier(record, safetensors.numpy.load(arrays), folder, device)
    if record.code and record.code.estimator:
        assert isinstance(classifier, Cascade) and isinstance(classifier.first, Classifier)
        estimator = read_estimator(folder, record.code.estimator, classifier.first, on_note, trust_code=trust_code)
        classifier = replace(classifier, first=estimator)
    # Whatever the record's extractor says of `custom` is dropped: code comes only through the check of trust.
    own = read_features(folder, record.code, trust_code=trust_code) if record.code else ()
    if needs_pretrained:
        for step in record.extractor.steps:
            if not _is_carried(step.pretrained, folder):  # those were checked with the model's own files
                check_pretrained(step, folder)
    joined = None
    if joins and record.has_network and isinstance(classifier, Cascade):
        joined = Joined.from_arrays(_network(folder, device), safetensors.numpy.load(arrays), record.threshold)
    extractor = replace(record.extractor, custom=own).moved_to(device, on_note)
    model = SavedModel(record.system, extractor, classifier, joined, record.inference)
    if model.network is not None:
        model.network.as_typed = extractor.as_typed
    if extractor.as_typed:
        on_note(
            "This model is from an earlier release, and leans on shared words: it may take an opposite, or another "
            "name or number, for a paraphrase. Train it again under recipe fast or best, or use the model entailment."
        )
    return model


def check_model(folder: Path) -> None:
    """Of its own files alone, none of which it runs. Loading would also need torch, and its pretrained models."""
    _read_files(folder)


def export_model(folder: Path, target: Path, *, with_pretrained: bool = True) -> None:
    """Copies a whole model with its pretrained folders. Those from the hub stay there, pinned to their commits."""
    record, fields = read_record(folder), json.loads((folder / RECORD).read_bytes())
    copy_files(folder, [_ARRAYS], target)
    if record.code:
        fields["code"]["code_hash"] = copy_code(folder, record.code, target)
    if record.has_network:
        copy_model_files(folder / _NETWORK, target / _NETWORK)
        fields["network_hash"] = folder_hash(target / _NETWORK)
    copies: dict[Pretrained, Pretrained] = {}
    for step, listed in zip(record.extractor.steps, fields["extractor"]["steps"], strict=True):
        if step.pretrained.folder and with_pretrained:
            if step.pretrained not in copies:
                check_pretrained(step, folder)
                copies[step.pretrained] = _carry(step, target)
            listed["pretrained"] = asdict(copies[step.pretrained])
            fields["format"] = max(fields["format"], _FORMAT_THAT_CARRIES)
    _write_fields(target, fields)


def _carry(step: Step, target: Path) -> Pretrained:
    source, name = Path(step.pretrained.name), _CARRIED[step.role]
    copy_model_files(source, target / name)
    revision = folder_hash(target / name)  # of the model's files alone, so before the licence joins them
    copy_licences(source, target / name)
    return Pretrained(name, revision, folder=True)


def network_use(record: bytes) -> Literal["alone", "joined"] | None:
    """How a model uses a fine-tuned network, if it has one. From the content of its record alone."""
    try:
        fields = dict(json.loads(record))
        if fields.get("classifier") == "fine-tuned":
            return "alone"
        return "joined" if fields.get("network_hash") else None
    except (TypeError, ValueError) as error:
        raise InputError(f"A model's {RECORD} can't be read ({error}).") from error


def read_record(folder: Path) -> Record:
    """It reads no other file. The pretrained folders that the model carries get their absolute paths."""
    if not (folder / RECORD).is_file():
        raise InputError(f"{folder} is not a saved paraphrase model: it has no {RECORD}. Use a trial's model_path.")
    with _reading(folder, RECORD):
        fields = dict(json.loads((folder / RECORD).read_bytes()))
        if fields.get("task") != "paraphrase":
            raise InputError(f"{folder} is not a paraphrase model: its task is {fields.get('task')!r}.")
        if (found := fields.get("format", 0)) not in range(1, FORMAT + 1):
            raise Unreadable(f"{folder} has format {found} and this sentlab reads up to {FORMAT}. Upgrade sentlab.")
        record = TypeAdapter(Record).validate_python(fields)
    record = replace(record, extractor=replace(record.extractor, as_typed=found < _FORMAT_IN_ORDINARY_CASE))
    carries = any(
        step.pretrained.folder and step.pretrained.name in _CARRIED.values() for step in record.extractor.steps
    )
    if fields["format"] < _FORMAT_THAT_CARRIES or (fields["format"] > _FORMAT_THAT_CARRIES and not carries):
        return record
    steps = tuple(replace(step, pretrained=_placed(step.pretrained, folder)) for step in record.extractor.steps)
    return replace(record, extractor=replace(record.extractor, steps=steps))


def _placed(model: Pretrained, folder: Path) -> Pretrained:
    if not model.folder:
        return model
    if model.name not in _CARRIED.values():
        raise InputError(f"The model in {folder} is damaged: {RECORD} names {model.name}, which is no part of it.")
    return replace(model, name=str(folder.absolute() / model.name))


def _is_carried(model: Pretrained, folder: Path) -> bool:
    return model.folder and any(Path(model.name) == folder.absolute() / name for name in _CARRIED.values())


@contextmanager
def _reading(folder: Path, name: str) -> Iterator[None]:
    try:
        yield
    except PermissionError as error:
        raise Unreadable(f"{error.filename} can't be read: {error.strerror}.") from error
    except (OSError, TypeError, ValueError) as error:
        raise InputError(f"The model in {folder} is damaged: {name} can't be read ({error}).") from error


def _read_files(folder: Path) -> tuple[Record, bytes]:
    """The record and the classifier's arrays, if all that was saved is whole."""
    record = read_record(folder)
    with _reading(folder, _ARRAYS):
        arrays = (folder / _ARRAYS).read_bytes()
    if hashlib.sha256(arrays).hexdigest() != record.classifier_sha256:
        raise InputError(f"The model in {folder} is damaged: {_ARRAYS} is not the file that was saved.")
    network = folder / _NETWORK
    if record.has_network and (not network.is_dir() or record.network_hash not in (None, *folder_revisions(network))):
        raise InputError(f"The model in {folder} is damaged: {_NETWORK}/ does not hold the files that were saved.")
    if is_code(record.system) != bool(record.code and record.code.estimator and record.classifier == "stack"):
        raise InputError(f"The model in {folder} is damaged: {RECORD} does not say which estimator it holds.")
    if record.code:
        check_code(folder, record.code)
    for model in dict.fromkeys(step.pretrained for step in record.extractor.steps):
        if _is_carried(model, folder) and model.revision not in folder_revisions(Path(model.name)):
            name = Path(model.name).relative_to(folder.absolute())
            raise InputError(f"The model in {folder} is damaged: {name}/ does not hold the files that were saved.")
    return record, arrays


def _classifier(
    record: Record, arrays: dict[str, np.ndarray], folder: Path, device: str
) -> Classifier | Cascade | FineTuned:
    if record.classifier in ("cascade", "stack"):
        return Cascade.from_arrays(record.classifier, arrays, record.threshold)
    if record.classifier != "fine-tuned":
        return Classifier(record.classifier, arrays, record.threshold)
    return FineTuned(_network(folder, device), Classifier("logistic", arrays, record.threshold))


def _network(folder: Path, device: str) -> "Network":
    from paraphrase.network import Network

    return Network.load(folder / _NETWORK, device)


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
