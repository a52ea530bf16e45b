"""The training step of an ordering model."""

from collections.abc import Callable

from coherence.orderer import Orderer
from coherence.own_code import NO_CODE, OwnCode
from coherence.settings import TrainSettings
from coherence.training.augment import Example
from coherence.training.objective import objective_of
from corpora.user_code import is_code
from encoder_kit.encoding.tokens import TokenizedDocuments
from encoder_kit.training import optimizer


class Optimizer(optimizer.Optimizer[Example]):
    """Trains `model`, which is on its device, on examples from `corpus`. Call `publish` before using the model."""

    def __init__(
        self,
        model: Orderer,
        corpus: TokenizedDocuments,
        settings: TrainSettings,
        precision: str,
        *,
        code: OwnCode = NO_CODE,
        graphs: bool = True,
        on_note: Callable[[str], object] = lambda note: None,
    ) -> None:
        assert is_code(settings.loss) == (code.loss is not None), "a user's loss comes with its code"
        super().__init__(objective_of(model, corpus, code), settings, precision, graphs=graphs, on_note=on_note)
