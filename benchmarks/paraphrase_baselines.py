"""What the paper's features would cost in a plain script on transformers and sentence-transformers.

That takes hours, so each stage is timed on a sample of its batches of 32 and scaled up. Loading is left out.
"""

import random
from collections.abc import Callable, Sequence
from functools import partial
from statistics import fmean
from typing import Any

from sentence_transformers import CrossEncoder, SentenceTransformer
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from benchmarks.timing import seconds
from paraphrase.features.steps import Step

BATCH = 32
_SORTED_BATCHES = 4


def translation_seconds(step: Step, texts: Sequence[str], batches: int, chance: random.Random) -> float:
    """In random batches of the file's order. Outputs are capped at twice the batch's longest prompt."""
    assert step.translation
    tokenizer = AutoTokenizer.from_pretrained(step.pretrained.name)
    model = AutoModelForSeq2SeqLM.from_pretrained(step.pretrained.name)

    def translate(prompts: list[str]) -> None:
        tokens = tokenizer(prompts, padding=True, return_tensors="pt")
        tokenizer.batch_decode(model.generate(**tokens, max_new_tokens=2 * tokens["input_ids"].shape[1]))

    prompts = [f"{step.translation.prefix}{text}" for text in texts]
    starts = chance.sample(range(0, len(texts) - BATCH + 1, BATCH), batches)
    return _scaled(translate, prompts, starts)


def encoding_seconds(step: Step, inputs: Sequence[Any]) -> float:
    """sentence-transformers sorts a whole call by length, so the batches are evenly spaced along that order."""
    is_cross = step.kind == "cross-encoding"
    model = (CrossEncoder if is_cross else SentenceTransformer)(step.pretrained.name, device="cpu")
    run = partial(model.predict if is_cross else model.encode, batch_size=BATCH, show_progress_bar=False)
    ordered = sorted(inputs, key=lambda texts: len("".join(texts)))
    run(ordered[:2])
    starts = [int((part + 0.5) / _SORTED_BATCHES * (len(ordered) - BATCH)) for part in range(_SORTED_BATCHES)]
    return _scaled(run, ordered, starts)


def _scaled(run: Callable[[list[Any]], object], inputs: list[Any], starts: list[int]) -> float:
    return fmean(seconds(partial(run, inputs[start : start + BATCH])) for start in starts) * len(inputs) / BATCH
