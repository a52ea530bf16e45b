"""The flags of `mine`, on stored models."""

import json

import pytest
import torch

CAT, HOUSE, TACO = "el gato come pan dulce hoy.", "la casa grande mira agua.", "taco mole fuego."
TEXTS = [CAT, HOUSE, "gato el come pan dulce hoy.", TACO, CAT]


@pytest.fixture
def mine(stored, command_line):
    """Gives the status, the lines and the notes."""

    def run(texts, *flags, storage="format-2", system="stack"):
        if storage not in labs:
            labs[storage] = stored(storage)
        model = next(one["model_path"] for one in labs[storage].results("pairs")["trials"] if one["model"] == system)
        status, out, notes = command_line("mine", model, *flags, stdin="\n".join(texts))
        return status, list(map(json.loads, out.splitlines())), notes

    labs = {}
    return run


def test_clusters_and_the_deduplicated_list_share_out_the_sentences(mine):
    reworded, copy = mine(TEXTS)[1]
    assert (reworded["id2"], copy["id2"]) == ("3", "5")
    paraphrases = [
        {"id": "3", "text": TEXTS[2], "probability": reworded["probability"]},
        {"id": "5", "text": CAT, "probability": 1},
    ]
    assert mine(TEXTS, "--clusters")[1] == [{"id": "1", "text": CAT, "paraphrases": paraphrases}]
    _, kept, notes = mine(TEXTS, "--deduplicate")
    assert kept == [{"id": "1", "text": CAT}, {"id": "2", "text": HOUSE}, {"id": "4", "text": TACO}]
    assert "5 sentences, 3 kept" in notes and "1 of the dropped texts" in notes
    _, kept, notes = mine(TEXTS, "--deduplicate", "--min-probability", 1)
    assert [line["id"] for line in kept] == ["1", "2", "3", "4"] and "--clusters" not in notes


def test_one_of_the_papers_systems_finds_every_copy_however_it_is_spaced_or_encoded(mine):
    copies = ["el caf\u00e9 dulce.", " el  cafe\u0301\u00a0dulce. "] * 1000
    _, found, notes = mine([*copies, TACO], "--min-probability", 1, storage="format-1", system="ensemble-forest")
    assert [(line["id1"], line["id2"], line["probability"]) for line in found] == [
        ("1", str(number), 1) for number in range(2, 2001)
    ]
    assert "Ray" not in notes


def test_a_fine_tuned_model_mines_once_it_is_given_an_encoder(mine):
    status, _, notes = mine(TEXTS, system="fine-tuned")
    assert status == 2 and "--encoder" in notes
    status, found, _ = mine(TEXTS, "--encoder", "models/source", "--min-probability", 0, system="fine-tuned")
    assert (status, len(found)) == (0, 7)  # the six pairs of four texts, and the copy


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a card")
def test_a_fine_tuned_model_is_refused_a_missing_card_for_a_long_list_too(mine):
    texts = [f"taco {number}." for number in range(1000)]
    status, _, notes = mine(texts, "--encoder", "models/source", "--device", "cuda", system="fine-tuned")
    assert status == 2 and "leave out --device" in notes


@pytest.mark.parametrize(
    "flags", [("--clusters", "--deduplicate"), *(("--min-probability", value) for value in ("nan", "90", "-0.1"))]
)
def test_flags_that_make_no_sense_are_refused(command_line, flags):
    status, out, notes = command_line("mine", "model", *flags, stdin=CAT)
    assert (status, out) == (2, "") and flags[0] in notes


def test_unreadable_texts_are_kept_and_a_copy_in_capitals_is_dropped(mine):
    _, kept, notes = mine(["კატა", "ძაღლი", CAT, CAT.upper()], "--deduplicate", "--min-probability", 0)
    assert [line["id"] for line in kept] == ["1", "2", "3"] and "3 of 3 pairs have no answer" in notes


def test_a_prefix_needs_an_encoder(mine):
    status, _, message = mine(TEXTS, "--encoder-prefix", "query: ")
    assert status == 2 and "is for --encoder" in message
