import hashlib
import json
import os
import re
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pytest
import yaml

from corpora import read_documents
from corpora.public import PUBLIC, PublicData
from jobs.report.provenance import recognise
from jobs.spec.loading import BUNDLED
from jobs.tasks.ordering.paper_tables import KNOWN_DATA
from tests.jobs.mock_mirror import documents, mirror, proceedings
from tests.loopback import serving
from tests.tiny_encoders import tiny_encoder
from tests.tiny_paraphrase import build_nli

CONTENT = b"We met. <eos> We ate.\n" * 5000


@pytest.fixture
def fetch(command_line, tmp_path, monkeypatch):
    """Fetches a set of two files, of which the server gives the second as told. Returns also what is then there."""
    files = {"train.lower": None, "test.lower": hashlib.sha256(CONTENT).hexdigest()}
    monkeypatch.setitem(
        PUBLIC, "nips", PublicData("By someone.", "For research.", "https://host.invalid/me/mine/abc", files)
    )

    def fetch(second=(200, {}, CONTENT)):
        answers = {"/me/mine/abc/train.lower": (200, {}, b"other"), "/me/mine/abc/test.lower": second}
        with serving(answers.__getitem__) as address:
            outcome = command_line("fetch", "nips", "--to", tmp_path / "my data", "--mirror", address)
        return *outcome, {file.name: file.read_bytes() for file in (tmp_path / "my data" / "nips").iterdir()}

    return fetch


def test_files_arrive_with_their_terms_and_are_not_fetched_twice(fetch):
    status, out, notes, files = fetch()
    assert (status, files) == (0, {"train.lower": b"other", "test.lower": CONTENT})
    assert [Path(line).name for line in out.splitlines()] == ["train.lower", "test.lower"]
    assert "For research." in notes and "train.lower: not verified" in notes and "checksum verified" in notes
    assert fetch((500, {}, b""))[0] == 0


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ((200, {"Content-Length": len(CONTENT)}, CONTENT[:70_000]), "broke off after 70,000"),
        ((200, {}, CONTENT.upper()), "SHA-256"),
        ((200, {"Content-Type": "text/html"}, b"Log in"), "web page"),
        ((404, {}, b""), "404"),
    ],
    ids=["cut", "changed", "a page", "gone"],
)
def test_a_broken_download_leaves_nothing_and_can_be_taken_up(fetch, answer, message):
    status, _, notes, files = fetch(answer)
    assert (status, list(files)) == (2, ["train.lower"]) and message in notes
    assert fetch()[3]["test.lower"] == CONTENT


def test_a_users_own_file_is_not_replaced(fetch, tmp_path):
    fetch()
    (tmp_path / "my data" / "nips" / "test.lower").write_text("mine")
    status, _, notes, files = fetch()
    assert (status, files["test.lower"]) == (2, b"mine") and "not the file to be fetched" in notes


def test_data_on_request_and_a_bundled_spec_without_its_data_say_what_to_do(sentlab_here, monkeypatch):
    monkeypatch.delenv("SENTLAB_DATA", raising=False)
    advised = {("fetch", "aan"): "`sentlab fetch acl` gives an open", ("run", "encoders"): "`sentlab fetch neurips`"}
    for arguments, advice in advised.items():
        status, _, notes = sentlab_here(*arguments)
        assert status == 2 and advice in notes


@pytest.mark.skipif("SENTLAB_DATA" not in os.environ, reason="SENTLAB_DATA does not name a folder of real data")
@pytest.mark.parametrize(("name", "count"), [("nips", 3), ("rocstories", 2), ("sind", 2), ("parmex", 3)])
def test_the_checksums_are_those_of_the_real_files(name, count):
    folder = Path(os.environ["SENTLAB_DATA"])
    pinned = {file: sha256 for file, sha256 in PUBLIC[name].files.items() if sha256}
    if not (folder / name).is_dir():
        pytest.skip(f"SENTLAB_DATA holds no {name}")
    assert len(pinned) == count
    assert {file: hashlib.sha256((folder / name / file).read_bytes()).hexdigest() for file in pinned} == pinned


@pytest.mark.parametrize(
    ("name", "copy", "counts", "known_as"),
    [
        ("neurips", "neurips/proceedings", [2434, 410, 403, 10_739], "nips"),
        ("acl", "acl", [2346, 497, 1863], "acl"),
        ("nsf-dms", "nsf", [2389, 220, 554], "nsf-dms"),
    ],
)
def test_the_real_files_give_the_splits_of_our_runs(name, copy, counts, known_as):
    folder, data = Path(os.environ.get("SENTLAB_DATA", ""), copy), PUBLIC[name]
    files = [folder / Path(file).name for file in data.published]
    if not files[0].exists():
        pytest.skip(f"SENTLAB_DATA holds no {copy}")
    if name != "nsf-dms":  # our copy of it has the contact columns blanked
        assert [hashlib.sha256(file.read_bytes()).hexdigest() for file in files] == list(data.published.values())
    built = data.build(files)
    assert [content.count(b"\n") for content in built.values()] == counts
    assert {file: hashlib.sha256(content).hexdigest() for file, content in built.items()} == data.built
    test = pa.Table.from_pylist([json.loads(line) for line in built["test.jsonl"].splitlines()])
    assert recognise(test, KNOWN_DATA) == known_as


# Data sets that are built from the published files


