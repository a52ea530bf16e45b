"""`mine` as a command and from Python, on stored models."""

import json
from pathlib import Path

import pandas as pd
import pytest
import torch

import sentlab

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
        {"id": "3", "text": TEXTS[2], "probability": pytest.approx(reworded["probability"])},
        {"id": "5", "text": CAT, "probability": 1},
    ]
    assert mine(TEXTS, "--clusters")[1] == [{"id": "1", "text": CAT, "paraphrases": paraphrases}]
    _, kept, notes = mine(TEXTS, "--deduplicate")
    assert kept == [{"id": "1", "text": CAT}, {"id": "2", "text": HOUSE}, {"id": "4", "text": TACO}]
    assert "5 sentences, 3 kept" in notes and "1 of the dropped texts" in notes
    _, kept, notes = mine(TEXTS, "--deduplicate", "--min-probability", 1)
    assert [line["id"] for line in kept] == ["1", "2", "3", "4"] and "--clusters" not in notes


def test_against_matches_a_list_with_another_that_is_read_the_same_way(mine, tmp_path):
    (tmp_path / "old.csv").write_text(f"key,note,body\nx,{TACO},{HOUSE}\ny,{TACO},{CAT}\n")
    new = ["key,note,body", *(f"{key},{CAT},{text}" for key, text in zip("abc", TEXTS[1:], strict=False))]
    flags = ("--against", tmp_path / "old.csv", "--column", "body", "--id-column", "key")
    copy, reworded = mine(new, *flags)[1]
    assert copy == {"id1": "a", "id2": "x", "text1": HOUSE, "text2": HOUSE, "probability": 1}
    assert (reworded["id1"], reworded["id2"], reworded["text2"]) == ("b", "y", CAT)
    clusters = mine(new, *flags, "--clusters")[1]
    assert [(line["id"], line["paraphrases"][0]["id"]) for line in clusters] == [("x", "a"), ("y", "b")]
    _, kept, notes = mine(new, *flags, "--deduplicate")
    assert kept == [{"id": "c", "text": TACO}] and "3 sentences against 2, 1 kept" in notes


def test_a_loaded_model_mines_a_list_in_memory_by_index(stored):
    trials = stored("format-2").results("pairs")["trials"]
    model, shown = sentlab.load(next(one["model_path"] for one in trials if one["model"] == "stack")), set()
    reworded, copy = model.mine(TEXTS, on_progress=lambda phase, *_: shown.add(phase))
    assert (reworded.index1, reworded.index2, copy.index2, copy.probability) == (0, 2, 4, 1)
    assert reworded.probability == pytest.approx(model.predict([(CAT, TEXTS[2])])[0].probability, abs=1e-4)
    assert shown >= {"source embeddings", "exact search", "pairs"}
    with pytest.warns(UserWarning, match="1 of the 6 texts") as caught:
        assert model.deduplicate(pd.Series([" ", *TEXTS]), encoder=Path("models/source")) == [1, 2, 4]
    assert __file__ in [warning.filename for warning in caught]
    (cluster,) = model.clusters(TEXTS[2:], against=[HOUSE, f" {CAT}"])
    assert (cluster.index, cluster.text, [one.index for one in cluster.paraphrases]) == (1, CAT, [0, 2])

    mistakes = {
        "sentences": [CAT, pd.DataFrame({"text": TEXTS}), [CAT, None]],
        "against": ["old.txt"],
        "neighbours": [0, 2.5],
        "min_probability": [90, float("nan")],
        "encoder": [model],
        "encoder_prefix": ["query: "],
    }
    for name, values in mistakes.items():
        for value in values:
            with pytest.raises(sentlab.InputError, match=name):
                model.mine(**{"sentences": TEXTS, name: value})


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
    "flags",
    [
        ("--clusters", "--deduplicate"),
        *(("--min-probability", value) for value in ("nan", "90", "-0.1")),
        *(("--against", value) for value in ("-", "")),
    ],
)
def test_flags_that_make_no_sense_are_refused(command_line, flags):
    status, out, notes = command_line("mine", "model", *flags, stdin=CAT)
    assert (status, out) == (2, "") and flags[0] in notes


def test_unreadable_texts_are_kept_and_a_copy_in_capitals_is_dropped(mine):
    _, kept, notes = mine(["კატა", "ძაღლი", CAT, CAT.upper()], "--deduplicate", "--min-probability", 0)
    assert [line["id"] for line in kept] == ["1", "2", "3"] and "pairs have no answer" in notes


def test_a_prefix_needs_an_encoder(mine):
    status, _, message = mine(TEXTS, "--encoder-prefix", "query: ")
    assert status == 2 and "is for --encoder" in message
