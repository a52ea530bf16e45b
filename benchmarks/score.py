"""How often `score` prefers a document to a shuffle of it, finds a moved or foreign sentence, and picks an ending.

SENTLAB_DATA=… python -m benchmarks.score MODEL_FOLDER FILE [DOCUMENTS]
"""

import random
import sys
from collections import defaultdict
from statistics import fmean

import numpy as np
from sklearn.metrics import roc_auc_score

import coherence
from benchmarks.data import public_file
from coherence.network import MarkerModel
from coherence.orderer import rate
from corpora import read_documents
from corpora.splits import sample

SHUFFLES = 20


def against_shuffles(model: MarkerModel, documents: list[tuple[str, ...]]) -> None:
    """The model sees any order of a document alike, so one pass of the encoder serves all its shuffles."""
    chance, shown = random.Random(0), model.show(documents)
    wins, found, guessed, flagged, by_length = [], [], [], [], defaultdict(list)
    for shuffle, scored in zip(shown.shuffles, model.scored(shown.tokens), strict=True):
        written = np.argsort(shuffle).tolist()
        own, suspect, _ = rate(scored, written, model.calibration)
        flagged.append(suspect is not None)
        others = (chance.sample(written, len(written)) for _ in range(10 * SHUFFLES))
        shuffled = [rate(scored, other).coherence for other in [o for o in others if o != written][:SHUFFLES]]
        wins += [own > other for other in shuffled]
        by_length[min((len(written) - 1) // 3, 3)].append((own, fmean(shuffled)))
        if len(written) > 3:  # of two neighbours that swap, neither is the one that moved
            source, target = chance.choice([(a, b) for a in written for b in written if abs(a - b) > 1])
            moved = list(written)
            moved.insert(target, moved.pop(source))
            found.append(rate(scored, moved, model.calibration).out_of_place == target)
            guessed.append(1 / len(written))
    best = [orders[0] for orders in model.rank(shown)]
    right = fmean(own.order == sorted(own.order) for own in best)
    print(f"mean confidence: {fmean(own.confidence for own in best):.3f}, where {right:.3f} of the orders are right")
    print(f"original over shuffled: {fmean(wins):.1%} of {len(wins)} pairs")
    print(f"moved sentence found: {fmean(found):.1%}, where a guess finds {fmean(guessed):.1%}")
    print(f"originals in which a sentence is called out of place: {fmean(flagged):.1%}")
    for group, ratings in sorted(by_length.items()):
        own, shuffled = np.mean(ratings, axis=0)
        print(f"from {3 * group + 1} sentences ({len(ratings)} documents): original {own:.2f}, shuffled {shuffled:.2f}")


def against_intruders(model: MarkerModel, documents: list[tuple[str, ...]]) -> None:
    """Compares each document with itself after a random sentence has given way to a random one of another."""
    chance = random.Random(0)
    places = [chance.randrange(len(sentences)) for sentences in documents]
    spoilt = [list(sentences) for sentences in documents]
    for number, (sentences, place) in enumerate(zip(spoilt, places, strict=True)):
        sentences[place] = chance.choice(documents[number - chance.randrange(1, len(documents))])
    sound, foreign = (model.rate(model.show(texts)) for texts in (documents, spoilt))
    auc = roc_auc_score([1] * len(sound) + [0] * len(foreign), [rating.coherence for rating in sound + foreign])
    named = fmean(rating.intruder == place for rating, place in zip(foreign, places, strict=True))
    print(f"sound against one foreign sentence: AUC {auc:.3f} by coherence; intruder right in {named:.1%}")
    print(f"originals with an intruder: {fmean(rating.intruder is not None for rating in sound):.1%}")


def story_cloze(model: MarkerModel) -> None:
    file, start = public_file("storycloze/val.csv"), [f"InputSentence{place}" for place in range(1, 5)]
    endings = [read_documents(file, columns=[*start, f"RandomFifthSentenceQuiz{n}"]).items for n in (1, 2)]
    first, second = (model.rate(model.show([story.sentences for story in stories])) for stories in endings)
    choices = [
        with_second if a.coherence < b.coherence else with_first
        for with_first, with_second, a, b in zip(*endings, first, second, strict=True)
    ]
    right = [choice == story for choice, story in zip(choices, read_documents(file).items, strict=True)]
    print(f"Story Cloze: {fmean(right):.1%} of {len(right)}")


if __name__ == "__main__":
    loaded, name = coherence.load(sys.argv[1]), sys.argv[2]
    items = [item for item in read_documents(public_file(name)).items if len(item.sentences) > 1]
    count = int(sys.argv[3]) if sys.argv[3:] else len(items)
    texts = [item.sentences for item in sample(items, count)]
    against_shuffles(loaded, texts)
    against_intruders(loaded, texts)
    if "rocstories" in name:
        story_cloze(loaded)
