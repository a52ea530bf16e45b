"""Time and memory of `sentlab mine` as a made-up list grows tenfold, with a stack on a tiny encoder.

Run it on an idle machine: python -m benchmarks.mining [COUNT…] [--clusters]
"""

import argparse
import random
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.growth import sentence
from benchmarks.timing import timed_command
from paraphrase.evaluation.cascade_trial import CascadeTrial
from paraphrase.features.extraction import InProcess, extract
from paraphrase.features.extractor import resolve_extractor
from paraphrase.saved import SavedModel
from paraphrase.settings import EvaluationSettings, PretrainedNames, TranslationSettings
from paraphrase.systems.catalogue import SYSTEMS
from tests.tiny_paraphrase import build_encoder, make_pairs


def save_tiny_stack(folder: Path) -> None:
    names = PretrainedNames(source_encoder=str(build_encoder(folder / "encoder")))
    extractor = resolve_extractor(SYSTEMS["stack"].features, names, TranslationSettings())
    trial = CascadeTrial(SYSTEMS["stack"], extractor, EvaluationSettings(folds=2, curve_step=None), 0, seed=0)
    _, stack = trial.run(make_pairs(120), partial(extract, source=InProcess()))
    SavedModel("stack", extractor, stack).save(folder / "model")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", type=int, nargs="*", default=[10_000, 100_000])
    parser.add_argument("--clusters", action="store_true", help="time clusters in the place of pairs")
    arguments = parser.parse_args()
    flags = ["--clusters"] if arguments.clusters else []
    print("| Sentences | Seconds | Driver's peak MB | A worker's peak MB |\n" + "|--:" * 4 + "|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        save_tiny_stack(folder)
        for count in arguments.counts:
            chance = random.Random(count)
            (folder / "list").write_text("".join(sentence(chance) + "\n" for _ in range(count)))
            files = (str(folder / "model"), str(folder / "list"))
            cost = timed_command("mine", *files, "--storage", f"{folder}/{count}", *flags)
            print(f"| {count:,} | {cost.seconds:,.0f} | {cost.driver:,.0f} | {cost.worker:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
