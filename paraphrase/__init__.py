"""Paraphrase identification with pretrained models and translation (Girrbach, 2022).

`load` and what it returns are public. The submodules are not.
"""

from os import PathLike, environ
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from paraphrase.inference import Identifier

__all__ = ["load"]


def load(path: str | PathLike[str], *, device: str = "cpu", trust_code: bool = False) -> "Identifier":
    """Opens the folder of a saved model, or "entailment". Pretrained models are loaded on `device` at the first use.

    A model with a user's features or estimator runs code that came with it, and so opens only with `trust_code`.
    """
    from paraphrase.inference import Identifier

    # For a model in a .bin file, such as opus-mt, transformers would otherwise call the hub's conversion service.
    environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
    return Identifier(path, device, trust_code=trust_code)
