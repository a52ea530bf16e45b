"""Short runs of the training loop."""

import math

import torch

from coherence.evaluation import evaluate_shuffled, shuffle_documents
from coherence.settings import AugmentSettings, EvaluateSettings, Settings, TrainSettings
from coherence.training import train
from encoder_kit.checkpoint import Checkpoints
from encoder_kit.tokens import tokenize
from tests.tiny_encoders import learnable_documents

FEW = learnable_documents(10, 0)
DEV = learnable_documents(20, 1)
_OPTIONS = {
    "on_epoch": lambda epoch: None,
    "on_progress": lambda steps, total: None,
    "on_note": lambda note: None,
    "checkpoints": Checkpoints(math.inf, lambda state: None),
    "graphs": True,
    "exact": False,
}


def fit(model, documents=FEW, dev=DEV, *, seed=0, remove=0, device="cpu", **rest):
    """`rest` holds training settings, and options of `train`."""
    options = {name: rest.pop(name, default) for name, default in _OPTIONS.items()}
    settings = Settings(train=TrainSettings(**{"learning_rate": 3e-3, **rest}), augment=AugmentSettings(100, remove))
    corpus = tokenize(model.tokenizer, [document.sentences for document in documents])
    return train(model, corpus, shuffle_documents(model, dev), settings, seed=seed, device=device, **options)


def judge(model, documents, device="cpu", **settings):
    return evaluate_shuffled(model.to(device), shuffle_documents(model, documents), EvaluateSettings(**settings))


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
