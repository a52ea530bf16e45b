"""What a model card says of an ordering model."""

from dataclasses import asdict
from pathlib import Path

from coherence.model.saved import read_record
from corpora.user_code import is_code
from jobs.task import Description

_LIMITS = (
    "Figures on `dev` flatter, since the best epoch was chosen on those documents.",
    "It rates only the order, and does not notice a false or pointless sentence.",
    "Its confidence is uncalibrated.",
    "The sentences of a document that is too long for the encoder are trimmed, and its order is then poorer.",
    "`transformers` alone loads only the encoder. The head that orders needs sentlab.",
)


def describe(folder: Path) -> Description:
    network = read_record(folder).network
    return Description(
        purpose="This model puts the sentences of a document in order, and rates the order that they are in.",
        example='print(model.order(["She left.", "Ana went in."]))',
        limits=_LIMITS,
        settings={"network": asdict(network)},
        pretrained={},
        runs_code=is_code(network.head),
    )
