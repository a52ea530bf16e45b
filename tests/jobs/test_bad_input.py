"""Bad input ends with status 2 and one message, before Ray starts or anything is stored."""

import json
from dataclasses import replace

import pytest

from corpora import Document
from tests.jobs.lab import free_port, write_lines
from tests.tiny_paraphrase import make_pairs


@pytest.fixture
def refused(sentlab_here, lab):
    def run(*arguments):
        status, out, err = sentlab_here(*arguments)
        assert (status, out) == (2, "")
        assert err.count("sentlab: ") == 1 and "Traceback" not in err
        assert not (lab.storage / "trials").exists()
        return err.partition("sentlab: ")[2]

    return run


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("models=[nobody/nothing]", "nobody/nothing is not a folder"),
        ("models=[./encodr]", "./encodr does not exist"),
        ("models=[models]", "has no config.json"),
        ("models=[models/marian]", "marian text generator"),
        ("datasets.day.test=gone.jsonl", "gone.jsonl is not in"),
        ("datasets.day.read={threshold: 3}", "does not apply to documents"),
        ("datasets.day.test=pairs.jsonl", "pairs, not of documents"),
        ("resources.cpu=4096", "resources.cpu=4096 can't be met"),
        ("resources.gpu=2", "resources.gpu=2"),
        ("train.max_epoch=1", "Did you mean max_epochs?"),
        ("storage=train.jsonl/runs", "Can't write to the storage"),
        ("storage=ftp://somewhere/runs", "is not a folder, an s3://"),
        ("storage=s3://bucket/runs", "Set MLFLOW_TRACKING_URI"),
        ("storage=/tmp/ray/_ray_pkg_1f/runs", "Ray's temporary copy"),
    ],
)
def test_a_bad_ordering_spec_names_its_cause(refused, override, cause):
    assert cause in refused("run", "ordering.yaml", override)


def test_a_model_that_a_saved_one_would_miss_after_a_job_is_refused(refused, lab):
    (upload := lab.folder / "_ray_pkg_1f").mkdir()
    (lab.folder / "models").rename(upload / "models")
    (lab.folder / "models").symlink_to(upload / "models")
    assert "would not load after the job" in refused("run", "paraphrase.yaml", "models=[es-cosine]")


def test_half_precision_is_refused_on_a_cpu(refused):
    assert "needs a GPU" in refused("run", "ordering.yaml", "train.precision=fp16", "resources.gpu=0")


def test_an_empty_split_is_named(refused, lab):
    write_lines(lab.folder / "dev.jsonl", [Document("1", ("Alone.",))])
    assert "The dev split of day is empty (dev.jsonl: left out 1 (only one sentence))" in refused(
        "run", "ordering.yaml"
    )
    (lab.folder / "dev.jsonl").write_text("")
    assert "dev.jsonl: the file is empty" in refused("run", "ordering.yaml")


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ([0] * 30, "only one class"),
        ([1, 1] + [0] * 28, "fewer positive pairs (2) than folds (3)"),
        ([1, 0] * 14 + ["maybe", 0], "maybe"),
        ([1, 0] * 14 + [None, 0], "no label for 1 of its 30"),
    ],
)
def test_labels_that_cannot_be_cross_validated_name_their_cause(refused, lab, labels, cause):
    pairs = [replace(pair, label=label) for pair, label in zip(make_pairs(30), labels, strict=True)]
    write_lines(lab.folder / "pairs.jsonl", pairs)
    assert cause in refused("run", "paraphrase.yaml")


def test_an_unknown_system_gets_a_suggestion(refused):
    assert "Did you mean es-cosine?" in refused("run", "paraphrase.yaml", "models=[es-cosin]")


def test_a_tracking_server_that_does_not_answer_stops_the_run_at_its_start(lab):
    uri = f"http://me:secret@127.0.0.1:{free_port()}"
    message = lab.sentlab("run", "ordering.yaml", status=2, environment={"MLFLOW_TRACKING_URI": uri}).stderr
    assert "does not answer" in message and "MLFLOW_TRACKING_URI" in message and "secret" not in message


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("run", "quickstrat"), "Did you mean quickstart?"),
        (("report", "tiny"), "has no experiment tiny"),
        (("ui",), "no MLflow database"),
        (("read", "gone.txt", "--as", "documents"), "no such file"),
        (("predict", "gone", "pairs.jsonl"), "no model at"),
        (("predict", "encoder", "pairs.jsonl"), "not a saved paraphrase model"),
    ],
)
def test_other_commands_name_their_cause(refused, arguments, cause):
    assert cause in refused(*arguments)


def test_read_prints_what_was_understood_and_counts_the_rest(sentlab_here, lab):
    (lab.folder / "mine").write_text("Llegó. <eos> Comió.\n\nOne. <eos> Two.\n", encoding="utf-8")
    status, out, err = sentlab_here("read", "mine", "--as", "documents")
    assert status == 0 and "left out 1 (blank row)" in err
    assert list(map(json.loads, out.splitlines())) == [
        {"id": "1", "sentences": ["Llegó.", "Comió."]},
        {"id": "2", "sentences": ["One.", "Two."]},
    ]


def test_a_dry_run_stores_nothing(sentlab_here, lab):
    status, out, _ = sentlab_here("run", "ordering.yaml", "--dry-run")
    assert status == 0 and "2 to run, 0 done" in out and "MB of disk" in out
    assert not lab.storage.exists()
