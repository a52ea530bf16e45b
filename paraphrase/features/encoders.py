"""Sentence embeddings and cross-encoder scores. An input longer than the model reads is flagged as trimmed."""

from collections.abc import Callable, Sequence
from contextlib import closing, nullcontext
from typing import Any

import numpy as np
import torch
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.util import batch_to_device
from torch.nn.attention import SDPBackend, sdpa_kernel

from corpora.errors import InputError
from encoder_kit.model.loading import load_config, load_sentence_model
from paraphrase.features.batching import tokenised_groups
from paraphrase.features.steps import Output, Step, Texts

# Left to itself, torch takes cuDNN's for half precision on recent cards, and that makes a plan for each new shape.
_ATTENTION_WITHOUT_CUDNN = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class Encoder:
    """Gives each text its embedding or, as a cross-encoder, each pair its score."""

    def __init__(self, step: Step, device: str) -> None:
        self._step = step
        self._model = load_encoder(step, device)

    def __call__(self, batch: Sequence[Texts]) -> list[Output]:
        prompt = self._model.prompts.get(self._model.default_prompt_name)  # as in its own `encode` or `predict`
        return run_encoder(self._model, batch, self._read, prompt)

    def _read(self, output: dict[str, Any]) -> np.ndarray:
        if self._step.kind == "embedding":
            vector_BH = output["sentence_embedding"][:, : self._model.truncate_dim]
            return check_finite(self._step, vector_BH.float().cpu().numpy())
        logit_B = output["scores"].flatten().float().cpu()
        check_finite(self._step, logit_B.numpy())  # the sigmoid would hide an overflow
        return logit_B.sigmoid().numpy()  # under the model's own activation, the scale would differ between models


def load_encoder(step: Step, device: str) -> Any:
    pretrained, dtype = step.pretrained, torch.float16 if step.half else torch.float32
    if step.role == "cross_encoder":
        config = load_config(pretrained.name, **pretrained.load_arguments)
        # A plain encoder would load too, under a random head.
        has_head = any(name.endswith("ForSequenceClassification") for name in config.architectures or ())
        if not has_head or config.num_labels != 1:
            raise InputError(
                f"{pretrained.name} is not a cross-encoder that gives one score for a pair. "
                "Set pretrained.cross_encoder to one, such as cross-encoder/stsb-roberta-large."
            )
    kind = CrossEncoder if step.role == "cross_encoder" else SentenceTransformer
    model = load_sentence_model(kind, pretrained.name, device=device, dtype=dtype, **pretrained.load_arguments)
    if step.int8:
        from paraphrase.features.ctranslate2_models import run_in_int8

        run_in_int8(model.transformers_model.base_model, pretrained)
    return model.eval()


@torch.inference_mode()
def run_encoder(
    model: Any, batch: Sequence[Texts], read: Callable[[dict[str, Any]], Any], prompt: str | None = None
) -> list[Output]:
    """`read` turns the model's output for a group of inputs into a value for each."""
    outputs: dict[int, Output] = {}
    attention = sdpa_kernel(_ATTENTION_WITHOUT_CUDNN) if model.dtype == torch.float16 else nullcontext()
    device, limit = model.device, model.max_seq_length
    with attention, closing(tokenised_groups(model, batch, prompt)) as groups:
        for group in groups:
            values = read(model(batch_to_device(dict(group.tokens), device)))
            for row, length, value in zip(group.rows, group.lengths, values, strict=True):
                outputs[row] = Output(value, "trimmed" if length > limit else "")
    return [outputs[row] for row in range(len(batch))]


def check_finite(step: Step, values: np.ndarray) -> np.ndarray:
    if np.isfinite(values).all():
        return values
    problem = f"{step.pretrained.name} gave values that are not finite"
    if step.half:
        raise InputError(f"{problem} in fp16, whose range is too small for some models. Set precision=fp32.")
    raise InputError(f"{problem}. Its weights may be damaged.")
