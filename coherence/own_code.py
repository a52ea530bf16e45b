"""The user's code for the settings that name some as `module:name`. Imports no torch."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from coherence.settings import Settings
from corpora.user_code import Code, is_code


@dataclass(frozen=True)
class OwnCode:
    loss: Code | None = None  # train.loss
    head: Code | None = None  # network.head
    augment: Code | None = None  # augment.custom

    @classmethod
    def named_by(cls, settings: Settings, find: Callable[[str], Code]) -> Self:
        names = settings.train.loss, settings.network.head, settings.augment.custom
        return cls(*(find(name) if name and is_code(name) else None for name in names))

    @property
    def digests(self) -> dict[str, str]:
        """By slot, for those that are in use."""
        return {slot: code.digest for slot, code in vars(self).items() if code}

    def save(self, folder: Path) -> None:
        for code in filter(None, vars(self).values()):
            code.save(folder)


NO_CODE = OwnCode()
