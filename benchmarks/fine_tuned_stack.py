"""Whether a fine-tuned cross-encoder adds to a stack, on the two grouped folds that both held out.

The stack trains on nine folds and the fine-tuned model on seven, which favours the stack. A logistic regression on
one fold's log-odds answers for the other; the same on the stack's alone shows what that refit does by itself.
After running both experiments on the same data and seed: python -m benchmarks.fine_tuned_stack STACK FINE_TUNED
"""

import sys

import numpy as np
import pyarrow.parquet as pq
from scipy.special import logit

from jobs.results.plans import open_experiment
from jobs.spec.loading import default_storage
from jobs.store.location import Location
from jobs.store.records import finished
from paraphrase.evaluation.calibration import fit_calibrated
from paraphrase.evaluation.metrics import calibration, measure


def answers(experiment: str, model: str, split: str) -> dict[str, np.ndarray]:
    records = finished(open_experiment(Location.parse(default_storage()), experiment).records())
    record = next((record for record in records if record.trial.model == model), None)
    if not record:
        sys.exit(f"The experiment {experiment} has no finished trial of {model}.")
    table = pq.read_table(record.predictions(split).uri)
    return {name: table[name].to_numpy() for name in table.column_names}


def refitted(systems: list[dict[str, np.ndarray]], gold: np.ndarray, folds: np.ndarray) -> dict[str, np.ndarray]:
    matrix = logit(np.column_stack([system["probability"] for system in systems]).clip(1e-9, 1 - 1e-9))
    probabilities, labels = np.zeros(len(gold)), np.zeros(len(gold), int)
    for judged in (folds == 0, folds == 1):
        joint = fit_calibrated(matrix[~judged], gold[~judged], seed=0)
        probabilities[judged] = joint.probabilities(matrix[judged])
        labels[judged] = probabilities[judged] > joint.threshold
    return {"label": labels, "probability": probabilities}


def main(stack_name: str, tuned_name: str) -> None:
    stack, tuned = answers(stack_name, "stack", "cv_grouped"), answers(tuned_name, "fine-tuned", "holdout")
    stack = {name: values[stack["fold"] < 2] for name, values in stack.items()}
    if not np.array_equal(stack["id"], tuned["id"]):
        sys.exit("The two experiments held out different pairs.")
    gold = stack["gold"]
    alone, both = (refitted(systems, gold, stack["fold"]) for systems in ([stack], [stack, tuned]))
    print(f"{len(gold)} pairs, of which {gold.sum()} are paraphrases")
    rows = {"stack": stack, "fine-tuned": tuned, "stack, refitted": alone, "both": both}
    for name, own in rows.items():
        found, brier = measure(gold, own["label"]), calibration(gold, own["probability"])["brier"]
        print(f"{name}: F1 {found.f1:.3f}, accuracy {found.accuracy:.3f}, Brier {brier:.4f}")
    draws = np.random.default_rng(0).integers(len(gold), size=(1000, len(gold)))
    gains = [measure(gold[i], both["label"][i]).f1 - measure(gold[i], alone["label"][i]).f1 for i in draws]
    low, high = np.quantile(gains, [0.025, 0.975])
    print(f"F1 of both less the refitted stack's, 95% interval over resampled pairs: {low:+.3f} to {high:+.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
