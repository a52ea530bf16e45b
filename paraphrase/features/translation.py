"""Translation to English with a Marian or a prompted T5 model, a sentence at a time."""

import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import sentencex
import torch
from transformers import AutoModelForSeq2SeqLM, LogitsProcessorList

from corpora.errors import InputError
from corpora.pretrained import Pretrained
from encoder_kit import devices
from encoder_kit.loading import load_config, load_generation_config, load_tokenizer, load_weights
from paraphrase.features.encoders import Halving, within_budget
from paraphrase.features.steps import Output, Step, Texts, in_batches

_SPARE_TOKENS = 10  # on top of the length ratio, which alone is too tight for a word or two
_T5_POSITIONS = 512  # T5 has no position table, but was trained on no more
_GPU_TOKENS = 8192  # of the sources that a GPU translates at once, with padding
_PROBE = "El perro come en la casa grande."
_REPEATED_PHRASE = re.compile(r"(?<!\S)((?:\S+ ){1,8}?)\1{3}")  # up to eight words, four times running

Rows = list[list[int]]  # the tokens of each text


class Translator:
    def __init__(self, step: Step, device: str) -> None:
        pretrained, settings = step.pretrained, step.translation
        assert settings and settings.prefix is not None, "resolve_extractor decides the prefix"
        self._in_tf32 = step.precision == "tf32"
        self._halving = Halving(pretrained.name)
        self._settings = settings
        self._prefix = settings.prefix
        self._device = device
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Recommended: pip install sacremoses")  # for a normaliser it never calls
            self._tokenizer = load_tokenizer(pretrained.name, **pretrained.load_arguments)
        self._engine = (
            CTranslate2Engine(pretrained, self._tokenizer, settings.beams, device, step.int8)
            if settings.engine == "ctranslate2"
            else TransformersEngine(pretrained, self._tokenizer, settings.beams, device)
        )
        config = load_config(pretrained.name, **pretrained.load_arguments)
        self._positions = getattr(config, "max_position_embeddings", None) or _T5_POSITIONS
        # Half, so that a translation longer than its source still fits the decoder.
        self._longest_piece = (self._positions - self._length(self._prefix)) // 2
        if self._longest_piece < 4:
            raise InputError(f"translation.prefix leaves no room for text in {pretrained.name}. Shorten it.")

    def __call__(self, sources: Sequence[Texts]) -> list[Output]:
        texts = [self.pieces(text) for (text,) in sources]
        pieces = sorted({piece for text in texts for piece in text if _has_words(piece)}, key=lambda p: (-len(p), p))
        translated: dict[str, Output] = {}
        with devices.fp32_products(tf32=self._in_tf32):
            for batch in self._batches(pieces, len(sources)):
                translated.update(zip(batch, self._halving.run(self._generate, batch), strict=True))
        return [_join([translated.get(piece, Output(piece)) for piece in text]) for text in texts]

    def pieces(self, text: str) -> list[str]:
        """Returns the text's sentences, with those too long for the model divided. Nothing but spaces is lost."""
        sentences = sentencex.segment(self._settings.source_language, text) if _has_words(text) else [text]
        return [piece for sentence in sentences if sentence.strip() for piece in self._divide(sentence.strip())]

    def _batches(self, pieces: list[str], texts: int) -> list[list[str]]:
        batches = in_batches(pieces, max(texts, 16))  # a text of many sentences must not make one huge batch
        if self._device == "cpu":
            return batches
        parts = []
        for batch in batches:
            lengths = np.array([self._length(self._prefix + piece) for piece in batch])
            parts += [[batch[row] for row in rows] for rows in within_budget(lengths, _GPU_TOKENS)]
        return parts

    def _divide(self, text: str) -> list[str]:
        if len(text) < 2 or self._length(text) <= self._longest_piece:
            return [text]
        middle = len(text) // 2
        clauses = [gap.end() for gap in re.finditer(r"[,;:]\s", text) if abs(gap.end() - middle) <= middle // 2]
        words = [gap.end() for gap in re.finditer(r"\s", text)]
        cut = min(clauses or words or [middle], key=lambda position: abs(position - middle))
        return self._divide(text[:cut].strip()) + self._divide(text[cut:].strip())

    def _length(self, text: str) -> int:
        return len(self._tokenizer(text, verbose=False)["input_ids"])

    def _generate(self, pieces: Sequence[str]) -> list[Output]:
        ratio, end = self._settings.max_length_ratio, self._tokenizer.eos_token_id
        caps = [min(int(ratio * self._length(piece)) + _SPARE_TOKENS, self._positions - 2) for piece in pieces]
        rows = self._engine(self._tokenizer([self._prefix + piece for piece in pieces])["input_ids"], caps)
        outputs = []
        for piece, row in zip(pieces, rows, strict=True):
            english = " ".join(self._tokenizer.decode(row, skip_special_tokens=True).split())
            if not _has_words(english):
                # Two empty translations would look like a perfect paraphrase, so the source stands in.
                outputs.append(Output(piece, "empty"))
            else:
                outputs.append(Output(english, "looping" if end not in row or loops(english, piece) else ""))
        return outputs


def _join(pieces: list[Output]) -> Output:
    return Output(" ".join(piece.value for piece in pieces), next((piece.flag for piece in pieces if piece.flag), ""))


def _has_words(text: str) -> bool:
    return any(character.isalnum() for character in text)


def loops(translation: str, source: str) -> bool:
    """Returns whether the translation repeats itself where the source doesn't."""
    return _repeats(translation) and not _repeats(source)


def _repeats(text: str) -> bool:
    return _REPEATED_PHRASE.search(" ".join(re.findall(r"\w+", text.lower())) + " ") is not None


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
        """Returns the scores, (pieces × beams, vocabulary), given the tokens so far, (pieces × beams, length)."""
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
        generation = load_generation_config(pretrained.name, **pretrained.load_arguments)
        self._options = {  # CTranslate2's defaults are not the model's: two beams, and at least one token
            "beam_size": beams or generation.num_beams or 1,
            "length_penalty": 1.0 if generation.length_penalty is None else generation.length_penalty,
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
        """Raises if the conversion scores a probe otherwise than the model does.

        The converter assumes much and checks little: Marian's start token, for one, must embed as zeros.
        """
        ids = self._tokenizer(_PROBE)["input_ids"]
        tokens = self._tokenizer.convert_ids_to_tokens(ids)
        (scored,) = translator.score_batch([tokens], [tokens[:-1]])  # it adds the end token to a target itself
        logits = model(input_ids=torch.tensor([ids]), labels=torch.tensor([ids])).logits[0]
        if model.config.model_type == "marian":
            logits = logits[:, :-1]  # without the padding token
        expected = logits.log_softmax(1)[range(len(ids)), ids]
        if not torch.allclose(torch.tensor(scored.log_probs), expected, atol=1e-2, rtol=1e-3):
            raise ValueError("CTranslate2's conversion of it gives other scores. Set translation.engine=transformers")
