"""Whether a fine-tuned cross-encoder adds to a stack, on the two grouped folds that both held out.

The stack's answers on one fold come from a fit that saw the other, which the fine-tuned model did not.
After running both experiments on the same data and seed: python -m benchmarks.fine_tuned_stack STACK FINE_TUNED
"""

import sys

import numpy as np
import pyarrow.parquet as pq
from scipy.special import logit

from jobs.results import Experiment
from jobs.spec.loading import default_storage
from jobs.storage import Location
from paraphrase.calibration import fit_calibrated
from paraphrase.metrics import calibration, measure


def answers(experiment: str, model: str, split: str) -> dict[str, np.ndarray]:
    entries = Experiment.load(Location.parse(default_storage()), experiment).entries()
    outputs = next(entry["outputs"] for entry in entries if entry["model"] == model)
    table = pq.read_table(f"{outputs}/predictions-{split}.parquet")
    return {name: table[name].to_numpy() for name in table.column_names}


def main(stack_name: str, tuned_name: str) -> None:
    stack, tuned = answers(stack_name, "stack", "cv_grouped"), answers(tuned_name, "fine-tuned", "holdout")
    stack = {name: values[stack["fold"] < 2] for name, values in stack.items()}
    if not np.array_equal(stack["id"], tuned["id"]):
        sys.exit("The two experiments held out different pairs.")
    gold = stack["gold"]
    both = logit(np.column_stack([stack["probability"], tuned["probability"]]).clip(1e-9, 1 - 1e-9))
    probabilities, labels = np.zeros(len(gold)), np.zeros(len(gold), int)
    for fold in (0, 1):
        judged = stack["fold"] == fold
        joint = fit_calibrated(both[~judged], gold[~judged], seed=0)
        probabilities[judged] = joint.probabilities(both[judged])
        labels[judged] = probabilities[judged] > joint.threshold
    print(f"{len(gold)} pairs, of which {gold.sum()} are paraphrases")
    rows = {"stack": stack, "fine-tuned": tuned, "both": {"label": labels, "probability": probabilities}}
    for name, own in rows.items():
        found, brier = measure(gold, own["label"]), calibration(gold, own["probability"])["brier"]
        print(f"{name}: F1 {found.f1:.3f}, accuracy {found.accuracy:.3f}, Brier {brier:.4f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
