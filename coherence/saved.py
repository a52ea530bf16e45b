"""What an ordering model's manifest, `ordering.json`, says of it. This imports no torch."""

import json
import re
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field
from pydantic.dataclasses import dataclass

from coherence.settings import METHOD_VERSION, OURS, MethodName, NetworkSettings, RivalSettings, of_the_method
from corpora.errors import InputError
from corpora.pretrained import model_files
from corpora.saved_model import Fields, Manifest, ModelFormat, parsing
from corpora.user_code import code_files, is_code
from encoder_kit.precision import InferencePrecision

RECORD_FILE = "ordering.json"
HEAD_FILE = "head.safetensors"  # it also has the weights of all members of an ensemble but the first
_FIXED_BY_WEIGHTS = ("readout", "head", "hidden_size", "segment_embedding", "positions", "intruder_head")
_ENCODER_ALONE = f"To start from its encoder alone, use a copy without {RECORD_FILE} and {HEAD_FILE}."

_SHARDS_FILE = "model.safetensors.index.json"
_SAVED_NAME = re.compile(
    r"model-\d+-of-\d+\.safetensors|tokenizer\.json|vocab\.(txt|json)|merges\.txt|s\w*piece.*\.model"
)


@dataclass(frozen=True)
class Calibration:
    temperature: Annotated[float, Field(gt=0, allow_inf_nan=False)]  # divides the scores, for a confidence
    least_gain: Annotated[float, Field(ge=0, allow_inf_nan=False)]  # a sentence whose move gains more is out of place
    documents: int  # of validation, on which these were fitted
    least_suspicion: Annotated[float, Field(allow_inf_nan=False)] | None = None  # above it, a text has an intruder
    least_suspicion_if_short: tuple[Annotated[float, Field(allow_inf_nan=False)], ...] = ()  # for 2, 3, … sentences

    def is_alarm(self, suspicion: float, sentences: int) -> bool:
        """Returns whether this suspicion of a text of two sentences or more calls for naming an intruder."""
        if_short = self.least_suspicion_if_short
        least = if_short[sentences - 2] if sentences - 2 < len(if_short) else self.least_suspicion
        return least is not None and suspicion > least + 1e-9


@dataclass(frozen=True)
class Inference:
    """A model that has this does bulk inference in half precision on a GPU. Any other stays in fp32."""

    cpu: InferencePrecision  # the fastest in which its accuracy held
    documents: int  # of validation, on which that was checked
    acc: dict[str, float]  # by each precision that was tried on them


def documents_to_check(available: int) -> int:
    """Returns on how many of so many validation documents a lower precision is tried. Under 100 would show nothing."""
    return 0 if available < 100 else min(available, 500)


@dataclass(frozen=True)
class Record:
    network: NetworkSettings
    checksums: dict[str, str] | None  # SHA-256 by file name; None in the first format, and before the model is saved
    calibration: Calibration | None = None
    members: Annotated[int, Field(strict=True, ge=1, le=1000)] = 1
    method: MethodName = OURS
    rival: RivalSettings = RivalSettings()
    inference: Inference | None = None
    had_extra_data: bool = False  # in its own pretraining, or that of a model before it

    @property
    def settings(self) -> dict[str, Any]:
        """Returns the settings by section, with a rival's method."""
        sections = of_the_method({"network": self.network.in_use(), "rival": asdict(self.rival)}, self.method)
        return sections if self.method == OURS else {"method": self.method, **sections}


def _upgrade(fields: Fields, folder: Path) -> Fields:
    """Returns the fields of an older format as those of the newest."""
    if fields["format"] < 2:
        fields = fields | {"sha256": dict.fromkeys(_expected_files(folder))}
    if fields["format"] < 4:
        fields = fields | {"calibration": None, "members": 1}
    if fields["format"] < 5:
        fields = fields | {"method": OURS}
    if fields["format"] < 6:
        fields = fields | {"inference": None}
    if fields["format"] < 8 and fields["calibration"]:
        fields = fields | {"calibration": {**fields["calibration"], "least_suspicion": None}}
    if fields["format"] < 7:
        head = fields["network"].get("head", "")
        fields = {"had_extra_data": False, **fields, "code": [head] if is_code(head) else [], "pretrained": {}}
    return fields


