"""The encoding, the label map and the header, on the command line and in a spec."""

import json

import pytest

from corpora.pairs import as_pairs
from jobs.plan.datasets import load_splits
from jobs.spec.schema import Dataset, Limit

CSV = "text1,text2,label\nInés culpó a Ana.,Ana pagó.,igual\nLlueve hoy.,Hace sol.,otro\n"


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "pares.csv"
    path.write_bytes(CSV.encode("mac_roman"))
    return path


def test_read_takes_both_as_flags(command_line, file):
    flags = ("--encoding", "mac_roman", "--label-map", "igual=1", "--label-map", "otro=null")
    status, out, err = command_line("read", str(file), "--as", "pairs", *flags)
    pairs = [json.loads(line) for line in out.splitlines()]
    assert (status, pairs[0]["text1"], [pair["label"] for pair in pairs]) == (0, "Inés culpó a Ana.", [1, None])
    assert "pares.csv: decoded as mac-roman" in err


@pytest.mark.parametrize("entry", ["igual", "igual=2", "igual=1,otro=0"])
def test_a_mistyped_label_map_is_refused(command_line, file, entry):
    status, _, err = command_line("read", str(file), "--as", "pairs", "--label-map", entry)
    assert status == 2
    assert "one NAME=1" in err


def test_a_data_set_takes_both_as_keys_and_passes_on_the_note(file):
    read = {"encoding": "mac_roman", "label_map": {"igual": 1, "otro": 0}}
    dataset = Dataset.model_validate({"train": file.name, "read": read})
    assert (
        Dataset.model_validate(dataset.model_dump(mode="json", exclude_none=True)).read.label_map == read["label_map"]
    )
    splits = load_splits("pares", dataset, Limit(), file.parent, as_pairs, needs_dev=False)
    assert [(pair.text2, pair.label) for pair in splits.items["train"]] == [("Ana pagó.", 1), ("Hace sol.", 0)]
    assert "decoded as mac-roman" in splits.notes[0]


@pytest.mark.parametrize(("flag", "count"), [("--header", 1), ("--no-header", 2)])
def test_a_flag_or_a_key_settles_the_first_row(command_line, tmp_path, flag, count):
    (file := tmp_path / "pairs.tsv").write_text("left\tright\nWe met.\tWe did meet.\n")
    arguments = ("read", file, "--as", "pairs", "--column", "1", "--column", "2")
    status, _, err = command_line(*arguments)
    assert status == 2 and flag in err
    assert len(command_line(*arguments, flag)[1].splitlines()) == count
    dataset = Dataset.model_validate({"train": file.name, "read": {"header": flag == "--header", "columns": [1, 2]}})
    assert len(load_splits("pairs", dataset, Limit(), tmp_path, as_pairs, needs_dev=False).items["train"]) == count
