"""What needs no training: always answering the class that most training pairs have."""

from collections.abc import Mapping
from dataclasses import asdict
from statistics import fmean

import numpy as np

from jobs.report.study import Study
from paraphrase.evaluation.metrics import measure

MAJORITY = "majority class"
MAJORITY_NOTE = "The majority class is the commoner label of the training pairs, given to every pair."


def majority_class(study: Study, dataset: str) -> int | None:
    """A tie goes to paraphrases, the answer with the higher F1."""
    train = study.texts(dataset, "train")
    if train is None or train["label"].null_count:
        return None
    return int(train["label"].to_numpy().mean() >= 0.5)


def baselines(study: Study, dataset: str, split: str) -> dict[str, Mapping[str, float]]:
    found = (study.predictions(seeds, split) for seeds in study.scored_on(dataset, split).values())
    tables, answer = next(filter(None, found), None), majority_class(study, dataset)
    if not tables or answer is None:
        return {}
    # Only a hold-out has other pairs for each seed.
    golds = [table["gold"].to_numpy() for table in (tables if split == "holdout" else tables[:1])]
    by_seed = [asdict(measure(gold, np.full(len(gold), answer))) for gold in golds]
    return {MAJORITY: {metric: fmean(seed[metric] for seed in by_seed) for metric in by_seed[0]}}
