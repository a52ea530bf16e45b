"""Goes through what takes most memory in a trial, on its longest documents, so that the peak can be read."""

import numpy as np

from coherence.orderer import Orderer
from coherence.own_code import NO_CODE, OwnCode
from coherence.settings import AugmentSettings, Settings
from coherence.training.augment import EpochExamples
from coherence.training.optimizer import Optimizer
from encoder_kit import devices
from encoder_kit.encoding.tokens import TokenizedDocuments

_EVALUATED = 256  # documents; enough to fill a batch of evaluation


def rehearse(
    model: Orderer,
    corpus: TokenizedDocuments,
    dev: TokenizedDocuments,
    settings: Settings,
    graphs: bool,
    code: OwnCode = NO_CODE,
) -> None:
    """On the model's device. It leaves the weights changed."""
    precision = devices.precision_on(model.device, settings.train.precision)
    optimizer = Optimizer(model.train(), corpus, settings.train, precision, code=code, graphs=graphs)
    size = settings.train.batch_size
    for measure in (corpus.joint_lengths(), np.diff(corpus.document_starts)):  # most tokens, then most sentences
        largest = corpus.select(np.argsort(-measure)[:size])
        examples = EpochExamples(largest, AugmentSettings(0, 0), model.capacity, seed=0, epoch=1)
        batch = [examples[index % len(examples)] for index in range(size)]
        for _ in range(2):  # eagerly; then recorded, and checked by an eager step beside the graph's memory
            optimizer.step(batch, settings.train.learning_rate)
    model.decode(dev.select(np.argsort(-dev.joint_lengths())[:_EVALUATED]))
    optimizer.close()
