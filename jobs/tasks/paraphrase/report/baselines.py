"""What needs no training: giving every pair the same answer."""

from collections.abc import Mapping
from dataclasses import asdict
from statistics import fmean

import numpy as np

from jobs.results.results import Results
from jobs.tasks.paraphrase.report.splits import PARTIAL
from paraphrase.metrics import measure

MAJORITY = "majority class"
ALWAYS = ("always no", "always yes")  # by the label
BASELINE_NOTE = (
    "Each baseline gives all pairs one answer. The majority class is the commoner label of the training pairs, "
    'and "always yes" has the highest F1 that such an answer can have.'
)


def constant_answers(results: Results, dataset: str) -> dict[str, int]:
    """By the baseline's name. "Always no" is left out where the majority class is that on every data set."""
    commoner = _majority_class(results, dataset)
    answers = ({} if commoner is None else {MAJORITY: commoner}) | {ALWAYS[1]: 1}
    return answers if all(_majority_class(results, name) == 0 for name in results.scored) else answers | {ALWAYS[0]: 0}


def better_answer(gold: np.ndarray, metric: str) -> int:
    """The constant answer with the higher figure on these labels. A tie goes to paraphrases."""
    return max((1, 0), key=lambda answer: getattr(measure(gold, np.full(len(gold), answer)), metric))


def _majority_class(results: Results, dataset: str) -> int | None:
    train = results.texts(dataset, "train")
    if train is None or train["label"].null_count:
        return None
    return better_answer(train["label"].to_numpy(), "accuracy")


def baselines(results: Results, dataset: str, split: str) -> dict[str, Mapping[str, float]]:
    found = (results.predictions(seeds, split) for seeds in results.scored_on(dataset, split).values())
    if not (tables := next(filter(None, found), None)):
        return {}
    golds = [table["gold"].to_numpy() for table in (tables if split in PARTIAL else tables[:1])]

    def figures(answer: int) -> dict[str, float]:
        by_seed = [asdict(measure(gold, np.full(len(gold), answer))) for gold in golds]
        return {metric: fmean(seed[metric] for seed in by_seed) for metric in by_seed[0]}

    return {name: figures(answer) for name, answer in constant_answers(results, dataset).items()}
