"""Made-up pairs whose sentences recur, as they do in PAR-MEX and PAWS."""

import random

from corpora import Pair


def sentence(number, words=6):
    """Two of these have no word in common."""
    return " ".join(f"w{number}x{place}" for place in range(words))


def topics(sizes, negatives=3):
    """A topic has `size` meanings in four wordings. Each wording is a paraphrase of the first, and not of others'."""
    rng, pairs, first = random.Random(0), [], 0
    for size in sizes:
        meanings = range(first, first + size)
        for meaning in meanings:
            for wording in (1, 2, 3):
                text = sentence(4 * meaning + wording)
                others = rng.sample([other for other in meanings if other != meaning], min(negatives, size - 1))
                for other in (meaning, *others):
                    pairs.append(Pair(str(len(pairs)), sentence(4 * other), text, int(other == meaning)))
        first += size
    return pairs


def one_component():
    return topics([200])
