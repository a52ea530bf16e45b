"""Times a step or an evaluation of recipe `best` for each line of input, in whichever release is on the Python path.

`against_release` runs two of these. So it uses only what both releases have.
"""

import importlib
import inspect
import json
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import coherence
from coherence.augment import EpochExamples
from coherence.evaluation import evaluate_shuffled, shuffle_documents
from coherence.settings import RECIPES
from corpora import read_documents

# Not by ImportError: an editable install would supply the modules that the release lacks.
IS_RELEASE = Path(coherence.__file__).with_name("optimizer.py").exists()
if IS_RELEASE:
    from coherence.encoding import tokenize
    from coherence.model import build
    from coherence.optimizer import Optimizer

    from coherence.decoding import score_documents
else:
    from coherence.evaluation import Bulk
    from coherence.loading import build
    from coherence.network import MarkerModel
    from coherence.training import Optimizer
    from encoder_kit.inference import bulk_precision
    from encoder_kit.tokens import tokenize

    score_documents = MarkerModel.scored

BEST = RECIPES["best"]
if not IS_RELEASE:  # so that both do the same work
    BEST = replace(BEST, network=replace(BEST.network, match_tokens=False, intruder_head=False))


def main(folder: Path, device: str, products: str = "") -> None:
    if products == "onednn":
        dense = importlib.import_module("coherence.model.dense" if IS_RELEASE else "encoder_kit.forward")

        dense.prefers_onednn = lambda: True
    model = build(str(folder / "encoder"), BEST.network, seed=0).to(device)
    dev = shuffle_documents(model, read_documents(folder / "dev.jsonl").items)
    corpus = tokenize(model.tokenizer, [one.sentences for one in read_documents(folder / "train.jsonl").items])
    examples = EpochExamples(corpus, BEST.augment, model.capacity, seed=0, epoch=1)
    optimizer = Optimizer(model.train(), corpus.tokens if IS_RELEASE else corpus, BEST.train, "fp32")
    size, steps = BEST.train.batch_size, 0
    print(json.dumps({"code": inspect.getfile(build)}), flush=True)

    for line in sys.stdin:
        operation, orders = line.strip(), []
        started = time.perf_counter()
        if operation == "step":
            optimizer.step([examples[steps * size + index] for index in range(size)], 0.0).item()
            steps += 1
        elif operation == "scores":
            score_documents(model, dev.shown)
        else:
            evaluate = partial(evaluate_shuffled, model, dev, BEST.evaluate)
            if operation == "evaluation in bulk":
                evaluate = partial(Bulk(model, bulk_precision(model.device, "fp32"), print).run, evaluate)
            orders = [one.order for one in evaluate().predictions]
        print(json.dumps({"seconds": time.perf_counter() - started, "orders": orders}), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
