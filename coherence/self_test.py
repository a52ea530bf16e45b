"""Tries the training step on made-up documents and random weights: is it right on this device, and how fast is it?"""

import copy
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from transformers import BertConfig, BertModel, BertTokenizer

from coherence.augment import EpochExamples, Example
from coherence.loading import build
from coherence.network import MarkerModel
from coherence.settings import RECIPES, Settings
from coherence.training import Optimizer
from corpora import Document
from encoder_kit import attention, devices, layouts
from encoder_kit.loading import write_encoder
from encoder_kit.tokens import TokenizedDocuments

_SETTINGS = RECIPES["best"]  # its step has all that the others' have
_VOCABULARY = 8000
_SPECIAL_TOKENS = ("[PAD]", "[CLS]", "[SEP]", "[UNK]", "[MASK]")
_TINY, _SMALL, _BASE = (2, 128), (6, 384), (12, 768)  # layers and width
TIMED = {"cuda": (_BASE, 10, 100), "cpu": (_SMALL, 1, 2)}  # the size, the steps to warm up, and the steps to time
_COMPARED_STEPS = 6
_COMPARED_RATE = 1e-4
_STIR = 0.08
# The largest share by which a loss and the mean gradient may differ from those of fp32 on the CPU.
_TOLERANCES = {"fp32": (1e-3, 0.01), "fp16": (0.01, 0.05), "bf16": (0.02, 0.05)}


@dataclass(frozen=True)
class Comparison:
    precision: str
    forward_path: str
    attention: str
    loss_gap: float
    gradient_gap: float
    notes: list[str]

    @property
    def agrees(self) -> bool:
        loss, gradient = _TOLERANCES[self.precision]
        return self.loss_gap <= loss and self.gradient_gap <= gradient


@dataclass(frozen=True)
class Speed:
    layers: int
    width: int
    precision: str
    forward_path: str
    milliseconds: float  # a step
    documents_a_second: float


def compare_with_cpu(device: torch.device, precision: str) -> Comparison:
    """Returns how far several steps without dropout differ from the CPU's. All but the first may be replays."""
    corpus, batches = _made_up(_COMPARED_STEPS)
    model = _random_model(*_TINY, dropout=0.0)
    stir = torch.Generator().manual_seed(0)
    for weight in model.encoder.parameters():  # at their start, attention is so nearly uniform that a fault hides
        weight.data += _STIR * torch.randn(weight.shape, generator=stir)
    notes: list[str] = []

    def train(optimizer: Optimizer) -> tuple[torch.Tensor, torch.Tensor]:
        losses = torch.stack([optimizer.step(batch, _COMPARED_RATE) for batch in batches]).cpu()
        moments = optimizer.copy_state()["adam"]["state"]
        optimizer.close()
        return losses, torch.cat([moments[key]["exp_avg"].flatten() for key in sorted(moments)])

    settings = replace(_SETTINGS.train, head_rate=1.0)
    expected_losses, expected_gradient = train(Optimizer(copy.deepcopy(model), corpus, settings, "fp32"))
    optimizer = Optimizer(model.to(device), corpus, settings, precision, on_note=notes.append)
    if precision == "fp16":  # a step that overflows is skipped, and the CPU would be a step ahead
        optimizer.load_state({**optimizer.copy_state(), "scaler": {"scale": 256.0, "_growth_tracker": 0}})
    losses, gradient = train(optimizer)
    kernel = (model.device, devices.HALF_TYPES[precision], layouts.layers(model.encoder)[0].head_size)
    return Comparison(
        precision,
        optimizer.forward_path,
        "flash" if attention.uses_flash(*kernel) else "masked",
        (losses / expected_losses - 1).abs().max().item(),
        ((gradient - expected_gradient).norm() / expected_gradient.norm()).item(),
        notes,
    )