def _expected_files(folder: Path) -> list[str]:
    """Returns the files that every model has, and any other weights and vocabularies that this one has."""
    present = model_files(folder)
    weights = _SHARDS_FILE if _SHARDS_FILE in present else "model.safetensors"
    expected = ["config.json", weights, HEAD_FILE, "tokenizer_config.json"]
    if not any(name.endswith((".txt", ".model", "vocab.json")) for name in present):  # no other form of vocabulary
        expected.append("tokenizer.json")
    return [*expected, *(name for name in present if _SAVED_NAME.fullmatch(name))]


_FORMAT = ModelFormat("ordering", RECORD_FILE, 8, _upgrade)


def write_record(folder: Path, record: Record) -> None:
    """Writes the manifest. Call it when all other files are written, as their checksums are taken here."""
    fields = {
        "method_version": METHOD_VERSION,
        "method": record.method,
        **record.settings,
        "calibration": asdict(record.calibration) if record.calibration else None,
        "members": record.members,
        "inference": asdict(record.inference) if record.inference else None,
        "had_extra_data": record.had_extra_data,
    }
    code = (record.network.head,) if is_code(record.network.head) else ()
    Manifest(_FORMAT, folder, fields, code).write([*model_files(folder), *(code_files(folder) if code else ())])


def read_record(folder: Path) -> Record:
    return _record(_FORMAT.read(folder))


def read_manifest(folder: Path) -> Manifest:
    """Returns the manifest, once its fields are known to be valid."""
    _record(manifest := _FORMAT.read(folder))
    return manifest


def _record(manifest: Manifest) -> Record:
    fields = manifest.fields
    with parsing(manifest.file):
        network = NetworkSettings.as_saved(dict(fields["network"]))
        if is_code(network.head) and network.head not in manifest.code:
            raise ValueError(f"its code lacks {network.head}")
        return Record(
            network,
            {name: checksum for name, checksum in manifest.checksums.items() if checksum} or None,
            calibration=Calibration(**fields["calibration"]) if fields["calibration"] else None,
            members=fields["members"],
            method=fields["method"],
            rival=RivalSettings(**fields.get("rival", {})),
            inference=Inference(**fields["inference"]) if fields["inference"] else None,
            had_extra_data=fields["had_extra_data"],
        )


def check_model(folder: Path) -> None:
    """Raises an InputError that names the first missing or damaged file."""
    read_manifest(folder).check()


def is_trained(folder: Path) -> bool:
    """Returns whether the folder holds an ordering model, whole or not, and so more than an encoder."""
    return (folder / RECORD_FILE).exists() or (folder / HEAD_FILE).exists()


def check_network(
    folder: Path, network: NetworkSettings, method: str = OURS, rival: RivalSettings = Record.rival
) -> None:
    """Refuses settings under which the trained weights would not fit, or would mean something else."""
    record = read_record(folder)
    if record.members > 1:
        raise InputError(f"{folder} is an ensemble, which can't be trained further. Name one of its seeds' models.")
    if record.method != method:
        raise InputError(f"{folder} is a trained {record.method} model, and method is {method}. {_ENCODER_ALONE}")
    if record.rival.pretrained_start != rival.pretrained_start:
        needed = f"rival.pretrained_start={_as_in_a_spec(record.rival.pretrained_start)}"
        raise InputError(f"{folder} is a {method} model that was trained with {needed}. Set that. {_ENCODER_ALONE}")
    saved = record.network
    keys = [key for key in _FIXED_BY_WEIGHTS if getattr(saved, key) != getattr(network, key)]
    if saved.has_matches and not network.match_tokens:  # they can be added to a trained model, but not taken from it
        keys.append("match_tokens")
    if keys:
        asked, needed = (
            " ".join(f"network.{key}={_as_in_a_spec(getattr(settings, key))}" for key in keys)
            for settings in (network, saved)
        )
        raise InputError(
            f"{folder} is a trained ordering model, whose weights contradict {asked}. Set {needed}. {_ENCODER_ALONE}"
        )


def _as_in_a_spec(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)
