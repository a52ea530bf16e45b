import numpy as np
import pytest

from corpora.errors import InputError
from corpora.pretrained import resolve
from corpora.values import Pair
from paraphrase.evaluation.holdout import make_holdout
from paraphrase.settings import FineTuningSettings
from paraphrase.systems.fine_tuned import Network
from tests.tiny_paraphrase import make_pairs


def test_the_parts_of_a_holdout_share_no_first_sentence():
    pairs = make_pairs(300)
    parts = make_holdout(pairs, seed=0)
    firsts = [{pairs[row].text1 for row in part} for part in parts]
    assert sorted(np.concatenate(parts)) == list(range(300)) and list(map(len, parts)) == [210, 30, 60]
    assert sum(map(len, firsts)) == len(set.union(*firsts))
    with pytest.raises(InputError, match="fewer distinct first sentences"):
        make_holdout(pairs[:20], seed=0)


def test_fine_tuning_learns_repeats_itself_and_ignores_which_text_is_first(names):
    def marked(pairs):
        return [Pair("", p.text1, p.text2 + " z z" * p.label, p.label) for p in pairs]

    settings, new = FineTuningSettings(epochs=4, learning_rate=1e-2), marked(make_pairs(30, seed=1))
    first, second = (
        Network.trained(resolve(names.source_encoder), marked(make_pairs(200)), settings, 0, "cpu", lambda *_: None)
        for _ in range(2)
    )
    logits = first.logits(new)
    assert np.mean((logits > 0) == [pair.label for pair in new]) > 0.9
    assert np.array_equal(logits, second.logits([Pair("", pair.text2, pair.text1) for pair in new]))
