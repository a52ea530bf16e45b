"""A trained paraphrase model, and its folder.

`model.json` is its manifest, and `classifier.safetensors` holds its arrays. A fine-tuned network is in `network/`,
and a user's fitted estimator in `estimator.pickle`. Pretrained models are named, and only an export copies them.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import safetensors.numpy
from pydantic import TypeAdapter

from corpora.errors import InputError, Unreadable
from corpora.saved_model import Fields, Manifest, ModelFormat, check_pretrained, parsing
from corpora.user_code import CODE_FOLDER, is_code, stored_code
from corpora.values import Pair
from encoder_kit.precision import InferencePrecision
from paraphrase.classifiers import Cascade, CheapFeatures, Classifier, FineTuned, Joined, as_scored, certain_of_copies
from paraphrase.estimator import Estimator
from paraphrase.features.entailment import vetoed, worth_checking
from paraphrase.features.extraction import Features, FeatureSource
from paraphrase.features.extractor import Extractor
from paraphrase.features.steps import CustomStep
from paraphrase.features.unreadable import Reader, readers_of, why_unreadable
from paraphrase.systems import COSTLY, METHOD_VERSION, ClassifierKind, system_named

if TYPE_CHECKING:
    from paraphrase.network import Network

RECORD = "model.json"
_ARRAYS = "classifier.safetensors"
_NETWORK = "network/"
_PICKLE = "estimator.pickle"
# A model is loaded in fp32, whatever its features were in training, so that it serves on any device.
# The manifest has the steps' models by role, and a user's features are named under `custom_features`.
_NOT_SAVED: dict[str, Any] = {"extractor": {"steps": {"__all__": {"precision", "pretrained"}}, "custom": True}}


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
        """Returns what `classify` does, but with no answer for a pair whose texts the model can't tell apart."""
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
        """Returns the predictions, and notes on what went wrong in the features. A cascade asks `source` twice."""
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
        """Returns the pairs that `classify` will want the costly features of, as it will show them."""
        cascade = self.classifier
        if not isinstance(cascade, Cascade) or not cascade.second:
            return []
        return cascade.pairs_in_band(pairs, source(pairs, self.for_every_pair.without_veto()))

    def save(self, folder: Path) -> None:
        """Writes the model, with the part of the extractor that its system uses."""
        classifier, network = self.classifier, self.network
        extractor = self.extractor.only(system_named(self.system).features)
        folder.mkdir(parents=True, exist_ok=True)
        arrays = classifier.arrays | (self.joined.arrays if self.joined else {})
        (folder / _ARRAYS).write_bytes(safetensors.numpy.save(arrays))
        files, code = [_ARRAYS], [step.code for step in extractor.custom]
        if network is not None:
            network.save(folder / _NETWORK)
            files.append(_NETWORK)
        estimator = None
        if isinstance(classifier, Cascade) and isinstance(classifier.first, Estimator):
            (folder / _PICKLE).write_bytes(classifier.first.pickled())
            files.append(_PICKLE)
            code.append(classifier.first.code)
            estimator = classifier.first.code.name
        for own in code:
            own.save(folder)

        widths = tuple((step.code.name, step.width) for step in extractor.custom)
        record = Record(
            self.system,
            extractor,
            classifier.kind,
            network is not None,
            widths,
            estimator,
            self.threshold,
            self.inference,
        )
        fields = {"method": METHOD_VERSION, **TypeAdapter(Record).dump_python(record, mode="json", exclude=_NOT_SAVED)}
        pretrained = extractor.pretrained
        assert all(step.pretrained == pretrained[step.role] for step in extractor.steps), "a role has one model"
        manifest = Manifest(_FORMAT, folder, fields, tuple(own.name for own in code), pretrained)
        manifest.write([*files, f"{CODE_FOLDER}/"] if code else files)


@dataclass(frozen=True)
class Record:
    """What the manifest says of a model."""

    system: str
    extractor: Extractor
    classifier: ClassifierKind
    has_network: bool
    custom_features: tuple[tuple[str, int], ...]  # each function's name and width, in the order of their columns
    estimator: str | None  # a user's, as module:name
    threshold: float = 0.5
    inference: Inference | None = None


def _upgrade(fields: Fields, folder: Path) -> Fields:
    """Returns the fields of an older format as those of the newest."""
    checksums = {_ARRAYS: fields.pop("classifier_sha256")}
    network_hash, code = fields.pop("network_hash", None), fields.pop("code", None) or {}
    if fields["classifier"] == "fine-tuned" or network_hash:
        checksums[_NETWORK] = network_hash
    features, estimator = code.get("features", []), code.get("estimator")
    names = [name for name, _ in features]
    if code:
        checksums[f"{CODE_FOLDER}/"] = code["code_hash"]
    if estimator:
        checksums[_PICKLE] = code["estimator_sha256"]
        names.append(estimator)
    pretrained = {step["role"]: step.pop("pretrained") for step in fields["extractor"]["steps"]}
    for model in pretrained.values():
        if model["folder"] and not model["name"].startswith("pretrained/"):  # a user may have written a relative path
            model["name"] = str(Path(model["name"]).absolute())
    fields["extractor"]["as_typed"] = fields["format"] < 7
    own = {"has_network": _NETWORK in checksums, "custom_features": features, "estimator": estimator}
    return {**fields, **own, "sha256": checksums, "code": names, "pretrained": pretrained}


