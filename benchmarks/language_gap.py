"""Where the model of `paws-best` loses accuracy on Spanish pairs, and whether translating them wins it back.

It reads the labels of the pairs that the model is judged on, so it explains a figure and must not choose a setting.

python -m benchmarks.language_gap MODEL --translator google/flan-t5-base --pairs 300
"""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.data import public_file
from corpora import Pair, read_pairs
from corpora.pretrained import resolve
from paraphrase.classifiers import both_scores
from paraphrase.features.extraction import InProcess, extract
from paraphrase.features.extractor import Compute, translator_step
from paraphrase.fitting import Examples, aimed
from paraphrase.metrics import measure
from paraphrase.saved import SavedModel, read_model
from paraphrase.settings import ThresholdSettings, TranslationSettings


def shared_words(pair: Pair) -> float:
    first, second = set(pair.text1.lower().split()), set(pair.text2.lower().split())
    return len(first & second) / len(first | second)


def print_row(name: str, model: SavedModel, pairs: Sequence[Pair]) -> None:
    assert model.joined, "the model must be a stack with a fine-tuned score"
    labels = np.array([pair.label for pair in pairs])
    predictions, _ = replace(model, joined=None).classify(pairs, partial(extract, source=InProcess("cpu")))
    stack = np.array([prediction.probability for prediction in predictions])
    network = model.joined.network.logits(pairs)
    joined = model.joined.regression.probabilities(both_scores(stack, network))
    figures = [np.mean([shared_words(pair) for pair in pairs if pair.label])]
    figures += [roc_auc_score(labels, scores) for scores in (stack, network, joined)]
    # The threshold that suits these very pairs, which no model can know.
    best = aimed(model.joined.regression, Examples(joined, labels), ThresholdSettings(aim="accuracy")).threshold
    figures += [measure(labels, joined, threshold).accuracy for threshold in (model.threshold, best)]
    print(f"| {name} | {len(pairs)} |", *(f"{figure:.3f} |" for figure in figures), flush=True)


def in_english(pairs: Sequence[Pair], name: str) -> list[Pair]:
    step = translator_step(resolve(name), TranslationSettings(), Compute(), print)
    texts = dict.fromkeys(text for pair in pairs for text in (pair.text1, pair.text2))
    english = InProcess("cpu")(step, [(text,) for text in texts])
    return [replace(pair, text1=english[pair.text1,].value, text2=english[pair.text2,].value) for pair in pairs]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="the folder that `sentlab run paws-best` names")
    parser.add_argument("--translator", help="adds a row for the Spanish pairs in its English")
    parser.add_argument("--pairs", type=int, help="only so many, from the top of each file")
    given = parser.parse_args()
    model = read_model(given.model)
    english = read_pairs(public_file("pawsx/dev-en.tsv")).items[: given.pairs]
    spanish = read_pairs(public_file("pawsx/dev-es.tsv")).items[: given.pairs]
    print("| Language | Pairs | Shared words | AUC of stack | of network | joined | Accuracy | at best |")
    print_row("English", model, english)
    print_row("Spanish", model, spanish)
    if given.translator:
        print_row("Spanish, translated", model, in_english(spanish, given.translator))


if __name__ == "__main__":
    main()
