"""Finds the documents whose sentences a model can't read or tell apart. Any figure for those would be a guess."""

from collections.abc import Sequence
from typing import Any

from encoder_kit.encoding.tokens import Tokens

UNKNOWN_TOKENS = "unknown tokens"
SAME_TOKENS = "same tokens"


def why_unreadable(
    tokenizer: Any, sentences: Sequence[str], whole: Sequence[Tokens], as_read: Sequence[Tokens]
) -> str | None:
    """The reason, or None if the document can be judged. `whole` and `as_read` are before and after trimming."""
    if len(sentences) < 2:
        return None
    unknown = tokenizer.unk_token_id
    known_letters = []
    for sentence, tokens in zip(sentences, whole, strict=True):
        known_letters.append(letters := _letters(sentence))
        if unknown in tokens:
            known_letters[-1] = _letters("".join(tokenizer.convert_ids_to_tokens(tokens[tokens != unknown].tolist())))
        if 2 * known_letters[-1] < letters:
            return UNKNOWN_TOKENS
    if not any(known_letters) and any(unknown in tokens for tokens in whole):
        return UNKNOWN_TOKENS
    by_tokens: dict[bytes, list[str]] = {}
    for sentence, tokens in zip(sentences, as_read, strict=True):
        words = sentence.casefold().split()  # a repeated sentence may stand in either place
        if by_tokens.setdefault(tokens.tobytes(), words) != words:
            return UNKNOWN_TOKENS if unknown in tokens else SAME_TOKENS
    return None


def _letters(text: str) -> int:
    """And digits."""
    return sum(map(str.isalnum, text))
