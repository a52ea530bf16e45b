"""Divides a batch of inputs into the groups that an encoder runs at once, and tokenises them."""

from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch

from corpora.errors import InputError, SentlabError
from encoder_kit import devices
from paraphrase.features.steps import Step, Texts

_CPU_TOKENS = 512  # enough for matrix products at full speed
_GPU_TOKENS = 16384  # with padding; the aligner keeps every layer's states
_COUNTED_AT_ONCE = 1024  # inputs: a card waits while the first of them have their tokens counted
_OUT_OF_MEMORY = ("out of memory", "can't allocate memory")  # as CTranslate2 says it, and torch on a CPU

_Input = TypeVar("_Input")
_Output = TypeVar("_Output")


class Halving:
    """Halves a model's batch whenever memory runs out, and keeps to the size that fitted."""

    def __init__(self, model_name: str) -> None:
        self._model_name = model_name
        self._size: int | None = None

    def run(self, compute: Callable[[Sequence[_Input]], list[_Output]], batch: Sequence[_Input]) -> list[_Output]:
        outputs: list[_Output] = []
        while part := batch[len(outputs) :][: self._size]:
            try:
                outputs += compute(part)
                continue
            except (MemoryError, RuntimeError) as error:
                if not _is_out_of_memory(error):
                    raise
                if len(part) == 1:
                    raise SentlabError(
                        f"{self._model_name} ran out of memory on a single input. "
                        "Give it a larger share of the GPU or the machine, or shorten the longest texts."
                    ) from error
            self._size = (len(part) + 1) // 2
            devices.free_memory()  # only out here has the exception let go of the failed pass's tensors
        return outputs


def _is_out_of_memory(error: Exception) -> bool:
    has_own_type = isinstance(error, MemoryError | torch.OutOfMemoryError)
    return has_own_type or any(words in str(error) for words in _OUT_OF_MEMORY)


class Group(NamedTuple):
    rows: np.ndarray  # places in the batch
    lengths: np.ndarray  # in tokens, before any trimming
    tokens: dict[str, Any]  # the model's input, on the CPU


def tokenised_groups(model: Any, batch: Sequence[Texts], prompt: str | None) -> Generator[Group, None, None]:
    """`model` is a SentenceTransformer or a CrossEncoder. Leave its tokenizer alone until the groups are closed."""
    if model.device.type == "cpu":
        return groups_for_a_cpu(model, batch, prompt)
    return groups_for_a_gpu(model, batch, prompt)


def groups_for_a_cpu(model: Any, batch: Sequence[Texts], prompt: str | None) -> Generator[Group, None, None]:
    """A batch is even in characters, but not in tokens. Small groups of like length waste less on padding."""
    lengths = _count_tokens(model, batch, prompt)
    count = np.clip(lengths.sum() // _CPU_TOKENS, 1, len(batch))
    for rows in np.array_split(np.argsort(lengths, kind="stable"), count):
        yield Group(rows, lengths[rows], _tokenise(model, batch, rows, prompt))


def groups_for_a_gpu(model: Any, batch: Sequence[Texts], prompt: str | None) -> Generator[Group, None, None]:
    """Groups that fill a budget of tokens. A thread makes the next one while the caller runs this one."""
    groups = _groups_within_budget(model, batch, prompt)
    with ThreadPoolExecutor(1, "tokeniser") as thread:
        coming = thread.submit(next, groups, None)
        while (group := coming.result()) is not None:
            coming = thread.submit(next, groups, None)
            yield group


def in_groups_of_tokens(texts: list[np.ndarray]) -> list[list[np.ndarray]]:
    """For a packed pass on a CPU. The texts keep their order."""
    count = np.clip(sum(map(len, texts)) // _CPU_TOKENS, 1, len(texts))
    return [[texts[row] for row in rows] for rows in np.array_split(np.arange(len(texts)), count)]


def within_budget(lengths: np.ndarray, budget: int) -> list[np.ndarray]:
    """Places in `lengths`, longest first, in groups of at most `budget` tokens once padded. A longer one goes alone."""
    order = np.argsort(-lengths, kind="stable")
    groups, start = [], 0
    while start < len(order):
        size = max(1, budget // max(1, lengths[order[start]]))
        groups.append(order[start : start + size])
        start += size
    return groups


def _groups_within_budget(model: Any, batch: Sequence[Texts], prompt: str | None) -> Iterator[Group]:
    by_characters = np.argsort([-sum(map(len, texts)) for texts in batch], kind="stable")
    for start in range(0, len(batch), _COUNTED_AT_ONCE):
        counted = by_characters[start : start + _COUNTED_AT_ONCE]
        lengths = _count_tokens(model, [batch[row] for row in counted], prompt)
        for places in within_budget(np.minimum(lengths, model.max_seq_length), _GPU_TOKENS):
            rows = counted[places]
            yield Group(rows, lengths[places], _tokenise(model, batch, rows, prompt))


def _count_tokens(model: Any, batch: Sequence[Texts], prompt: str | None) -> np.ndarray:
    columns = [list(column) for column in zip(*batch, strict=True)]
    columns[0] = [(prompt or "") + text for text in columns[0]]
    return np.array(list(map(len, model.tokenizer(*columns, truncation=False, verbose=False)["input_ids"])))


def _tokenise(model: Any, batch: Sequence[Texts], rows: np.ndarray, prompt: str | None) -> dict[str, Any]:
    chosen = [batch[row] for row in rows]
    return model.preprocess([texts[0] if len(texts) == 1 else texts for texts in chosen], prompt=prompt)


def check_finite(step: Step, values: np.ndarray) -> np.ndarray:
    if np.isfinite(values).all():
        return values
    problem = f"{step.pretrained.name} gave values that are not finite"
    if step.precision == "fp16":
        raise InputError(
            f"{problem} in fp16, whose range is too small for some models. "
            "Set precision=fp32 in a spec, or pass --precision fp32 to predict or mine."
        )
    raise InputError(f"{problem}. Its weights may be damaged.")
