"""Added pairs: what each kind makes, and that nothing held out reaches a fit through them."""

import json
import random
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest

from corpora import InputError, Pair
from corpora.pretrained import Pretrained, resolve
from paraphrase import cross_validation
from paraphrase.augment import Augmentation, Augmenter, check_chains, draw, resolve_augmentation
from paraphrase.cross_validation import (
    Cascades,
    evaluate,
)
from paraphrase.features.extraction import Features
from paraphrase.features.extractor import Compute
from paraphrase.features.steps import Output, Step
from paraphrase.folds import make_folds
from paraphrase.settings import (
    AugmentSettings,
    BackTranslationSettings,
    CascadeSettings,
    EvaluationSettings,
    ThresholdSettings,
    TranslationSettings,
)
from tests.paraphrase.evaluating import config_of, folds_of

ALL = {"swap": 70, "round_trip": 120, "hard_negatives": 60, "transitive": 80}
MINER = Step("source_encoder", Pretrained("made-up", "0", False))
THERE, BACK = (Step("translator", Pretrained(name, "0", False)) for name in ("there", "back"))


def made_up(step, inputs):
    """Text `t7` comes back as `t8`, which may be held out, unless its number is even. Then it comes back new."""
    if step is MINER:
        return {texts: Output(np.array([draw(axis, *texts) - 0.5 for axis in range(3)])) for texts in inputs}
    if step is THERE:
        return {(text,): Output(text.upper()) for (text,) in inputs}
    return {(text,): Output(f"t{int(text[1:]) + 1}" if int(text[1:]) % 2 else f"{text}!") for (text,) in inputs}


def augmenter_of(pairs, seed=0, source=made_up, unseen=(), **percentages):
    settings = AugmentSettings(**percentages)
    trip = {"translator": THERE, "back_translator": BACK} if settings.round_trip else {}
    steps = trip | ({"source_encoder": MINER} if settings.hard_negatives else {})
    return Augmenter(Augmentation(settings, steps), pairs, seed, source, unseen)


def tangled(seed, count=70):
    """Over few texts, so that copies, mirrors, chains and contradictions abound."""
    chance = random.Random(seed)
    sides = [(chance.randrange(24), chance.randrange(40)) for _ in range(count)]
    return [Pair(str(row), f"t{a}", f"t{b}", int(chance.random() < 0.35)) for row, (a, b) in enumerate(sides)]


def listed(*rows):
    return [Pair(str(row), first, second, int(label)) for row, (first, second, label) in enumerate(rows)]


def all_added(pairs, **options):
    return {one[:3] for one in augmenter_of(pairs, **options).added(np.arange(len(pairs)))}


def texts(pair):
    return frozenset((pair.text1, pair.text2))


@pytest.mark.parametrize("seed", range(8))
def test_nothing_held_out_reaches_any_fit_or_inner_fold(seed):
    pairs, unseen = tangled(seed), tangled(seed + 100, 30)
    augmenter = augmenter_of(pairs, seed, unseen=unseen, **ALL)
    folds = make_folds(pairs, EvaluationSettings(folds=3), seed, augmenter=augmenter, inner=True)
    assert folds.grouped and {pair.id for pair in folds.pairs[len(pairs) :]} == set(ALL)

    for number, outer in enumerate(folds.all):
        for fold in (outer, *outer.inner):
            rows, given, held_out = fold.rows, fold.train, {*outer.held_out, *fold.held_out}
            added = [folds.pairs[row] for row in fold.added]
            is_stratified = number < len(folds.stratified)
            assert held_out.isdisjoint(given) and (len(given) + len(held_out) == len(pairs) or not is_stratified)
            assert not set(map(texts, added)) & {texts(pair) for pair in [*unseen, *(pairs[row] for row in held_out)]}
            assert all(held_out.isdisjoint(one.sources) for one in augmenter.added(given))
            if not is_stratified:
                unmet = {text for row in outer.held_out for text in texts(pairs[row])}
                assert unmet.isdisjoint(text for row in rows for text in texts(folds.pairs[row]))

            flipped = [replace(pair, label=1 - pair.label) if int(pair.id) in held_out else pair for pair in pairs]
            again, _ = augmenter_of(flipped, seed, unseen=unseen, **ALL).training_pairs(given, None)
            assert again == [folds.pairs[row] for row in rows]


@pytest.mark.parametrize("name", ["es-cosine", "stack", "cascade", "stack-cascade"])
def test_a_system_fits_the_planned_rows_and_asks_for_no_unplanned_feature(name, monkeypatch):
    pairs, augmentation = tangled(0, 200), Augmentation(AugmentSettings(**ALL), {})
    settings = {"threshold": ThresholdSettings(aim="accuracy"), "cascade": CascadeSettings(mistakes=0.5)}
    config = config_of(name, None, EvaluationSettings(folds=2), augmentation=augmentation, **settings)
    folds = folds_of(config, pairs, augmenter_of(pairs, **ALL))
    fitted, costly = [], set()

    def source(some, extractor):
        """The last column of the cheap features is a pair's row, which the spy reads and then hides."""
        if "cross_encoder" in extractor.features:
            costly.update(some)
        values = {name: np.array([[draw(0, name, *sorted(texts(p)))] for p in some]) for name in extractor.features}
        own = {} if "cross_encoder" in extractor.features else {"row": np.arange(len(some))[:, None] / 1024}
        return Features(values, (), own)

    def spy(fit, place):
        def spied(*arguments, **named):
            rows = arguments[place].values[:, -1] * 1024
            if (rows == rows.round()).all():  # a second stage ends in other features
                fitted.append(tuple(rows.astype(int)))
            return fit(*arguments, **named)

        return spied

    monkeypatch.setattr(cross_validation, "fit_classifier", spy(cross_validation.fit_classifier, 1))
    monkeypatch.setattr(cross_validation, "fit_scaled_logistic", spy(cross_validation.fit_scaled_logistic, 0))
    found, _ = evaluate(config, folds, source)
    if name != "es-cosine":
        assert costly <= set(Cascades(config, folds, source, id).costly_pairs([]))
        assert any(pair.id in ALL for pair in costly) == config.system.has_band
    assert set(fitted) == {tuple(fold.rows) for outer in folds.all for fold in (outer, *outer.inner)}
    assert len(found.cv.probabilities) == len(pairs) and found.curve is None


