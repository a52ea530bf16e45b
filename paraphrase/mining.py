"""The paraphrase pairs among a list of sentences, and the clusters that they form."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from corpora.values import Pair
from paraphrase.copies import are_copies, first_copies
from paraphrase.saved import Answer

Rows = tuple[int, int]  # two places in the list, the lower first

_AT_ONCE = 100_000  # pairs
_BELOW_ONE = math.nextafter(1, 0)  # a forest or a saturated sigmoid gives 1 to other pairs than copies
_ROUNDS = 10  # of further comparisons between clusters; stopping early can only keep a text too many


class Member(NamedTuple):
    kept: int  # the row that stands for this one: an earlier row, or itself
    probability: float  # that the two are paraphrases


def find_paraphrases(
    texts: Sequence[str],
    classify: Callable[[list[Pair]], Sequence[Answer]],
    min_probability: float | None,
    candidates: Sequence[Rows],
) -> dict[Rows, float]:
    """The candidates that are paraphrases, with their probabilities. Copies have 1, and nothing else has.

    `min_probability` takes the place of the model's threshold.
    """
    found = {(a, b): 1.0 for a, b in candidates if are_copies(texts[a], texts[b])}
    others = [rows for rows in candidates if rows not in found]
    for start in range(0, len(others), _AT_ONCE):
        some = others[start : start + _AT_ONCE]
        for rows, answer in zip(some, classify([Pair("", texts[a], texts[b]) for a, b in some]), strict=True):
            if answer.probability is None:
                continue
            probability = min(answer.probability, _BELOW_ONE)
            is_paraphrase = answer.label if min_probability is None else probability >= min_probability
            if is_paraphrase:
                found[rows] = probability
    return found


def cluster(
    texts: Sequence[str], candidates: Sequence[Rows], find: Callable[[Sequence[Rows]], Mapping[Rows, float]]
) -> list[Member]:
    """For each text, the kept text that it is a paraphrase of. `find` answers as `find_paraphrases` does.

    Paraphrase is not transitive, so a chain of pairs joins nothing: each member was itself compared with its kept text.
    A group larger than a text's neighbours would then fall into pieces, so clusters that a pair links are compared too.
    """
    asked, found = set(candidates), dict(find(candidates))
    members = _keep_the_first(texts, found)
    for _ in range(_ROUNDS):
        further = sorted(_across_clusters(members, found) - asked)
        if not further:
            break
        asked.update(further)
        found.update(find(further))
        members = _keep_the_first(texts, found)
    return members


def _keep_the_first(texts: Sequence[str], found: Mapping[Rows, float]) -> list[Member]:
    """Goes down the list. A text joins its likeliest paraphrase among those kept so far, or else is kept."""
    earlier: dict[int, list[Member]] = defaultdict(list)
    for (a, b), probability in sorted(found.items()):
        earlier[b].append(Member(a, probability))
    members: list[Member] = []
    for row, first in enumerate(first_copies(texts)):
        if first == row:
            choices = [one for one in earlier.get(row, ()) if members[one.kept].kept == one.kept]
            members.append(max(choices, key=lambda one: one.probability, default=Member(row, 1.0)))
        else:  # a copy goes where its first copy went
            members.append(members[first])
    return members


def _across_clusters(members: Sequence[Member], found: Iterable[Rows]) -> set[Rows]:
    """Where a pair links two clusters: the earlier kept text with the other one, and with that cluster's end of it."""
    further = set()
    for a, b in found:
        early, late = sorted((a, b), key=lambda row: members[row].kept)
        first, second = members[early].kept, members[late].kept
        if first != second:
            further.update([(first, second), (first, late)])
    return further
