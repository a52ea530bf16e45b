"""Short runs of the training loop."""

import torch

from coherence.evaluation import evaluate_shuffled, shuffle_documents
from coherence.settings import AugmentSettings, EvaluateSettings, Settings, TrainSettings, TrialConfig
from coherence.training import Listener, TrialData, train
from encoder_kit.checkpoint import NO_CHECKPOINTS
from tests.tiny_encoders import learnable_documents

FEW = learnable_documents(10, 0)
DEV = learnable_documents(20, 1)


def fit(model, documents=FEW, dev=DEV, *, seed=0, remove=0, device="cpu", graphs=True, exact=False, **rest):
    """`rest` holds training settings, and any checkpoints and callbacks of a listener."""
    checkpoints = rest.pop("checkpoints", NO_CHECKPOINTS)
    listener = Listener(**{name: rest.pop(name) for name in Listener._fields if name in rest})
    settings = Settings(train=TrainSettings(**{"learning_rate": 3e-3, **rest}), augment=AugmentSettings(100, remove))
    config = TrialConfig(settings, seed, exact=exact, cuda_graphs=graphs)
    return train(model.to(device), TrialData.of(model, documents, dev), config, checkpoints, listener)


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
