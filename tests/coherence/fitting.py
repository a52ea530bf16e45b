"""Short runs of the training loop."""

import torch

from coherence.encoding.tokens import tokenize
from coherence.evaluation import evaluate, shuffle_documents
from coherence.settings import AugmentSettings, Settings, TrainSettings
from coherence.training.loop import train
from tests.tiny_encoders import learnable_documents

FEW = learnable_documents(10, 0)
DEV = learnable_documents(20, 1)
_OPTIONS = ("on_epoch", "on_progress", "on_note", "checkpoints", "graphs")


def fit(model, documents=FEW, dev=DEV, *, seed=0, remove=0, device="cpu", **rest):
    """`rest` holds training settings, and options of `train`."""
    options = {name: rest.pop(name) for name in _OPTIONS if name in rest}
    settings = Settings(train=TrainSettings(**{"learning_rate": 3e-3, **rest}), augment=AugmentSettings(100, remove))
    corpus = tokenize(model.tokenizer, [document.sentences for document in documents])
    return train(model, corpus, shuffle_documents(model, dev), settings, seed=seed, device=device, **options)


def judge(model, documents):
    return evaluate(model, documents, Settings(), device="cpu")


def assert_same_weights(actual, expected):
    torch.testing.assert_close(actual, expected, atol=0, rtol=0)


def limit_memory(model, documents):
    """Fail a larger training batch at the end of its backward pass, when most gradients have been written."""

    def fail(gradient):
        raise torch.OutOfMemoryError

    def watch(module, inputs, output):
        if model.training and sizes[-1] > documents:
            output.register_hook(fail)

    sizes = []
    model.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0].tokens.counts)))
    model.encoder.embeddings.LayerNorm.register_forward_hook(watch)
