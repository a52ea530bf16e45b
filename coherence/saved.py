"""A saved model's record, `ordering.json`, and the check that its files are whole. Imports no torch.

Format 1 has no checksums, so only the structure of its files is checked. Format 3 is format 2 with a user's head,
whose source is in the folder. Format 4 adds token matches, the calibration and the number of an ensemble's members; the
weights of all members but the first are in the head's file. Format 5 adds a rival's method and settings, and format 6
the precision of bulk inference.
"""

import json
import re
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, ValidationError
from pydantic.dataclasses import dataclass
from safetensors import SafetensorError, safe_open

from coherence.settings import METHOD_VERSION, OURS, MethodName, NetworkSettings, RivalSettings, of_the_method
from corpora.errors import InputError, Unreadable, first_line
from corpora.pretrained import file_hash, model_files, visible_files
from corpora.saved_model import copy_model_files
from corpora.user_code import CODE_FOLDER, copy_needed_code, is_code
from encoder_kit.precision import InferencePrecision

FORMAT = 6
RECORD_FILE = "ordering.json"
HEAD_FILE = "head.safetensors"
_FIXED_BY_WEIGHTS = ("readout", "head", "hidden_size", "segment_embedding")  # of the network's settings
_ENCODER_ALONE = f"To start from its encoder alone, use a copy without {RECORD_FILE} and {HEAD_FILE}."

_WEIGHTS_FILE = "model.safetensors"
_SHARDS_FILE = "model.safetensors.index.json"
_SAVED_NAME = re.compile(
    r"model-\d+-of-\d+\.safetensors|tokenizer\.json|vocab\.(txt|json)|merges\.txt|s\w*piece.*\.model"
)
_MAY_BE_EMPTY = ("merges.txt",)


@dataclass(frozen=True)
class Calibration:
    temperature: Annotated[float, Field(gt=0, allow_inf_nan=False)]  # divides the scores, for a confidence
    least_gain: Annotated[float, Field(ge=0, allow_inf_nan=False)]  # a sentence whose move gains more is out of place
    documents: int  # of validation, on which these were fitted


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
    checksums: dict[str, str] | None  # SHA-256 by file name
    calibration: Calibration | None = None
    members: Annotated[int, Field(strict=True, ge=1, le=1000)] = 1
    method: MethodName = OURS
    rival: RivalSettings = RivalSettings()
    inference: Inference | None = None
    had_extra_data: bool = False  # in its own pretraining, or that of a model before it

    @property
    def settings(self) -> dict[str, Any]:
        """By section, with a rival's method."""
        sections = of_the_method({"network": self.network.in_use(), "rival": asdict(self.rival)}, self.method)
        return sections if self.method == OURS else {"method": self.method, **sections}


def is_trained(folder: Path) -> bool:
    """Whether the folder holds an ordering model, whole or not, and so more than an encoder."""
    return (folder / RECORD_FILE).exists() or (folder / HEAD_FILE).exists()


def write_record(folder: Path, model: Record) -> None:
    """Call it when all other files are written. Their checksums are taken here."""
    names = [name for name in model_files(folder) if name != RECORD_FILE]
    names += _code_files(folder, model.network)
    record = {
        "format": FORMAT,
        "method_version": METHOD_VERSION,
        "method": model.method,
        **model.settings,
        "sha256": {name: file_hash(folder / name).hex() for name in names},
        "calibration": asdict(model.calibration) if model.calibration else None,
        "members": model.members,
        "inference": asdict(model.inference) if model.inference else None,
        **({"had_extra_data": True} if model.had_extra_data else {}),
    }
    (folder / RECORD_FILE).write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")


