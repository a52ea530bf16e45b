"""Times the paraphrase feature steps on random weights, with no data and no network: python -m benchmarks.feature_speed

On a card it takes an encoder of BERT-base's size, in fp32 and fp16, beside sentence-transformers in fp32 and batches
of 32. On a CPU it takes a tiny one in fp32, which shows only that it runs. Ray is left out.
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
from paraphrase.features.loading import load_model
from paraphrase.features.steps import Step, Texts, batches_for

WORDS = [f"palabra{number}" for number in range(2000)]
TINY = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
WARM_UP = 128  # inputs, which are not among those timed


def random_model(folder: Path, device: str) -> Pretrained:
    """A cross-encoder, whose body serves as a sentence encoder too."""
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    BertTokenizer(vocab=vocabulary, model_max_length=256).save_pretrained(folder)
    config = BertConfig(vocab_size=len(tokens), num_labels=1, **(TINY if device == "cpu" else {}))
    torch.manual_seed(0)
    BertForSequenceClassification(config).save_pretrained(folder)
    return Pretrained(str(folder), "random", folder=True)


def random_inputs(count: int, texts: int) -> list[Texts]:
    chance = random.Random(0)

    def sentence() -> str:
        return " ".join(chance.choices(WORDS, k=chance.randint(10, 60)))

    return [tuple(sentence() for _ in range(texts)) for _ in range(count)]


def rate(run: Callable[[Sequence[Texts]], object], inputs: Sequence[Texts]) -> float:
    """Inputs a second. Every `run` ends with its values on the host, so the card has finished."""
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
    cells += [f"{full_rate:.0f}", "", ""]
    if device != "cpu":
        half_rate, half = ours(replace(step, half=True), inputs, device)
        cells[-2:] = f"{half_rate:.0f}", f"{np.abs(half - full).mean():.1e}"
    return f"| {' | '.join(cells)} |"


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    device, count = ("cuda", 4096) if torch.cuda.is_available() else ("cpu", 128)
    where = f"BERT-base on {torch.cuda.get_device_name()}" if device == "cuda" else "a tiny BERT on a CPU"
    print(f"Texts or pairs a second, {where}")
    print("| Step | sentence-transformers | fp32 | fp16 | Mean gap, fp16 to fp32 |\n|---" + "|--:" * 4 + "|")
    with tempfile.TemporaryDirectory() as folder:
        model = random_model(Path(folder), device)
        print(row(Step("source_encoder", model), count, device), flush=True)
        print(row(Step("source_encoder", model, aligns=True), count // 2, device), flush=True)
        print(row(Step("cross_encoder", model), count // 2, device), flush=True)


if __name__ == "__main__":
    main()
