"""Sentence ordering with a pretrained encoder.

The public surface is `coherence.load` and the methods `order`, `best_orders` and `score` of the model that it returns.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from os import PathLike

    from coherence.orderer import Orderer

__all__ = ["load"]


def load(path: str | PathLike[str], device: str = "cpu", *, trust_code: bool = False) -> Orderer:
    """Returns the model that is saved in a folder, on `device` and ready for `.order(sentences)`.

    A model with a custom head runs the code in its folder, and is refused without `trust_code`.
    """
    # Imported here, so that reading settings doesn't wait for torch.
    from coherence import loading

    return loading.load(path, device, trust_code=trust_code)
