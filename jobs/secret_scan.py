"""Keeps keys and passwords in a user's code from leaving with a model.

It uses only the patterns of detect-secrets, never its scanner, which can send what it finds to a service to verify it.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from corpora.errors import InputError
from corpora.user_code import code_files

_ALLOWING = "pragma: allowlist secret"
_TOO_EAGER = ("IPPublicDetector", "ArtifactoryDetector")  # they match version numbers, and words such as APERTIUMES
# What detect-secrets lacks, and this field uses.
_OTHER_TOKENS = {
    "Hugging Face Token": r"hf_[A-Za-z0-9]{34}(?![A-Za-z0-9])",
    "API Key": r"(?<![a-z])sk-[\w-]{0,200}[A-Za-z0-9]{20}",
    "Databricks Token": r"dapi[0-9a-f]{32}",
}
_NAMED_TOKEN = re.compile(
    r"(?:token|secret|password|bearer|(?:api|access|auth|secret|wandb)[_-]?key|login\(key)"
    r"""["'\]]*(?:: ?\w+ ?=| ?[=:,]|(?<=bearer)) ?["']?"""  # an assignment, a mapping, an argument or a header
    r"([\w+/-]{20,})(?![\w(.])",
    re.IGNORECASE,
)
_LONGEST_KEY = 300


class LikelySecret(InputError):
    """A model's code or data seems to hold a key or a password."""


def users_files(folder: Path) -> list[str]:
    """Returns those of a model's files that hold the user's code, its data, or its objects."""
    return code_files(folder) + [file.name for file in folder.glob("*.pickle")]


def refuse_secrets(folder: Path, harmless: Collection[str] = ()) -> None:
    """Raises LikelySecret with the places, and never the secret. `harmless` has places as that message gives them."""
    found = secrets_in(folder, users_files(folder))
    if places := [f"{place} ({kind})" for place, kind in found.items() if place not in harmless]:
        more = f" and {len(places) - 10} more places" if len(places) > 10 else ""
        raise LikelySecret(
            f"The model seems to hold a secret, at {', '.join(places[:10])}{more}. "
            "Have your code read it from an environment variable as it runs, and train again."
        )


def secrets_in(folder: Path, files: Iterable[str]) -> dict[str, str]:
    """Returns the kind of each likely secret in these files of the folder, by its place."""
    return {place: kind for name in files for place, kind in _in_file(folder, name)}


def _in_file(folder: Path, name: str) -> Iterator[tuple[str, str]]:
    """Yields each place, as FILE:LINE or for a binary file FILE, with the kind of secret."""
    content = (folder / name).read_bytes()
    if b"\0" in content or name.endswith(".pickle"):
        text = b"\n".join(re.findall(rb"[ -~]{16,}", content)).decode()
        yield from ((name, kind) for _, kind in _known_tokens(text))
        return
    text = content.decode(errors="replace")
    lines = text.split("\n")
    random_strings = _random_strings(text) if name.endswith(".py") else ()  # data is full of ids
    for position, kind in (*random_strings, *_named_secrets(text, name), *_known_tokens(text)):
        if _ALLOWING not in lines[number := text.count("\n", 0, position)]:
            yield f"{name}:{number + 1}", kind


def _known_tokens(text: str) -> Iterator[tuple[int, str]]:
    """Yields the position and kind of each token whose form shows the service that it is for."""
    from detect_secrets.core.plugins.util import get_mapping_from_secret_type_to_class
    from detect_secrets.plugins.base import RegexBasedDetector

    for kind, pattern in _OTHER_TOKENS.items():
        yield from ((match.start(), kind) for match in re.finditer(pattern, text))
    plugins: dict[str, Any] = get_mapping_from_secret_type_to_class()
    for kind, plugin in plugins.items():
        if issubclass(plugin, RegexBasedDetector) and plugin.__name__ not in _TOO_EAGER:
            detector = plugin()
            for match in (match for pattern in detector.denylist for match in pattern.finditer(text)):
                is_password = plugin.__name__ == "BasicAuthDetector"
                if _is_no_word(match[1]) if is_password else any(detector.analyze_string(match[0])):
                    yield match.start(), kind


def _named_secrets(text: str, file: str) -> Iterator[tuple[int, str]]:
    """Yields the position and kind of each value under a name such as `api_key`."""
    from detect_secrets.plugins.keyword import DENYLIST_REGEX, REGEX_BY_FILETYPE, KeywordDetector
    from detect_secrets.util.filetype import determine_file_type

    detector, patterns = KeywordDetector(), REGEX_BY_FILETYPE.get(determine_file_type(file))
    for match in re.finditer(DENYLIST_REGEX, text, re.IGNORECASE):
        rest_of_line = text[match.start() : match.end() + _LONGEST_KEY].partition("\n")[0].rstrip()
        if any(map(_is_no_word, detector.analyze_string(rest_of_line, patterns))):
            yield match.start(), detector.secret_type
    for match in _NAMED_TOKEN.finditer(text):
        if _is_no_word(match[1]) and re.search("[A-Za-z0-9]{12}", match[1]):
            yield match.start(), detector.secret_type


def _random_strings(text: str) -> Iterator[tuple[int, str]]:
    """Yields the position and kind of each. Hexadecimal ones, such as a commit, stay below the detector's limit."""
    from detect_secrets.plugins.high_entropy_strings import Base64HighEntropyString

    detector = Base64HighEntropyString()
    for match in detector.regex.finditer(text):
        value = match[2]
        is_alphabet = len(set(value)) == len(value) or "abcde" in value.lower()
        is_key_like = len(value) <= _LONGEST_KEY and re.search("[A-Za-z0-9]{20}", value) and _is_no_word(value)
        if is_key_like and not is_alphabet and detector.calculate_shannon_entropy(value) > detector.entropy_limit:
            yield match.start(), detector.secret_type


def _is_no_word(value: str) -> bool:
    """Returns False for a word of a lexicon, a placeholder, and the name of a variable or a file."""
    if len(value) < 6 or re.search(r"[\s{<]|^\$|\.[a-z]{2,5}$|^[A-Z0-9]+(_[A-Z0-9]+)+$", value):
        return False
    has_digits_and_letters = re.search(r"\d", value) and re.search("[A-Za-z]", value)
    return bool(has_digits_and_letters or re.search("[a-z][A-Z]|[A-Za-z]{24}", value)) and len(set(value)) > 4
