"""The slot `augment.custom`: a function from a document's sentences and a `random.Random` to other sentences."""

import random
from collections.abc import Sequence
from typing import Any

from coherence.contracts import breach
from corpora.user_code import Code
from encoder_kit.encoding.tokens import Tokens, tokenize


class OwnAugment:
    def __init__(self, code: Code) -> None:
        self._code, self._function = code, code.load()

    def __call__(self, sentences: Sequence[str], generator: random.Random) -> list[str]:
        """Both are in gold order."""
        with self._code.calling():
            found = self._function(list(sentences), generator)
        if not isinstance(found, list | tuple) or not all(isinstance(sentence, str) for sentence in found):
            raise breach(self._code, f"must return a list of strings, and gave {found!r:.80}")
        if len(found) < 2:
            raise breach(self._code, f"must return two sentences or more, and gave {len(found)} for {len(sentences)}")
        return list(found)


class RewrittenDocuments:
    """The training documents as a user's function rewrites them."""

    def __init__(self, code: Code, texts: Sequence[Sequence[str]], tokenizer: Any) -> None:
        self._augment, self._texts, self._tokenizer = OwnAugment(code), texts, tokenizer

    def sentences(self, document: int, generator: random.Random) -> list[Tokens]:
        return tokenize(self._tokenizer, [self._augment(self._texts[document], generator)]).sentences(0)
