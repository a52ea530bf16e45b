"""The slot `train.loss`: a function from scores and a mask, both (B, N) and in gold order, to a loss (B,)."""

from collections.abc import Callable

import torch

from coherence.contracts import checked_tensor, without_empty_documents
from coherence.python_state import refusing_to_record_changes
from corpora.user_code import Code

Loss = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


class OwnLoss:
    """A user's function as a `Loss`. It sees no document that is all padding, and no gradient flows to padding.

    Its exceptions pass as they are, since the step has answers to a lack of memory and to a failed recording.
    """

    def __init__(self, code: Code) -> None:
        self._code, self._function = code, code.load()

    def __call__(self, score_BN: torch.Tensor, real_BN: torch.Tensor) -> torch.Tensor:
        with refusing_to_record_changes(self._code, self._function, score_BN):
            loss_B = self._function(*without_empty_documents(score_BN.masked_fill(~real_BN, 0), real_BN))
        loss_B = checked_tensor(self._code, loss_B, (len(real_BN),), "one loss for each document")
        return loss_B.masked_fill(~real_BN[:, 0], 0)
