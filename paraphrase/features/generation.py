"""Two engines that turn source tokens into English tokens: transformers' `generate`, and CTranslate2.

Each takes a cap for every source, and returns tokens that close with the end token unless they reached that cap.
"""

from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForSeq2SeqLM, LogitsProcessorList

from corpora.errors import InputError
from corpora.pretrained import Pretrained
from encoder_kit.model.loading import load_generation_config, load_weights

Rows = list[list[int]]

_PROBE = "El perro come en la casa grande."


def _load(pretrained: Pretrained) -> Any:
    return load_weights(AutoModelForSeq2SeqLM, pretrained.name, **pretrained.load_arguments).eval()


class TransformersEngine:
    def __init__(self, pretrained: Pretrained, tokenizer: Any, beams: int | None, device: str) -> None:
        self._model, self._tokenizer, self._beams = _load(pretrained).to(device), tokenizer, beams

    @torch.inference_mode()
    def __call__(self, sources: Rows, caps: list[int]) -> Rows:
        end = self._tokenizer.eos_token_id
        rows = self._model.generate(  # (sources, 1 + longest output): each row opens with the start token
            **self._tokenizer.pad({"input_ids": sources}, return_tensors="pt").to(self._model.device),
            max_length=max(caps) + 2,
            max_new_tokens=None,
            do_sample=False,  # a cached translation must be the one that a second run would give
            num_return_sequences=1,
            logits_processor=LogitsProcessorList([_EndAtCap(caps, end)]),
            **({"num_beams": self._beams} if self._beams else {}),
        ).tolist()
        return [row[1 : cap + 1] for row, cap in zip(rows, caps, strict=True)]


class _EndAtCap:
    """Ends each output at its own cap, so that a translation doesn't depend on the rest of its batch."""

    def __init__(self, caps: list[int], end_token: int) -> None:
        self._caps = torch.tensor(caps)
        self._end_token = end_token

    def __call__(self, tokens: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        """tokens: (pieces × beams, length so far); scores: (pieces × beams, vocabulary)."""
        full = (self._caps < tokens.shape[1]).repeat_interleave(len(tokens) // len(self._caps))
        if not full.any():
            return scores
        only_end = torch.full_like(scores[0], -torch.inf)
        only_end[self._end_token] = 0
        return torch.where(full.to(scores.device)[:, None], only_end, scores)


class CTranslate2Engine:
    def __init__(self, pretrained: Pretrained, tokenizer: Any, beams: int | None, device: str, int8: bool) -> None:
        import ctranslate2

        from paraphrase.features.ctranslate2_models import conversion_folder, runtime

        def check(folder: Path) -> None:
            self._check(ctranslate2.Translator(str(folder), **runtime("cpu", False)), _load(pretrained))

        self._tokenizer = tokenizer
        folder = conversion_folder(pretrained, check)
        own = load_generation_config(pretrained.name, **pretrained.load_arguments)
        self._options = {  # CTranslate2's defaults are not the model's: two beams, and at least one token
            "beam_size": beams or own.num_beams or 1,
            "length_penalty": 1.0 if own.length_penalty is None else own.length_penalty,
            "min_decoding_length": 0,
            "max_input_length": 0,
            "return_end_token": True,
        }
        try:
            self._translator = ctranslate2.Translator(folder, **runtime(device, int8))
            if device != "cpu":  # it looks for cuBLAS only at its first product
                self._translate([tokenizer(_PROBE)["input_ids"]], cap=2)
        except (RuntimeError, ValueError) as error:
            if device == "cpu":
                raise
            raise InputError(
                f"translation.engine=ctranslate2 can't compute on this GPU: {str(error).strip().rstrip('.')}. "
                "Set translation.engine=transformers. Or give CTranslate2 the cuBLAS 12 that it is built for: "
                "install nvidia-cublas-cu12 on every GPU node, and add its lib folder to LD_LIBRARY_PATH."
            ) from error

    def __call__(self, sources: Rows, caps: list[int]) -> Rows:
        rows = self._translate(sources, max(caps))
        for index, (source, cap) in enumerate(zip(sources, caps, strict=True)):
            # A batch has one cap. Past its own, a beam search may have passed over the best that fits.
            if len(rows[index]) > cap and self._options["beam_size"] > 1:
                (rows[index],) = self._translate([source], cap)
        return [row[:cap] for row, cap in zip(rows, caps, strict=True)]

    def _translate(self, sources: Rows, cap: int) -> Rows:
        tokens = list(map(self._tokenizer.convert_ids_to_tokens, sources))
        results = self._translator.translate_batch(tokens, max_decoding_length=cap, **self._options)
        return [self._tokenizer.convert_tokens_to_ids(result.hypotheses[0]) for result in results]

    @torch.inference_mode()
    def _check(self, translator: Any, model: Any) -> None:
        """The converter assumes much and checks little: Marian's start token, for one, must embed as zeros."""
        ids = self._tokenizer(_PROBE)["input_ids"]
        tokens = self._tokenizer.convert_ids_to_tokens(ids)
        (scored,) = translator.score_batch([tokens], [tokens[:-1]])  # it adds the end token to a target itself
        logits = model(input_ids=torch.tensor([ids]), labels=torch.tensor([ids])).logits[0]
        if model.config.model_type == "marian":
            logits = logits[:, :-1]  # without the padding token
        expected = logits.log_softmax(1)[range(len(ids)), ids]
        if not torch.allclose(torch.tensor(scored.log_probs), expected, atol=1e-2, rtol=1e-3):
            raise ValueError("CTranslate2's conversion of it gives other scores. Set translation.engine=transformers")
