"""How a paraphrase model does on labelled pairs, beside the cosine, and on de-duplicating a list.

python -m benchmarks.entailment pairs MODEL FILE [--sample 500] [--skip 0]
python -m benchmarks.entailment tickets MODEL benchmarks/tickets/en.jsonl
"""

import argparse
import json
import random
import subprocess
import sys
import time
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.metrics import precision_recall_curve, roc_auc_score

from corpora import read_pairs
from corpora.pretrained import resolve
from jobs.models.lookup import found_model
from jobs.spec.loading import default_storage
from jobs.store.location import Location
from paraphrase.features.extraction import InProcess, extract
from paraphrase.features.extractor import Extractor
from paraphrase.features.steps import Step
from paraphrase.inference import in_bulk
from paraphrase.metrics import measure
from paraphrase.saved import read_model
from paraphrase.settings import SMALL_ENCODER


def on_pairs(model_name: str, file: Path, sample: int, skip: int) -> None:
    """Samples with different `skip` can be kept apart, one to choose on and one to confirm."""
    everything = read_pairs(file).items
    rows = random.Random(0).sample(range(len(everything)), len(everything))[skip : skip + sample]
    pairs, labels = [everything[row] for row in rows], np.array([everything[row].label for row in rows])
    source = InProcess()
    with found_model(model_name, Location.parse(default_storage()), "paraphrase") as found:
        model = in_bulk(read_model(found.folder), "cpu", len(pairs), print)
        predictions, _ = model.classify(pairs, partial(extract, source=source))
    answers = np.array([one.label for one in predictions])
    found = measure(labels, answers)
    print(
        f"{len(pairs)} pairs: F1 {found.f1:.3f}, precision {found.precision:.3f}, recall {found.recall:.3f}", end=", "
    )
    print(f"others accepted {answers[labels == 0].mean():.3f}", end=", ")
    print(f"AUC {roc_auc_score(labels, [one.probability for one in predictions]):.3f}")

    cosine = Extractor(("source_cosine",), (Step("source_encoder", resolve(SMALL_ENCODER)),))
    cosines = extract(pairs, cosine, source).values["source_cosine"][:, 0]
    precision, recall, _ = precision_recall_curve(labels, cosines)
    best = np.max(2 * precision * recall / np.maximum(precision + recall, 1e-12))
    print(f"the cosine: AUC {roc_auc_score(labels, cosines):.3f}, F1 {best:.3f} at the best cut for these pairs")

    if file.suffix == ".jsonl":
        records, by_kind = [json.loads(line) for line in file.read_text().splitlines()], defaultdict(list)
        for row, answer in zip(rows, answers, strict=True):
            by_kind[records[row].get("kind")].append(answer)
        print("accepted:", ", ".join(f"{kind} {np.mean(own):.2f}" for kind, own in by_kind.items()))


def on_tickets(model_name: str, file: Path) -> None:
    """A drop is right if the ticket that it is dropped for has its meaning."""
    meaning = {str(own["id"]): own["meaning"] for own in map(json.loads, file.read_text().splitlines())}
    began = time.monotonic()
    command = [sys.executable, "-m", "jobs", "mine", model_name, str(file), "--column", "text", "--clusters"]
    lines = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()
    seconds = time.monotonic() - began
    is_right = [
        meaning[own["id"]] == meaning[kept["id"]] for kept in map(json.loads, lines) for own in kept["paraphrases"]
    ]
    duplicates, right = len(meaning) - len(set(meaning.values())), sum(is_right)
    print(f"{right} of {duplicates} duplicates dropped ({right / duplicates:.0%})", end=", ")
    print(
        f"{len(is_right) - right} of {len(is_right)} drops wrong ({1 - right / len(is_right):.0%}), in {seconds:.0f} s"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", choices=["pairs", "tickets"])
    parser.add_argument("model")
    parser.add_argument("file", type=Path)
    parser.add_argument("--sample", type=int, default=500)
    parser.add_argument("--skip", type=int, default=0)
    given = parser.parse_args()
    if given.work == "pairs":
        on_pairs(given.model, given.file, given.sample, given.skip)
    else:
        on_tickets(given.model, given.file)


if __name__ == "__main__":
    main()
