import pytest

from coherence.loading import load
from corpora import Document
from jobs.tasks.ordering.inference import ordered, rated

UNKNOWN, SAME = "unknown tokens", "same tokens"
CASES = [
    (("წვიმს.", "ქოლგა ვიყიდე."), UNKNOWN),
    (("the cat runs .", "ქოლგა ვიყიდე at noon", "the dog eats ."), UNKNOWN),
    (("the cat eats 🙂", "the cat eats 🙁"), UNKNOWN),
    (("🙂", "🙁 🙁"), UNKNOWN),
    (("the cat " * 50 + "runs", "the cat " * 50 + "eats"), SAME),
    (("the cat runs 🙂", "the dog ж eats at noon", "🙁"), None),
    (("the cat runs .", "the dog eats .", "the cat runs ."), None),
]


@pytest.mark.parametrize("family", ["bert", "xlm-r"])
def test_a_document_that_the_model_cannot_read_keeps_an_order_and_has_a_reason_for_figures(new_model, tmp_path, family):
    new_model(family).save(tmp_path)
    model, notes = load(tmp_path, "cpu", bare=True), []
    documents = [Document("", sentences) for sentences, _ in CASES]
    orders, ratings = (list(answer(model, documents, notes.append)) for answer in (ordered, rated))
    for (sentences, reason), order, rating in zip(CASES, orders, ratings, strict=True):
        assert order.get("reason") == rating.get("reason") == reason and sorted(order["sentences"]) == sorted(sentences)
        assert (order["confidence"] is None) == (rating["coherence"] is None) == (reason is not None)
    assert sum("5 of 7 documents have sentences that the model can't read" in note for note in notes) == 2


def test_python_gives_no_figures_and_warns(new_model):
    model, sentences = new_model(), CASES[0][0]
    with pytest.warns(UserWarning, match=UNKNOWN):
        assert model.score(sentences) == (None, None, None)
    with pytest.warns(UserWarning, match=UNKNOWN):
        assert [confidence for _, confidence in model.best_orders(sentences, 2)] == [None, None]