_FORMAT = ModelFormat("paraphrase", RECORD, 8, _upgrade)


def read_record(folder: Path) -> Record:
    """Returns what the manifest says. It reads no other file."""
    return _record(_FORMAT.read(folder))


def read_manifest(folder: Path) -> Manifest:
    """Returns the manifest, once its fields are known to be valid."""
    _record(manifest := _FORMAT.read(folder))
    return manifest


def _record(manifest: Manifest) -> Record:
    with parsing(manifest.file):
        extractor = manifest.fields["extractor"]
        steps = [{**step, "pretrained": asdict(manifest.located(step["role"]))} for step in extractor["steps"]]
        # Whatever the extractor says of `custom` is dropped: code comes only through the check of trust.
        fields = {**manifest.fields, "extractor": {**extractor, "steps": steps, "custom": ()}}
        record = TypeAdapter(Record).validate_python(fields)
        if is_code(record.system) != bool(record.estimator) or (record.estimator and record.classifier != "stack"):
            raise ValueError("it does not say which estimator it holds")
    return record


def network_use(manifest: bytes) -> Literal["alone", "joined"] | None:
    """Returns how a model uses a fine-tuned network, if it has one, from the content of its manifest alone."""
    with parsing(Path(RECORD)):
        fields = _FORMAT.upgraded(json.loads(manifest), Path())
        if fields["classifier"] == "fine-tuned":
            return "alone"
        return "joined" if fields["has_network"] else None


def read_model(
    path: str | PathLike[str],
    device: str = "cpu",
    on_note: Callable[[str], object] = lambda note: None,
    *,
    trust_code: bool = False,
    needs_pretrained: bool = True,
    joins: bool = True,
) -> SavedModel:
    """Returns the model in a folder, if all that was saved is whole.

    Without `needs_pretrained`, the caller must `check_pretrained` before it computes a feature. Without `joins` a
    stack's network is left unread, and the model serves only to say which features it needs.
    """
    if "://" in str(path):
        raise InputError(f"{path} is not on this machine. Copy the model's folder here, and load that.")
    folder = Path(path).expanduser()
    record = _record(manifest := _FORMAT.read(folder))
    manifest.check()
    arrays = safetensors.numpy.load((folder / _ARRAYS).read_bytes())
    classifier = _classifier(record, arrays, folder, device)
    if record.estimator:
        assert isinstance(classifier, Cascade) and isinstance(classifier.first, Classifier)
        estimator = _estimator(folder, record.estimator, classifier.first, on_note, trust_code)
        classifier = replace(classifier, first=estimator)
    custom = tuple(
        CustomStep(stored_code(name, folder, trust_code=trust_code), width) for name, width in record.custom_features
    )
    for role, pretrained in manifest.pretrained.items():
        if needs_pretrained and not manifest.carries(role):  # those were checked with the model's own files
            check_pretrained(pretrained, role, manifest.file)
    joined = None
    if joins and record.has_network and isinstance(classifier, Cascade):
        joined = Joined.from_arrays(_network(folder, device), arrays, record.threshold)
    extractor = replace(record.extractor, custom=custom).moved_to(device, on_note)
    model = SavedModel(record.system, extractor, classifier, joined, record.inference)
    if model.network is not None:
        model.network.as_typed = extractor.as_typed
    if extractor.as_typed:
        on_note(
            "This model is from an earlier release, and leans on shared words: it may take an opposite, or another "
            "name or number, for a paraphrase. Train it again under recipe fast or best, or use the model entailment."
        )
    return model


def _classifier(
    record: Record, arrays: dict[str, np.ndarray], folder: Path, device: str
) -> Classifier | Cascade | FineTuned:
    if record.classifier in ("cascade", "stack"):
        return Cascade.from_arrays(record.classifier, arrays, record.threshold)
    if record.classifier != "fine-tuned":
        return Classifier(record.classifier, arrays, record.threshold)
    return FineTuned(_network(folder, device), Classifier("logistic", arrays, record.threshold))


def _estimator(
    folder: Path, name: str, scaling: Classifier, on_note: Callable[[str], object], trust_code: bool
) -> Estimator:
    try:
        code = stored_code(name, folder, trust_code=trust_code)
    except Unreadable as refusal:
        raise Unreadable(f"{refusal} It also holds {_PICKLE}, and loading a pickle can run any code.") from None
    return Estimator.unpickled(code, (folder / _PICKLE).read_bytes(), scaling, on_note)


def _network(folder: Path, device: str) -> "Network":
    from paraphrase.network import Network

    return Network.load(folder / _NETWORK, device)
