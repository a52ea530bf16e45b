"""What a model card says of an ordering model."""

from pathlib import Path

from coherence.methods import METHODS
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
    method = METHODS[record.method]
    if not method.gives_scores:
        limits.append(f"Its method, {record.method}, can't rate a text: `score` gives null.")
    if not method.gives_confidence:
        limits.append("It gives no confidence.")
    elif record.calibration:
        limits.append(
            f"Its confidence holds for text like the {record.calibration.documents} documents it was fitted on."
        )
    else:
        limits.append("Its confidence is uncalibrated.")
    if record.members > 1:
        limits.append(f"It is an ensemble of {record.members} models, and takes the time and memory of all of them.")
    rates = ", and rates the order that they are in" if method.gives_scores else ""
    return Description(
        purpose=f"This model puts the sentences of a document in order{rates}.",
        example='print(model.order(["She left.", "Ana went in."]))',
        limits=limits,
        settings=record.settings,
        pretrained={},
        runs_code=is_code(network.head),
        had_extra_data=record.had_extra_data,
    )
