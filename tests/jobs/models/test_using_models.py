"""`order`, `score` and `mine`, and the same models through MLflow."""

import json
import math
import os
import re
import sys
import urllib.request
from pathlib import Path

import pytest

import coherence
import paraphrase
from tests.jobs.lab import ROOT, Process, free_port
from tests.tiny_paraphrase import make_pairs

DAY = [f"the cat sleeps at {time} ." for time in ("dawn", "noon", "afternoon", "night")]
MOVED = [DAY[3], *DAY[:3]]


def lines(outcome):
    assert outcome[0] == 0, outcome[2]
    return list(map(json.loads, outcome[1].splitlines()))


def test_order_and_score_read_standard_input_and_take_an_experiments_name(stored, command_line):
    lab = stored("format-1")
    text = "\n\n".join("\n".join(sentences) for sentences in (MOVED, DAY, DAY[:1]))
    ordered, rated = (lines(command_line(command, "tiny", stdin=text)) for command in ("order", "score"))
    assert [(line["id"], line["order"]) for line in ordered] == [("1", [1, 2, 3, 0]), ("2", [0, 1, 2, 3]), ("3", [0])]
    assert ordered[0]["sentences"] == DAY and 0.5 < ordered[0]["confidence"] <= 1
    assert [line["out_of_place"] for line in rated] == [0, None, None]
    assert rated[0]["coherence"] < 0.5 < rated[1]["coherence"] and rated[2]["coherence"] is None
    model = coherence.load(lab.results()["best_model"])
    assert model.score(DAY).coherence == pytest.approx(rated[1]["coherence"], abs=1e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("order", "tinny"), "Did you mean tiny?"),
        (("order", "tiny/night"), "Choose from tiny/day"),
        (("score", "pairs"), "predict or mine"),
        (("mine", "tiny"), "order or score"),
        (("order", "encoder"), "not a saved ordering model"),
        (("order", "models:/mine/1"), "no MLflow at"),
    ],
)
def test_a_wrong_model_is_refused_with_the_cause(stored, command_line, arguments, message):
    stored("format-1")
    status, out, notes = command_line(*arguments, stdin="\n".join(DAY))
    assert (status, out) == (2, "") and message in notes


def test_mine_finds_what_classifying_every_pair_finds(stored, command_line):
    model = stored("format-2").results("pairs")["trials"][0]["model_path"]
    texts = [
        "el gato come pan dulce hoy.",
        "la casa grande mira agua.",
        "gato el come pan dulce hoy.",
        "taco mole fuego.",
    ]
    texts += ["casa la grande mira agua.", "un perro bebe sopa ayer."]
    found = lines(command_line("mine", model, "--neighbours", 2, stdin="\n".join(texts)))
    every = [(a, b) for a in range(6) for b in range(a + 1, 6)]
    answers = paraphrase.load(model).predict([(texts[a], texts[b]) for a, b in every])
    assert [pair for pair, answer in zip(every, answers, strict=True) if answer.label] == [(0, 2), (1, 4)]
    assert [(line["id1"], line["id2"], line["text2"]) for line in found] == [("1", "3", texts[2]), ("2", "5", texts[4])]


@pytest.mark.ray
def test_a_large_list_is_mined_through_ray_data_as_in_one_process(stored, command_line, warm_python, monkeypatch):
    lab = stored("format-2")
    texts = dict.fromkeys(text for pair in make_pairs(90, seed=6) for text in (pair.text1, pair.text2))
    (lab.folder / "list.txt").write_text("\n".join(texts))
    arguments = ("mine", lab.results("pairs")["trials"][0]["model_path"], "list.txt", "--neighbours", "50")
    monkeypatch.setattr("jobs.tasks.paraphrase.inference.LARGE", math.inf)
    expected = lines(command_line(*arguments))
    assert len(expected) >= 25
    process = lab.sentlab(*arguments, "--storage", "mined", environment=warm_python)
    assert list((lab.folder / "mined").glob("features/*/*.parquet"))
    assert list(map(json.loads, process.stdout.splitlines())) == [pytest.approx(row, abs=1e-4) for row in expected]


def logged_uri(command_line, name):
    return re.search(r"models:/\S+", command_line("report", name)[2])[0]


def test_a_best_model_is_logged_once_and_can_be_registered_and_loaded(stored, command_line, blank_report, monkeypatch):
    import mlflow.pyfunc
    import pandas as pd

    lab = stored("format-2")
    uri, client = logged_uri(command_line, "pairs"), lab.mlflow()
    assert logged_uri(command_line, "pairs") == uri
    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", client.tracking_uri)
        mlflow.register_model(uri, "mine")
    expected = lines(command_line("predict", "pairs", "new-pairs.jsonl"))
    for name in (uri, "models:/mine/1"):
        assert lines(command_line("predict", name, "new-pairs.jsonl")) == expected

    loaded = mlflow.pyfunc.load_model(client.get_logged_model(uri.removeprefix("models:/")).artifact_location)
    assert loaded.metadata.signature.inputs.input_names() == ["text1", "text2"]
    found = loaded.predict(pd.read_json("new-pairs.jsonl", lines=True)[["text1", "text2"]])
    assert found.to_dict("records") == [{key: line.get(key) for key in found} for line in expected]
    assert list(found) == ["label", "probability", "reason"] and found["label"].dtype == int


def test_a_served_model_answers_as_the_command_line_does(stored, command_line, blank_report):
    lab, port, documents = stored("format-1"), free_port(), [MOVED, DAY, DAY[:1]]
    text = "\n".join(map(json.dumps, documents))
    ordered, rated = (lines(command_line(command, "tiny", stdin=text)) for command in ("order", "score"))
    body = json.dumps({"dataframe_records": [{"sentences": sentences} for sentences in documents]}).encode()

    def answer():
        request = urllib.request.Request(
            f"http://127.0.0.1:{port}/invocations", body, {"Content-Type": "application/json"}
        )
        try:
            with urllib.request.urlopen(request) as response:
                return json.load(response)["predictions"]
        except urllib.error.HTTPError as error:
            pytest.fail(error.read().decode())
        except OSError:
            return None

    command = [sys.executable, "-m", "mlflow", "models", "serve", "-m", logged_uri(command_line, "tiny")]
    command += ["--host", "127.0.0.1", "--port", port, "--env-manager", "local"]
    environment = {
        "MLFLOW_TRACKING_URI": f"sqlite:///{lab.storage / 'mlflow.db'}",
        "PYTHONPATH": str(ROOT),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",  # MLflow looks for uvicorn there
    }
    with Process(command, lab.folder, environment) as server:
        served = server.wait_for(answer, "the server's answer")
    for found, order, rating in zip(served, ordered, rated, strict=True):
        expected = {"reason": None} | order | rating
        expected |= {key: pytest.approx(expected[key], abs=1e-4) for key in ("confidence", "coherence")}
        assert found | {"id": order["id"]} == expected
