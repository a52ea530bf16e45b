"""What every ordering trial ends with: calibrate on dev, score dev and test, save the model and the predictions."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from coherence.settings import METHODS, CustomCode, Settings
from corpora import Document
from jobs.cluster.job import Context
from jobs.store.tables import SharedSplit, write_predictions

if TYPE_CHECKING:
    from coherence.evaluation import Evaluation
    from coherence.orderer import Orderer
    from jobs.tasks.ordering.tokens import TokenCache


def judge_and_save(
    model: "Orderer",
    tokens: "TokenCache",
    splits: Mapping[str, SharedSplit[Document]],
    settings: Settings,
    code: CustomCode,
    context: Context,
    dev: "Evaluation | None" = None,
    *,
    exact: bool,
) -> dict[str, Any]:
    """Returns the figures that follow from the model alone, in fp32.

    `dev` is the evaluation that training made, if any. An `exact` model is saved to stay in fp32.
    """
    from coherence.calibration import calibrate, with_confidences
    from coherence.evaluation import check_inference, evaluate_shuffled

    dev_documents = tokens.for_evaluation(splits["dev"])
    dev = dev or evaluate_shuffled(model, dev_documents, settings.evaluate)
    model.inference = None if exact else check_inference(model, dev_documents, dev)
    model.calibration = calibrate(dev) if METHODS[settings.method].gives_scores else None
    scored = {"dev": with_confidences(dev, model.calibration) if model.calibration else dev}
    if "test" in splits:
        scored["test"] = evaluate_shuffled(model, tokens.for_evaluation(splits["test"]), settings.evaluate)
    with context.writing_outputs() as outputs:
        model.save(outputs / "model")
        code.save(outputs)
        for name, evaluation in scored.items():
            write_predictions(outputs, name, map(asdict, evaluation.predictions))
    timed = scored.get("test", dev)
    return {
        "dev": scored["dev"].metrics,
        "test": scored["test"].metrics if "test" in scored else None,
        "calibration": asdict(model.calibration) if model.calibration else None,
        "documents_per_second": len(timed.predictions) / timed.seconds,
    }