def read_record(folder: Path) -> Record:
    file = folder / RECORD_FILE
    if not file.is_file():
        raise InputError(f"{folder} is not a saved ordering model: there is no {file}.")
    try:
        record = json.loads(file.read_text(encoding="utf-8"))
        if (found := record["format"]) not in range(1, FORMAT + 1):
            raise Unreadable(f"{folder} has format {found}, and this sentlab reads up to {FORMAT}. Upgrade sentlab.")
        network = NetworkSettings.as_saved(dict(record["network"]))
        checksums = None if found == 1 else dict(record["sha256"])
        if found < 4:
            return Record(network, checksums)
        calibration = None if record["calibration"] is None else Calibration(**record["calibration"])
        method, rival = (record["method"], record.get("rival", {})) if found >= 5 else (OURS, {})
        inference = Inference(**record["inference"]) if found >= 6 and record["inference"] else None
        members, had_extra_data = record["members"], record.get("had_extra_data", False)
        return Record(
            network, checksums, calibration, members, method, RivalSettings(**rival), inference, had_extra_data
        )
    except OSError as error:
        raise Unreadable(f"{file} can't be read: {error.strerror}.") from error
    except ValidationError as error:
        faults = (f"{fault['loc'][0]} is {fault['input']!r}: {fault['msg'].lower()}" for fault in error.errors())
        raise InputError(f"{file} is damaged: {'; '.join(faults)}.") from error
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{file} is damaged: {type(error).__name__}: {first_line(error)}.") from error


def check_model(folder: Path) -> None:
    """Raises an InputError that names the first missing or damaged file. Added files are no damage, but for code."""
    record = read_record(folder)
    checksums = record.checksums
    for name in _code_files(folder, record.network):
        if name.endswith(".py") and name not in (checksums or ()):  # it could be imported in place of a saved one
            raise InputError(f"The model in {folder} is damaged: {name} was not saved with it.")
    for name in _expected_files(folder) if checksums is None else checksums:
        try:
            fault = _fault(folder / name, None if checksums is None else checksums[name])
        except OSError as error:
            raise Unreadable(f"{folder / name} can't be read: {error.strerror or first_line(error)}.") from error
        except (ValueError, SafetensorError) as error:
            fault = f"can't be read ({first_line(error)})"
        if fault:
            raise InputError(f"The model in {folder} is damaged: {name} {fault}.")


def export_model(folder: Path, target: Path) -> None:
    """Copies a whole model, less code that its head does not need.

    Its files keep their bytes unless they name a path, so a trial hashes both alike.
    """
    record = read_record(folder)
    code = _code_files(folder, record.network)
    copy_model_files(folder, target, without=code)
    if code:
        copy_needed_code(folder, [record.network.head], target)
    names = [name for name in record.checksums or () if name not in code] + _code_files(target, record.network)
    checksums = {name: file_hash(target / name).hex() for name in names}
    if record.checksums and checksums != record.checksums:
        fields = json.loads((folder / RECORD_FILE).read_bytes()) | {"sha256": checksums}
        (target / RECORD_FILE).write_text(json.dumps(fields, indent=2) + "\n", encoding="utf-8")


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


def _code_files(folder: Path, network: NetworkSettings) -> list[str]:
    """The source of a user's head, and its data."""
    names = visible_files(folder / CODE_FOLDER) if is_code(network.head) else []
    return [f"{CODE_FOLDER}/{name}" for name in names if "__pycache__" not in name.split("/")]


def _expected_files(folder: Path) -> list[str]:
    """Those that every model has, and any other weights and vocabularies that this one has."""
    present = model_files(folder)
    weights = _SHARDS_FILE if _SHARDS_FILE in present else _WEIGHTS_FILE
    expected = ["config.json", weights, HEAD_FILE, "tokenizer_config.json"]
    if not any(name.endswith((".txt", ".model", "vocab.json")) for name in present):  # no other form of vocabulary
        expected.append("tokenizer.json")
    return list(dict.fromkeys([*expected, *(name for name in present if _SAVED_NAME.fullmatch(name))]))


def _fault(file: Path, checksum: str | None) -> str | None:
    if not file.is_file():
        return "is missing"
    if checksum is not None and checksum == file_hash(file).hex():
        return None
    if file.stat().st_size == 0 and file.name not in _MAY_BE_EMPTY:
        return "is empty"
    if checksum is not None:
        return "is not the file that was saved"
    if file.suffix == ".json":
        json.loads(file.read_bytes())
    elif file.suffix == ".safetensors":
        file.open("rb").close()  # safetensors would call a file that we may not read missing
        with safe_open(file, "numpy"):  # opening checks the header against the file's length
            pass
    return None