@pytest.fixture
def fetch_made_up(command_line, tmp_path, monkeypatch):
    answers = mirror(monkeypatch)

    def fetch(name, to=tmp_path):
        with serving(answers.__getitem__) as address:
            return command_line("fetch", name, "--to", to, "--mirror", address)

    return fetch


def test_abstracts_are_split_by_year_and_no_sentence_stands_in_two_splits(tmp_path):
    old, held_out, newest, later, other = (" ".join(one) for one in documents("five", 5))
    borrowed = held_out.partition(".")[0].upper() + "!"
    years = {
        2005: [old, old, f"{other} {borrowed}", "Abstract Unavailable", " ".join([old, held_out, newest, later])],
        2013: ["A classiﬁer learns. It is a ma- chine. This machine has pre- and post-processing. It works well."],
        2014: [held_out, newest],
        2015: [newest, "One two three four five six. It works well."],
        2016: [later, old],
    }
    for year, abstracts in years.items():
        (tmp_path / f"neurips-{year}.json.gz").write_bytes(proceedings(year, abstracts))
    built = PUBLIC["neurips"].build(sorted(tmp_path.iterdir()))
    assert {name: [" ".join(json.loads(one)["sentences"]) for one in built[name].splitlines()] for name in built} == {
        "train.jsonl": [
            old,
            "A classifier learns. It is a machine. This machine has pre- and post-processing. It works well.",
        ],
        "dev.jsonl": [held_out],
        "test.jsonl": years[2015],
        "extra.jsonl": [later],
    }


def test_no_surname_marks_an_awards_first_sentence(tmp_path):
    file, first = tmp_path / "Awards-2003.csv", "The investigators study knots."
    file.write_text(f'"AwardNumber","Abstract"\n"0311010","Ito and Van Dam {first} Knots are hard to untie."\n')
    assert json.loads(PUBLIC["nsf-dms"].build([file])["test.jsonl"])["sentences"] == [first, "Knots are hard to untie."]


def test_a_stand_in_says_so_and_a_second_fetch_changes_nothing(fetch_made_up, tmp_path):
    status, out, notes = fetch_made_up("NSFDMS")
    assert status == 0 and "stand-in for NSF" in notes
    assert [len(read_documents(path).items) for path in out.splitlines()] == [88, 8, 16]
    times = {file: file.stat().st_mtime_ns for file in tmp_path.rglob("*.*")}
    assert fetch_made_up("nsf-dms")[:2] == (0, out)
    assert {file: file.stat().st_mtime_ns for file in tmp_path.rglob("*.*")} == times


def test_a_users_file_with_a_built_ones_name_stays_and_no_split_is_written(fetch_made_up, tmp_path):
    (tmp_path / "acl").mkdir()
    (tmp_path / "acl" / "test.jsonl").write_text("mine")
    status, _, notes = fetch_made_up("acl")
    assert status == 2 and "test.jsonl exists" in notes
    assert {file.name: file.read_text() for file in tmp_path.glob("acl/*.jsonl")} == {"test.jsonl": "mine"}


def test_a_build_that_differs_from_ours_says_so(fetch_made_up, monkeypatch):
    monkeypatch.setitem(PUBLIC, "acl", replace(PUBLIC["acl"], built={**PUBLIC["acl"].built, "dev.jsonl": "0" * 64}))
    status, _, notes = fetch_made_up("acl")
    assert status == 0 and notes.count("NOT as in our runs") == 1


def test_a_folder_that_cannot_be_written_is_named(fetch_made_up, tmp_path):
    (tmp_path / "file").touch()
    status, _, notes = fetch_made_up("paws", tmp_path / "file")
    assert status == 2 and "Cannot put the data into" in notes


def _made_small(spec, lab):
    """Returns overrides that change a spec's models and schedule, and leave its data alone."""
    if spec["task"] == "paraphrase":
        tiny = yaml.safe_load((lab.folder / "paraphrase.yaml").read_text())["pretrained"]
        nli = build_nli(lab.folder / "nli")
        models = [f"pretrained.{role}={name}" for role, name in {**tiny, "nli": nli, "second_nli": nli}.items()]
        encoder = f"fine_tuning.encoder={tiny['source_encoder']}"
        return [*models, encoder, "fine_tuning.epochs=1", "evaluate={folds: 2, curve_step: null}", "seeds=[0]"]
    small = ["models=[encoder]", "train.max_steps=1", f"seeds={[0, 1] if spec.get('ensemble') else [0]}"]
    if "re-bart" in spec.get("variants", ()):
        small.append(f"variants.re-bart.models=[{tiny_encoder(lab.folder / 'bart', 'bart').name}]")
    return small + [f"search.{name}={values[:1]}" for name, values in spec.get("search", {}).items()]


@pytest.mark.parametrize("path", sorted(BUNDLED.glob("*.yaml")), ids=lambda path: path.stem)
def test_a_bundled_spec_runs_after_the_fetches_that_its_first_comment_names(path, fetch_made_up, lab, shared_ray):
    spec, data = yaml.safe_load(path.read_text()), lab.folder / "public"
    for name in re.findall(r"sentlab fetch ([\w-]+)", path.read_text().partition("\n")[0]):
        assert fetch_made_up(name, data)[0] == 0
    environment = {**shared_ray, "SENTLAB_DATA": str(data), "HF_HUB_OFFLINE": "1"}
    lab.sentlab("run", path.stem, *_made_small(spec, lab), environment=environment)
    trials = lab.results(path.stem)["trials"]
    assert {(trial["dataset"], trial["status"]) for trial in trials} == {
        (name, "finished") for name in spec["datasets"]
    }
