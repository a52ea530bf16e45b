"""What a model card says of an ordering model."""

from dataclasses import asdict
from pathlib import Path

from coherence.model.saved import read_record
from corpora.user_code import is_code
from jobs.task import Description

_LIMITS = (
    "Figures on `dev` flatter, since the best epoch was chosen on those documents.",
    "It rates only the order, and does not notice a false or pointless sentence.",
    "The sentences of a document that is too long for the encoder are trimmed, and its order is then poorer.",
    "`transformers` alone loads only the encoder. The head that orders needs sentlab.",
)


def describe(folder: Path) -> Description:
    record = read_record(folder)
    network, limits = record.network, list(_LIMITS)
    if record.calibration:
        limits.append(
            f"Its confidence holds for text like the {record.calibration.documents} documents it was fitted on."
        )
    else:
        limits.append("Its confidence is uncalibrated.")
    if record.members > 1:
        limits.append(f"It is an ensemble of {record.members} models, and takes the time and memory of all of them.")
    return Description(
        purpose="This model puts the sentences of a document in order, and rates the order that they are in.",
        example='print(model.order(["She left.", "Ana went in."]))',
        limits=limits,
        settings={"network": asdict(network)},
        pretrained={},
        runs_code=is_code(network.head),
    )