def time_steps(device: torch.device) -> Speed:
    """Returns the speed of an encoder of BERT-base's size on a GPU, and of MiniLM's on a CPU."""
    size, untimed, timed = TIMED[device.type]
    precision = devices.precision_on(device, "auto")
    corpus, batches = _made_up(untimed + timed)
    optimizer = Optimizer(_random_model(*size, dropout=0.1).to(device), corpus, _SETTINGS.train, precision)

    def seconds(some: list[list[Example]]) -> float:
        started = time.perf_counter()
        losses = [optimizer.step(batch, _SETTINGS.train.learning_rate) for batch in some]
        losses[-1].item()  # waits for a GPU
        return time.perf_counter() - started

    seconds(batches[:untimed])
    step = seconds(batches[untimed:]) / timed
    optimizer.close()
    return Speed(*size, precision, optimizer.forward_path, 1000 * step, _SETTINGS.train.batch_size / step)


def tiny_trial(folder: Path) -> tuple[Settings, dict[str, tuple[Document, ...]]]:
    """Writes an encoder into `folder`. Returns the settings and the splits of a trial that takes it a second or two."""
    _write_random_encoder(folder, *_TINY, dropout=0.1)
    rng = np.random.default_rng(0)

    def document(number: int) -> Document:
        """A sentence's first word gives its place away."""
        sentences = ([place, *rng.integers(4, 100, 5)] for place in range(4))
        return Document(str(number), tuple(" ".join(f"w{word}" for word in words) for words in sentences))

    train = replace(_SETTINGS.train, max_epochs=2, learning_rate=1e-3, head_rate=1.0)
    settings = replace(_SETTINGS, network=replace(_SETTINGS.network, hidden_size=_TINY[1]), train=train)
    return settings, {"train": tuple(map(document, range(12))), "dev": tuple(map(document, range(12, 20)))}


def _made_up(steps: int) -> tuple[TokenizedDocuments, list[list[Example]]]:
    """Returns documents of 5 to 8 sentences and about 180 tokens, like abstracts, and batches of one shape."""
    rng, size = np.random.default_rng(0), _SETTINGS.train.batch_size
    counts = rng.integers(5, 9, steps * size)
    lengths = np.concatenate([1 + rng.multinomial(rng.integers(165, 185) - 2 * n, [1 / n] * n) for n in counts])
    tokens = rng.integers(len(_SPECIAL_TOKENS), _VOCABULARY, lengths.sum(), dtype=np.int32)
    corpus = TokenizedDocuments(tokens, np.cumsum([0, *lengths]), np.cumsum([0, *counts]))
    examples = EpochExamples(corpus, _SETTINGS.augment, 512, seed=0, epoch=1)
    return corpus, [examples.batch(step, size) for step in range(steps)]


def _random_model(layers: int, width: int, dropout: float) -> MarkerModel:
    """Returns a model that is loaded from a folder as a trial's is, since loading decides which code a GPU runs."""
    network = replace(_SETTINGS.network, hidden_size=width, attention_dropout=0.0)
    with tempfile.TemporaryDirectory(prefix="sentlab-") as folder:
        _write_random_encoder(Path(folder), layers, width, dropout)
        model = build(folder, network, seed=0)
    assert isinstance(model, MarkerModel)
    return model.train()


def _write_random_encoder(folder: Path, layers: int, width: int, dropout: float) -> None:
    config = BertConfig(
        vocab_size=_VOCABULARY,
        num_hidden_layers=layers,
        hidden_size=width,
        num_attention_heads=width // 64,
        intermediate_size=4 * width,
        hidden_dropout_prob=dropout,
        attention_probs_dropout_prob=0.0,
    )
    words = [*_SPECIAL_TOKENS, *(f"w{number}" for number in range(_VOCABULARY - len(_SPECIAL_TOKENS)))]
    tokenizer = BertTokenizer(vocab={word: index for index, word in enumerate(words)})
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        write_encoder(BertModel(config, add_pooling_layer=False), tokenizer, folder)
