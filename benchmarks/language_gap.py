"""Where the model of `paws-best` loses accuracy on Spanish pairs, and whether translating them wins it back.

It reads the labels of the pairs that the model is judged on, so it explains a figure and must not choose a setting.

python -m benchmarks.language_gap MODEL --translator google/flan-t5-base --pairs 400
"""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from sklearn.metrics import roc_auc_score, roc_curve

from benchmarks.data import public_file
from corpora import Pair, read_pairs
from corpora.pretrained import resolve
from paraphrase.features.extraction import InProcess, extract
from paraphrase.features.extractor import Compute, translator_step
from paraphrase.features.steps import in_batches
from paraphrase.features.translation import Translator
from paraphrase.saved import SavedModel, read_model
from paraphrase.settings import TranslationSettings
from paraphrase.systems.fine_tuned import both_scores

TEXTS_A_BATCH = 32


def best_accuracy(labels: np.ndarray, scores: np.ndarray) -> float:
    """With the threshold that suits these very pairs, which no model can know."""
    false_rates, true_rates, _ = roc_curve(labels, scores)
    share = labels.mean()
    return float((share * true_rates + (1 - share) * (1 - false_rates)).max())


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
    figures += [np.mean((joined > model.threshold) == labels), best_accuracy(labels, joined)]
    print(f"| {name} | {len(pairs)} |", *(f"{figure:.3f} |" for figure in figures), flush=True)


def in_english(pairs: Sequence[Pair], name: str) -> list[Pair]:
    step = translator_step(resolve(name), TranslationSettings(), Compute(), print)
    assert step.translation
    translator = Translator(step.pretrained, step.translation, "cpu", int8=False)
    texts = sorted({text for pair in pairs for text in (pair.text1, pair.text2)}, key=lambda text: (len(text), text))
    english = {}
    for batch in in_batches(texts, TEXTS_A_BATCH):
        for text, output in zip(batch, translator([(text,) for text in batch]), strict=True):
            english[text] = output.value
    return [replace(pair, text1=english[pair.text1], text2=english[pair.text2]) for pair in pairs]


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
