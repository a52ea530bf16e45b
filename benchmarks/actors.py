"""Two one-CPU feature actors against one, once they have started, embedding PAR-MEX sentences of middling length.

Run it on an idle machine: SENTLAB_DATA=… python -m benchmarks.actors
"""

import time

from benchmarks.data import public_file
from corpora import read_pairs
from jobs.cluster.session import ray_session
from jobs.cluster.shared_models import SharedModel
from jobs.tasks.paraphrase.features import Pool
from paraphrase.features.extractor import resolve_extractor
from paraphrase.features.steps import batch_size
from paraphrase.settings import TranslationSettings
from paraphrase.systems import RECIPES

BATCHES = 16
WARM_UP = 4  # batches, by which time both actors have loaded the model


def main() -> None:
    pairs = read_pairs(public_file("parmex/new_parmex_train.csv")).items
    (step,) = resolve_extractor(["source_cosine"], RECIPES["fast"].pretrained, TranslationSettings()).steps
    texts = sorted({text for pair in pairs for text in (pair.text1, pair.text2)}, key=lambda text: (len(text), text))
    size = batch_size(step, "cpu")
    inputs = [(text,) for text in texts[(len(texts) - BATCHES * size) // 2 :][: BATCHES * size]]
    spent = {1: 0.0, 2: 0.0}
    with ray_session(cpus=2):
        from jobs.tasks.paraphrase.features import run_pool

        for actors in (1, 2, 1, 2):
            ends = [
                time.perf_counter() for _ in run_pool(step, SharedModel(step.pretrained, None), inputs, Pool(actors))
            ]
            spent[actors] += ends[-1] - ends[WARM_UP - 1]
    one, two = (2 * (BATCHES - WARM_UP) * size / total for total in spent.values())
    print(f"Texts a second: {one:.1f} with one actor and {two:.1f} with two, which is {two / one:.2f} times as many")


if __name__ == "__main__":
    main()
