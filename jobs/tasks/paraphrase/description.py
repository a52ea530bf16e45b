"""What a model card says of a paraphrase model."""

from pathlib import Path
from typing import Any

from jobs.task import Description
from paraphrase.saved import read_record

_LIMITS = (
    "Figures under `cv`, `cv_grouped` or `holdout` come from fits of the same system to parts of the training data. "
    "The first two are medians over folds.",
    "Its threshold and probabilities suit the share of paraphrases in its training data. Among the nearest "
    "neighbours that `mine` compares, expect lower precision.",
    "Texts that are too long for an encoder are trimmed.",
)
_TRANSLATES = "It translates its texts into English, so they must be in the language of `translation.source_language`."


def describe(folder: Path) -> Description:
    record = read_record(folder)
    settings: dict[str, Any] = {"system": record.system, "threshold": record.threshold}
    if translation := record.extractor.translation:
        settings["translation"] = translation.model_dump(exclude={"max_suspect_rate"})
    return Description(
        purpose="This model says whether two sentences are paraphrases, with a probability.",
        example='print(model.predict([("Ana se fue.", "Ana se marchó.")]))',
        limits=(*_LIMITS, _TRANSLATES) if translation else _LIMITS,
        settings=settings,
        pretrained={step.role: step.pretrained for step in record.extractor.steps},
        runs_code=record.code is not None,
        has_own_weights=record.has_network,
    )
