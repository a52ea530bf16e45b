"""Times the paraphrase feature steps on random weights, with no data and no network: python -m benchmarks.feature_speed

It takes an encoder of BERT-base's size in each precision of the device, beside sentence-transformers in fp32 and
batches of 32. Ray is left out. On a CPU that needs --full: the default is a tiny one, which shows only that it runs.
"""

import argparse
import random
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sentence_transformers import CrossEncoder, SentenceTransformer
from transformers import BertConfig, BertForSequenceClassification, BertTokenizer
from transformers.utils import logging

from benchmarks.timing import seconds
from corpora.pretrained import Pretrained
from encoder_kit.precision import InferencePrecision
from paraphrase.features.extraction import load_model
from paraphrase.features.steps import Step, Texts, batches_for

WORDS = [f"palabra{number}" for number in range(2000)]
TINY = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
LOWER: dict[str, tuple[InferencePrecision, ...]] = {"cpu": ("int8",), "cuda": ("tf32", "fp16")}
WARM_UP = 128  # inputs, which are not among those timed


def random_model(folder: Path, tiny: bool) -> Pretrained:
    """A cross-encoder, whose body serves as a sentence encoder too."""
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    BertTokenizer(vocab=vocabulary, model_max_length=256).save_pretrained(folder)
    config = BertConfig(vocab_size=len(tokens), num_labels=1, **(TINY if tiny else {}))
    torch.manual_seed(0)
    BertForSequenceClassification(config).save_pretrained(folder)
    return Pretrained(str(folder), "random", folder=True)


def random_inputs(count: int, texts: int) -> list[Texts]:
    chance = random.Random(0)

    def sentence() -> str:
        return " ".join(chance.choices(WORDS, k=chance.randint(10, 60)))

    return [tuple(sentence() for _ in range(texts)) for _ in range(count)]


def rate(run: Callable[[Sequence[Texts]], object], inputs: Sequence[Texts]) -> float:
    """Inputs a second. Every `run` ends with its values on the host, so the GPU has finished."""
    run(inputs[:WARM_UP])
    return (len(inputs) - WARM_UP) / seconds(partial(run, inputs[WARM_UP:]))


def ours(step: Step, inputs: Sequence[Texts], device: str) -> tuple[float, np.ndarray]:
    """The rate, and the values."""
    model, values = load_model(step, device), []

    def run(some: Sequence[Texts]) -> None:
        for batch in batches_for(step, some, device):
            values.extend(output.value for output in model(batch))

    return rate(run, inputs), np.array(values)


def plain(step: Step, inputs: Sequence[Texts], device: str) -> float:
    def embed(model: Any, some: Sequence[Texts]) -> None:
        model.encode([text for (text,) in some], batch_size=32)

    if step.kind == "embedding":
        return rate(partial(embed, SentenceTransformer(step.pretrained.name, device=device)), inputs)
    return rate(partial(CrossEncoder(step.pretrained.name, device=device).predict, batch_size=32), inputs)


def row(step: Step, count: int, device: str) -> str:
    inputs = random_inputs(WARM_UP + count, texts=1 if step.kind == "embedding" else 2)
    cells = [step.title, "" if step.aligns else f"{plain(step, inputs, device):.0f}"]
    full_rate, full = ours(step, inputs, device)
    cells.append(f"{full_rate:.0f}")
    for precision in LOWER[device]:
        lower_rate, lower = ours(replace(step, precision=precision), inputs, device)
        cells += [f"{lower_rate:.0f}", f"{np.abs(lower - full).mean():.1e}"]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true", help="BERT-base on a CPU too")
    full = parser.parse_args().full
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    device, count = ("cuda", 4096) if torch.cuda.is_available() else ("cpu", 128)
    tiny, where = device == "cpu" and not full, "a CPU" if device == "cpu" else torch.cuda.get_device_name()
    print(f"Texts or pairs a second, {'a tiny BERT' if tiny else 'BERT-base'} on {where}")
    lower = "".join(f" {precision} | Its mean gap to fp32 |" for precision in LOWER[device])
    print(f"| Step | sentence-transformers | fp32 |{lower}\n|---" + "|--:" * (2 + 2 * len(LOWER[device])) + "|")
    with tempfile.TemporaryDirectory() as folder:
        model = random_model(Path(folder), tiny)
        print(row(Step("source_encoder", model), count, device), flush=True)
        print(row(Step("source_encoder", model, aligns=True), count // 2, device), flush=True)
        print(row(Step("cross_encoder", model), count // 2, device), flush=True)


if __name__ == "__main__":
    main()