def test_a_swap_is_added_only_where_the_mirror_is_missing():
    assert all_added(listed("ab1", "cd0", "dc0", "ee1"), swap=100) == {("b", "a", 1)}


def test_transitivity_implies_both_labels_and_nothing_from_two_negatives_or_a_contradiction():
    pairs = listed("ab1", "cb1", "ad0", "de0", "pq1", "qr1", "ps1", "sr0")
    assert all_added(pairs, transitive=1000) == {("a", "c", 1), ("b", "d", 0)}


def test_a_round_trip_rewords_one_text_and_drops_what_is_unchanged_or_suspect():
    back = {"a": Output("A"), "b": Output("B"), "c": Output(" c "), "d": Output("D", "looping")}

    def source(step, inputs):
        return {(text,): back[text] if step is BACK else Output(text) for (text,) in inputs}

    assert all_added(listed("ab1", "cd0"), source=source, round_trip=200) == {("A", "b", 1), ("a", "B", 1)}


def test_hard_negatives_are_the_nearest_texts_that_are_not_known_or_likely_paraphrases():
    degrees = {"a": 0, "b": 4, "c": 8, "x": 20, "y": 21, "z": 90}

    def source(step, inputs):
        angles = {texts: np.radians(degrees[texts[0]]) for texts in inputs}
        return {texts: Output(np.array([np.cos(angle), np.sin(angle)])) for texts, angle in angles.items()}

    pairs = listed("ab1", "bc1", "xz0", "yz0")

    def mined(percentage):
        found = all_added(pairs, source=source, hard_negatives=percentage)
        assert not any(label for *_, label in found)
        return {"".join(sorted(both)) for *both, _ in found}

    assert mined(1000) == set(map("".join, combinations(degrees, 2))) - {"ab", "bc", "xz", "yz", "ac", "xy"}
    assert len(mined(75)) == 3 and mined(75) <= {"ax", "bx", "cx", "cy", "cz"}


def test_percentages_count_the_fits_pairs_and_a_larger_one_keeps_the_smaller_ones_pairs():
    pairs = [Pair(str(row), f"t{2 * (row // 4)}", f"t{2 * row + 1000}", row % 2) for row in range(400)]
    reworded = {(pair.text2,): (pair.text1,) for pair in pairs if pair.label}

    def source(step, inputs):
        """A paraphrase has its first text's embedding."""
        meanings = {own: reworded.get(own, own) if step is MINER else own for own in inputs}
        return {own: made_up(step, [meaning])[meaning] for own, meaning in meanings.items()}

    for kind in ALL:
        fewer, more = (all_added(pairs, source=source, **{kind: percentage}) for percentage in (25, 50))
        assert fewer < more and len(more) == pytest.approx(200, abs=30 if kind in ("swap", "round_trip") else 0)


def test_a_kind_that_falls_short_is_noted_and_added_pairs_take_their_sources_weights():
    augmenter, rows = augmenter_of(listed("ab1", "bc0", "de1"), transitive=200), np.arange(3)
    pairs, weights = augmenter.training_pairs(rows, np.array([1.0, 3.0, 7.0]))
    assert pairs[3:] == [Pair("transitive", "a", "c", 0)] and weights.tolist() == [1, 3, 7, 2]
    assert "transitive adds 1 pairs, where it asks for 6" in augmenter.notes(rows)[0]


def test_too_many_implied_pairs_are_refused():
    with pytest.raises(InputError, match="2,001,000 implied pairs"):
        check_chains([Pair(str(row), "hub", str(row), 1) for row in range(2001)])


def test_the_translators_go_the_right_way_for_the_texts_language(names, tmp_path):
    back = tmp_path / "en-es"
    back.mkdir()
    (back / "config.json").write_text(json.dumps({"model_type": "t5"}))
    (back / "model.safetensors").touch()

    def trip(language, translator=back):
        translation = TranslationSettings(source_language=language, engine="transformers")
        settings = BackTranslationSettings(translator=str(translator))
        found = resolve_augmentation(
            AugmentSettings(round_trip=1), names, translation, settings, resolve, Compute(), print
        )
        steps = found.steps.values()
        return [(step.translation.source_language, step.translation.prefix) for step in steps]

    assert trip("es") == trip("en")[::-1] == [("es", ""), ("en", "Translate English to Spanish: ")]
    with pytest.raises(InputError, match=r"needs back_translation\.translator to go from 'en' to 'es'"):
        trip("es", names.translator)
    with pytest.raises(InputError, match=r"needs pretrained\.translator to go from 'fr' to 'en'"):
        trip("fr")
