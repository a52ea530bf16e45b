"""Which of a paraphrase data set's splits a report shows, and their texts."""

import pyarrow as pa

from jobs.report.study import Study

FOLDS = {"cv": "stratified", "cv_grouped": "grouped"}


def main_splits(study: Study, dataset: str) -> list[str]:
    """Test, or else dev, if it has labels. Otherwise the parts of the training data on which systems were judged."""
    for splits in (["test"], ["dev"], ["cv", "holdout"]):
        if scored := [split for split in splits if study.scored_on(dataset, split)]:
            return scored
    return []


def analysed_splits(study: Study, dataset: str) -> list[str]:
    return [*main_splits(study, dataset), *study.further(dataset)]


def texts_of(study: Study, dataset: str, split: str) -> pa.Table | None:
    """In the order of the predictions, except that a hold-out has only some of them."""
    return study.texts(dataset, "train" if split in (*FOLDS, "holdout") else split)
