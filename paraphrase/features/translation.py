"""Translation to English with a Marian or a prompted T5 model, a sentence at a time."""

import re
import warnings
from collections.abc import Sequence

import numpy as np
import sentencex

from corpora.errors import InputError
from encoder_kit import devices
from encoder_kit.model.loading import load_config, load_tokenizer
from paraphrase.features.batching import Halving, within_budget
from paraphrase.features.generation import CTranslate2Engine, TransformersEngine
from paraphrase.features.steps import Output, Step, Texts, in_batches
from paraphrase.features.suspects import has_words, loops

_SPARE_TOKENS = 10  # on top of the length ratio, which alone is too tight for a word or two
_T5_POSITIONS = 512  # T5 has no position table, but was trained on no more
_CARD_TOKENS = 8192  # of the sources that a card translates at once, with padding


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
        pieces = sorted({piece for text in texts for piece in text if has_words(piece)}, key=lambda p: (-len(p), p))
        translated: dict[str, Output] = {}
        with devices.fp32_products(tf32=self._in_tf32):
            for batch in self._batches(pieces, len(sources)):
                translated.update(zip(batch, self._halving.run(self._generate, batch), strict=True))
        return [_join([translated.get(piece, Output(piece)) for piece in text]) for text in texts]

    def pieces(self, text: str) -> list[str]:
        """The text's sentences, with those too long for the model divided. Nothing but spaces is lost."""
        sentences = sentencex.segment(self._settings.source_language, text) if has_words(text) else [text]
        return [piece for sentence in sentences if sentence.strip() for piece in self._divide(sentence.strip())]

    def _batches(self, pieces: list[str], texts: int) -> list[list[str]]:
        batches = in_batches(pieces, max(texts, 16))  # a text of many sentences must not make one huge batch
        if self._device == "cpu":
            return batches
        parts = []
        for batch in batches:
            lengths = np.array([self._length(self._prefix + piece) for piece in batch])
            parts += [[batch[row] for row in rows] for rows in within_budget(lengths, _CARD_TOKENS)]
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
            if not has_words(english):
                # Two empty translations would look like a perfect paraphrase, so the source stands in.
                outputs.append(Output(piece, "empty"))
            else:
                outputs.append(Output(english, "looping" if end not in row or loops(english, piece) else ""))
        return outputs


def _join(pieces: list[Output]) -> Output:
    return Output(" ".join(piece.value for piece in pieces), next((piece.flag for piece in pieces if piece.flag), ""))
