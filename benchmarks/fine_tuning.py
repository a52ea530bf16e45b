"""One fine-tuned network on a sample of PAWS or MRPC, in this process, calibrated on pairs that it didn't learn from.

python -m benchmarks.fine_tuning paws --pairs 4000 --judged 1000 epochs=1 marks=false
"""

import argparse
import time
from dataclasses import asdict
from pathlib import Path

import numpy as np
import yaml
from sklearn.metrics import roc_auc_score

from benchmarks.data import public_file
from corpora import Pair, read_pairs
from corpora.pretrained import resolve
from corpora.splits import sample, split
from paraphrase.fine_tuning import Listener, TrainingData, fine_tune
from paraphrase.fitting import Examples, calibrate
from paraphrase.metrics import measure
from paraphrase.network import start_from
from paraphrase.settings import FineTuningSettings

VALIDATION = 200  # pairs
STEPS_A_LINE = 20


def pairs_of(name: str) -> tuple[tuple[Pair, ...], dict[str, tuple[Pair, ...]]]:
    """To train on, and by name those to judge on."""
    if name == "mrpc":
        # The first tenth by hash, as the last one serves for validation.
        tenth, train = split(read_pairs(public_file("mrpc/msr_paraphrase_train.txt")).items, (0.1, 0.9))
        return train, {"a tenth": tenth}
    tests = {language: read_pairs(public_file(f"pawsx/dev-{language}.tsv")).items for language in ("en", "es")}
    return read_pairs(public_file("paws/wiki-test.tsv")).items, tests


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", choices=["paws", "mrpc"])
    parser.add_argument("settings", nargs="*", help="of fine_tuning, as KEY=VALUE")
    parser.add_argument("--pairs", type=int, default=10**9, help="at most so many to train on")
    parser.add_argument("--judged", type=int, default=10**9, help="and of each test set")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--keep", type=Path, help="a folder for the network and its scores")
    given = parser.parse_intermixed_args()
    settings = FineTuningSettings(**yaml.safe_load("\n".join(given.settings).replace("=", ": ")) or {})
    everything, tests = pairs_of(given.data)
    rest, held_out = split(everything, (0.9, 0.1))
    train, validation = sample(rest, given.pairs), sample(held_out, VALIDATION)

    losses: list[float] = []

    def on_step(loss: object, count: int, rate: float) -> None:
        losses.append(float(loss) / count)  # type: ignore[arg-type]
        if len(losses) % STEPS_A_LINE == 0:
            print(f"step {len(losses)}: loss {np.mean(losses[-STEPS_A_LINE:]):.3f}", flush=True)

    network, began = start_from(resolve(settings.encoder), settings, 0, given.device), time.process_time()
    outcome = fine_tune(
        network, TrainingData(train, validation), settings, 0, Listener(on_step=on_step, on_epoch=print)
    )
    print(f"{len(train)} pairs, {time.process_time() - began:.0f} CPU seconds", *outcome.notes, flush=True)
    scaling, scores = calibrate(Examples(outcome.logits, np.array([pair.label for pair in validation]))), {}
    for name, test in tests.items():
        if judged := sample(test, given.judged):
            labels, scores[name] = [pair.label for pair in judged], network.logits(judged)
            probabilities = scaling.probabilities(scores[name][:, None])
            print(f"{name}: {len(judged)} pairs, AUC {roc_auc_score(labels, scores[name]):.3f}")
            for aim, threshold in (("F1", scaling.threshold), ("accuracy", 0.5)):
                found = asdict(measure(labels, probabilities, threshold))
                print(f"  aiming at {aim}:", *(f"{key} {value:.3f}" for key, value in found.items()), flush=True)
    if given.keep:
        network.save(given.keep / "network")
        np.savez(given.keep / "scores.npz", validation=outcome.logits, **scores)


if __name__ == "__main__":
    main()
