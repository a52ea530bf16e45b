"""Named defaults for a spec's systems and pretrained models."""

from dataclasses import dataclass

from paraphrase.settings import LARGE_ENCODER, SMALL_ENCODER, PretrainedNames
from paraphrase.systems.catalogue import PAPER_SYSTEMS


@dataclass(frozen=True)
class Recipe:
    systems: tuple[str, ...]
    pretrained: PretrainedNames
    stack_below: float = 0.0  # as in `FineTuningSettings`
    veto: bool = True  # whether an NLI model checks a stack's near misses
    standardise: bool = True  # as in `ClassifierSettings`
    grouped_curve: bool = True  # as in `EvaluationSettings`


RECIPES = {
    "paper": Recipe(tuple(PAPER_SYSTEMS), PretrainedNames(), veto=False, standardise=False, grouped_curve=False),
    "fast": Recipe(("stack",), PretrainedNames(source_encoder=SMALL_ENCODER)),
    "best": Recipe(("stack",), PretrainedNames(source_encoder=LARGE_ENCODER), stack_below=0.92),
}
