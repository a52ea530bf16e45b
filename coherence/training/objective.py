"""What an ordering model is trained on: the layout of a batch of shuffled documents, and its loss."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from coherence.losses.batch_loss import summed_loss, with_gold
from coherence.losses.listmle import chance_loss, listmle
from coherence.losses.own_loss import Loss, OwnLoss
from coherence.model.network import Network
from coherence.orderer import Orderer
from coherence.own_code import OwnCode
from coherence.rivals.rival import Rival
from coherence.training.augment import Example
from coherence.training.rival_objective import RivalObjective
from encoder_kit import devices
from encoder_kit.encoding.batches import Layout, lay_out
from encoder_kit.encoding.shapes import Shape, Shapes
from encoder_kit.encoding.tokens import TokenizedDocuments, Tokens
from encoder_kit.training.objective import Objective, Wording, WordLookup

WORDING = Wording(
    example="document",
    if_too_long="lower network.max_tokens",
    if_diverged="Lower train.learning_rate",
    if_fp16_diverged="set train.precision to bf16 or fp32",
)
_HEAD = ("perceptron.", "pair_head.", "own_head.")


def objective_of(model: Orderer, corpus: TokenizedDocuments, code: OwnCode) -> Objective[Example]:
    if isinstance(model, Rival):
        return RivalObjective(model, corpus, code, WORDING)
    assert isinstance(model, Network)
    return JointObjective(model, corpus, code)


class JointObjective(Objective[Example]):
    """Each document is one sequence, and the loss is on the scores of its sentences."""

    def __init__(self, model: Network, corpus: TokenizedDocuments, code: OwnCode) -> None:
        self.model, self._corpus, self._code = model, corpus, code
        self._loss: Loss = OwnLoss(code.loss) if code.loss else listmle
        self._special = model.tokenizer.cls_token_id, model.tokenizer.sep_token_id
        self.forward_path = model.forward_path
        self.is_static = devices.is_card(model.device) and model.forward_path == "packed"
        self._shapes = Shapes(corpus, model.capacity, rewritten=code.augment is not None) if self.is_static else None
        self.knows_chance = not code.loss
        own = "".join(f", or check {part.name}" for part in (code.loss, code.head) if part)
        self.wording = replace(WORDING, if_diverged=WORDING.if_diverged + own)

    def lay_out(self, examples: Sequence[Example], most: int) -> tuple[Shape | None, Layout]:
        documents = [example.sentences for example in examples]
        shape = None if self._shapes is None else self._shapes.fitting(documents, most)
        layout = lay_out(documents, *self._special, shape)
        return shape, with_gold(layout, [example.shown for example in examples], shape)

    def summed_loss(
        self, layout: Layout, tensors: dict[str, torch.Tensor], words: WordLookup | None, half: torch.dtype | None
    ) -> torch.Tensor:
        return summed_loss(self.model, layout.batch(tensors), tensors["gold_BN"], words, half, self._loss)

    def is_head(self, name: str) -> bool:
        return name.startswith(_HEAD)

    def seen_tokens(self) -> tuple[Tokens, list[int]] | None:
        # A user's augmentation may bring any token.
        return None if self._code.augment else (self._corpus.tokens, list(self._special))

    def buffers(self) -> dict[str, torch.Tensor]:
        head = self.model.own_head
        return {} if head is None else dict(head.named_buffers("own_head"))

    def chance_loss(self, examples: Sequence[Example]) -> float:
        return sum(chance_loss(len(example.shown)) for example in examples)
