"""The methods of ordering: which settings each has, and what it can answer. Imports no torch."""

from typing import Literal, NamedTuple

MethodName = Literal["marker", "b-tsort", "ranktxnet", "bert4so", "berson", "re-bart"]
OURS: MethodName = "marker"


class Method(NamedTuple):
    has: tuple[str, ...]  # of the settings that not every method has, by their names without the section
    gives_scores: bool = False  # one for each sentence. Rating a text, calibration and ensembles need them
    gives_confidence: bool = True
    gives_runners_up: bool = True
    reads_pairs: bool = False  # the encoder reads every two sentences together
    needs_bart: bool = False


METHODS: dict[str, Method] = {
    "marker": Method(
        ("readout", "hidden_size", "segment_embedding", "head", "match_tokens", "loss"), gives_scores=True
    ),
    "b-tsort": Method(("segment_embedding",), gives_confidence=False, gives_runners_up=False, reads_pairs=True),
    "ranktxnet": Method(("readout", "hidden_size"), gives_scores=True),
    "bert4so": Method(("readout", "hidden_size", "segment_embedding"), gives_scores=True),
    "berson": Method(("hidden_size", "segment_embedding", "pair_loss", "beam_width"), reads_pairs=True),
    "re-bart": Method(("whole_vocabulary", "pretrained_start"), gives_runners_up=False, needs_bart=True),
}


def lacks(method: str) -> set[str]:
    """The settings that only other methods have."""
    return {name for other in METHODS.values() for name in other.has} - set(METHODS[method].has)
