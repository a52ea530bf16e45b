"""Sentence embeddings and cross-encoder scores. An input longer than the model reads is flagged as trimmed."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from sentence_transformers import CrossEncoder, SentenceTransformer
from transformers import AutoConfig

from corpora.errors import InputError
from corpora.pretrained import Pretrained
from paraphrase.steps import Output, Texts

_CPU_TOKENS = 512  # enough for matrix products at full speed
_GPU_TOKENS = 32768  # with padding; the aligner keeps every layer's states


class Embedder:
    def __init__(self, pretrained: Pretrained, device: str, int8: bool) -> None:
        self._name = pretrained.name
        self._model = load_sentence_encoder(pretrained, device, int8)

    def __call__(self, inputs: Sequence[Texts]) -> list[Output]:
        return outputs_by_length(self._model, inputs, self._run)

    def _run(self, inputs: list[Texts]) -> np.ndarray:
        texts = [text for (text,) in inputs]
        return check_finite(self._name, self._model.encode(texts, batch_size=len(texts), show_progress_bar=False))


class CrossScorer:
    def __init__(self, pretrained: Pretrained, device: str, int8: bool) -> None:
        config = AutoConfig.from_pretrained(pretrained.name, **pretrained.load_arguments)
        # A plain encoder would load too, under a random head.
        has_head = any(name.endswith("ForSequenceClassification") for name in config.architectures or ())
        if not has_head or config.num_labels != 1:
            raise InputError(
                f"{pretrained.name} is not a cross-encoder that gives one score for a pair. "
                "Set pretrained.cross_encoder to one, such as cross-encoder/stsb-roberta-large."
            )
        self._name = pretrained.name
        self._model = CrossEncoder(
            pretrained.name,
            device=device,
            activation_fn=torch.nn.Sigmoid(),  # left to the model, the scale would differ from one to the next
            model_kwargs={"dtype": torch.float32},
            **pretrained.load_arguments,
        )
        if int8:
            _quantise(self._model, pretrained)

    def __call__(self, inputs: Sequence[Texts]) -> list[Output]:
        return outputs_by_length(self._model, inputs, self._run)

    def _run(self, inputs: list[Texts]) -> np.ndarray:
        return check_finite(self._name, self._model.predict(inputs, batch_size=len(inputs), show_progress_bar=False))


def load_sentence_encoder(pretrained: Pretrained, device: str, int8: bool) -> SentenceTransformer:
    model = SentenceTransformer(
        pretrained.name, device=device, model_kwargs={"dtype": torch.float32}, **pretrained.load_arguments
    )
    if int8:
        _quantise(model, pretrained)
    return model


def check_finite(name: str, values: np.ndarray) -> np.ndarray:
    if not np.isfinite(values).all():
        raise InputError(f"{name} gave values that are not finite. Its weights may be damaged.")
    return values.astype(np.float32, copy=False)


def _quantise(model: SentenceTransformer | CrossEncoder, pretrained: Pretrained) -> None:
    from paraphrase.converted import run_in_int8

    run_in_int8(model.transformers_model.base_model, pretrained)


def outputs_by_length(
    model: SentenceTransformer | CrossEncoder, inputs: Sequence[Texts], run: Callable[[list[Texts]], Any]
) -> list[Output]:
    columns = [list(column) for column in zip(*inputs, strict=True)]
    lengths = np.array(list(map(len, model.tokenizer(*columns, truncation=False, verbose=False)["input_ids"])))
    # A batch is even in characters, but not in tokens. On a CPU, smaller groups of like length waste less on padding.
    order = np.argsort(lengths, kind="stable")
    padded = len(inputs) * min(lengths.max(), model.max_seq_length)
    wanted = lengths.sum() // _CPU_TOKENS if model.device.type == "cpu" else -(-padded // _GPU_TOKENS)
    groups = np.clip(wanted, 1, len(inputs))
    values = [value for rows in np.array_split(order, groups) for value in run([inputs[row] for row in rows])]
    return [
        Output(values[place], "trimmed" if length > model.max_seq_length else "")
        for place, length in zip(np.argsort(order), lengths, strict=True)
    ]
