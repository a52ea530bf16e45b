"""Sentence embeddings and cross-encoder scores. An input longer than the model reads is flagged as trimmed."""

from collections.abc import Sequence

import numpy as np
import torch
from sentence_transformers import CrossEncoder, SentenceTransformer
from transformers import AutoConfig

from corpora.errors import InputError
from corpora.pretrained import Pretrained
from paraphrase.steps import Output, Texts


class Embedder:
    def __init__(self, pretrained: Pretrained, device: str) -> None:
        self._name = pretrained.name
        self._model = SentenceTransformer(
            pretrained.name, device=device, model_kwargs={"dtype": torch.float32}, **pretrained.load_arguments
        )

    def __call__(self, inputs: Sequence[Texts]) -> list[Output]:
        vectors = self._model.encode([text for (text,) in inputs], batch_size=len(inputs), show_progress_bar=False)
        return _outputs(self._name, self._model, inputs, vectors)


class CrossScorer:
    def __init__(self, pretrained: Pretrained, device: str) -> None:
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

    def __call__(self, inputs: Sequence[Texts]) -> list[Output]:
        scores = self._model.predict(list(inputs), batch_size=len(inputs), show_progress_bar=False)
        return _outputs(self._name, self._model, inputs, scores)


def _outputs(
    name: str, model: SentenceTransformer | CrossEncoder, inputs: Sequence[Texts], values: np.ndarray
) -> list[Output]:
    if not np.isfinite(values).all():
        raise InputError(f"{name} gave values that are not finite. Its weights may be damaged.")
    columns = [list(column) for column in zip(*inputs, strict=True)]
    tokens = model.tokenizer(*columns, truncation=False, verbose=False)["input_ids"]
    return [
        Output(value, "trimmed" if len(row) > model.max_seq_length else "")
        for value, row in zip(values.astype(np.float32), tokens, strict=True)
    ]
