"""What predicting in int8 does to the F1 of recipe fast's stack, which is trained in fp32 on half of a data set.

One thread takes about five minutes: SENTLAB_DATA=… python -m benchmarks.int8_features
"""

import argparse
import random
from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.data import public_file
from corpora import read_pairs
from paraphrase.features.extraction import InProcess, extract
from paraphrase.features.extractor import resolve_extractor, with_encoders_in
from paraphrase.metrics import measure
from paraphrase.settings import EvaluationSettings, TranslationSettings
from paraphrase.systems import RECIPES, SYSTEMS, TrialConfig
from paraphrase.trial import Dataset, run_trial

FILES = {"PAR-MEX": "parmex/new_parmex_train.csv", "MRPC": "mrpc/msr_paraphrase_train.txt"}


def row(name: str) -> str:
    pairs = list(read_pairs(public_file(FILES[name])).items)
    random.Random(0).shuffle(pairs)
    train, judged = pairs[::2], pairs[1::2]
    extractor = resolve_extractor(["alignment"], RECIPES["fast"].pretrained, TranslationSettings())
    source = partial(extract, source=InProcess())
    evaluation = EvaluationSettings(folds=2, grouped=False, curve_step=None)
    exact = run_trial(
        TrialConfig(SYSTEMS["stack"], extractor, 0, evaluation, exact=True), Dataset(train), InProcess()
    ).model
    models = exact, replace(exact, extractor=with_encoders_in(extractor, "int8"))
    full, lowered = (np.array([one.probability for one in model.classify(judged, source)[0]]) for model in models)
    f1 = (measure([pair.label for pair in judged], found, exact.threshold).f1 for found in (full, lowered))
    changed = np.count_nonzero((full > exact.threshold) != (lowered > exact.threshold))
    cells = [name, len(judged), *(f"{one:.4f}" for one in f1), changed, f"{np.abs(lowered - full).mean():.4f}"]
    return f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print("| Data | Held-out pairs | F1, fp32 | F1, int8 | Changed labels | Mean gap in probability |")
    print("|---" + "|--:" * 5 + "|")
    for name in FILES:
        print(row(name), flush=True)


if __name__ == "__main__":
    main()
