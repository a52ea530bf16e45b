"""Finds and tries the code that an ordering spec names. Only a spec that names some waits for torch."""

from collections.abc import Mapping, Sequence
from functools import cache, partial
from pathlib import Path

from coherence.settings import NO_CODE, CustomCode, Settings
from jobs.spec.paths import find_user_code


class PlannedCode:
    """It reads each module once, so that an edit during a run changes none of its trials."""

    def __init__(self, spec_folder: Path, code_files: Mapping[str, Sequence[str]]) -> None:
        self._find = cache(partial(find_user_code, spec_folder=spec_folder, code_files=code_files))
        self._tried: set[tuple[CustomCode, int, int]] = set()

    def of(self, settings: Settings) -> CustomCode:
        return CustomCode.named_by(settings, self._find)

    def try_out(self, settings: Settings, width: int) -> None:
        """`width` is that of the encoder's sentence vectors."""
        code, hidden_size = self.of(settings), settings.network.hidden_size
        if code == NO_CODE or (code, width, hidden_size) in self._tried:
            return
        from coherence.custom import validate_augment, validate_head, validate_loss

        if code.loss:
            validate_loss(code.loss)
        if code.head:
            validate_head(code.head, width, hidden_size)
        if code.augment:
            validate_augment(code.augment)
        self._tried.add((code, width, hidden_size))
