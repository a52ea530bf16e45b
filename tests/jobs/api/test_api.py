"""`import sentlab`, as a script or a notebook uses it."""

import gc
import io
import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import asdict
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import yaml
from pyarrow.fs import PyFileSystem

import sentlab
from corpora import Corpus, Document, InputError, Pair, SentlabError, read_documents, read_pairs
from jobs.api.in_memory import sources_of
from jobs.api.run import spec_of
from jobs.api.subprocess import call_in_subprocess
from jobs.cluster.session import private_environment
from jobs.results.plans import open_experiment
from jobs.run.driver import Ending
from jobs.store.job_files import Failure, JobFiles
from jobs.store.location import Location
from jobs.store.tables import Splits, share_splits, write_predictions
from tests.jobs.bare_bucket import BareBucket
from tests.jobs.lab import ROOT, Process, is_running, wait_until

STORIES = [["Ann woke up.", "She ate."], ["It rained.", "Bob ran.", "He got wet."]]
NUMBERED = tuple(Document(str(number), tuple(story)) for number, story in enumerate(STORIES, 1))
NAMED = (Document("a", tuple(STORIES[0])), Document("b", tuple(STORIES[1])))
TEXTS = [("el perro come", "come el perro"), ("hace sol", "llueve mucho")]
PAIRS = (Pair("1", *TEXTS[0], 1), Pair("2", *TEXTS[1], 0))
PAIR_FRAME = pd.DataFrame(TEXTS, columns=["text1", "text2"])
SPEC = {"task": "ordering", "models": ["encoder"], "datasets": {"day": {"train": STORIES}}}


@pytest.fixture
def written(tmp_path):
    def write(data):
        (source,) = sources_of(data, "data")
        return source.write(tmp_path)

    return write


def process_state():
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    return dict(os.environ), handlers, Path.cwd(), gc.get_threshold(), list(sys.path)


def test_the_import_loads_nothing_heavy():
    command = [sys.executable, "-c", "import sys, sentlab; print(*sys.modules)"]
    loaded = subprocess.check_output(command, cwd=ROOT, text=True).split()
    assert not {"torch", "ray", "mlflow", "pyarrow", "pandas", "pydantic", "jobs.api"} & set(loaded)


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (STORIES, NUMBERED),
        (map(tuple, STORIES), NUMBERED),
        ([np.array(story) for story in STORIES], NUMBERED),
        (NAMED, NAMED),
        (Corpus(NAMED, "csv", {}), NAMED),
        ([asdict(document) for document in NAMED], NAMED),
        ([{"text": " ".join(story)} for story in STORIES], NUMBERED),
        ([["One. Two.", "Three. Four."]], (Document("1", ("One. Two.", "Three. Four.")),)),
        (pd.Series(STORIES, index=[7, 3]), NUMBERED),
        (pd.Series(STORIES, index=pd.Index(["a", "b"], name="id")), NAMED),
        (pd.Series(map(" ".join, STORIES)), NUMBERED),
        (pd.DataFrame(map(" ".join, STORIES)), NUMBERED),
        (pd.DataFrame({"id": ["a", "b"], "sentences": STORIES}).set_index("id"), NAMED),
        (pd.DataFrame({"id": ["a", "b"], "sentences": STORIES}).set_index("id", drop=False), NAMED),
        (pd.DataFrame({"id": ["a", "b"], "sentence": STORIES}).explode("sentence"), NAMED),
        (pd.DataFrame([[*STORIES[0], None], STORIES[1]], columns=["sentence1", "sentence2", "sentence3"]), NUMBERED),
    ],
)
def test_documents_in_memory_read_as_they_were_given(written, data, expected):
    assert read_documents(written(data)).items == expected


@pytest.mark.parametrize(
    "data",
    [
        PAIRS,
        [(*TEXTS[0], np.int64(1)), (*TEXTS[1], np.False_)],
        [("1", *TEXTS[0], "yes"), ("2", *TEXTS[1], "no")],
        PAIR_FRAME.assign(label=[1.0, 0.0], seen=pd.to_datetime(["2020-01-01", None])),
        PAIR_FRAME.assign(label=pd.array([True, False], "boolean")).set_axis([5, 5]),
        PAIR_FRAME.assign(label=pd.Categorical(["P", "NP"])),
        PAIR_FRAME.assign(label=[1, 0]).itertuples(index=False),
        PAIR_FRAME.assign(label=[1, 0]).to_numpy(),
        [row for _, row in PAIR_FRAME.assign(label=[1, 0]).iterrows()],
    ],
)
def test_pairs_in_memory_read_as_they_were_given(written, data):
    assert read_pairs(written(data)).items == PAIRS


@pytest.mark.parametrize("missing", [None, np.nan, pd.NA, np.float32("nan")])
def test_a_missing_value_is_no_text_and_no_label(written, missing):
    corpus = read_pairs(written([(*TEXTS[0], 1), ("hace sol", missing, 0), (*TEXTS[1], missing)]))
    assert corpus.items == (PAIRS[0], Pair("3", *TEXTS[1], None)) and corpus.skipped == {"empty text": 1}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (STORIES[0], "a string here is a path"),
        (["A long text. " * 100], "a string here is a path"),
        ([], "data is empty"),
        (PAIR_FRAME[:0], "data is empty"),
        ({"text1": ["a"], "text2": ["b"]}, "can't be of the type dict"),
        ([STORIES[0], None], "record 2 is None"),
        ([set(STORIES[0])], "neither a document nor a pair"),
        ([[b"bytes", b"more"]], "record 1 can't be b'bytes'"),
        ([(*TEXTS[0], np.inf)], "can't be inf"),
        (pd.DataFrame(TEXTS), "Name the columns"),
        (PAIR_FRAME.set_axis(["text", "text"], axis="columns"), "two columns called 'text'"),
        (PAIR_FRAME.assign(label=1, Label=0), "count as one name"),
        (PAIR_FRAME.set_axis(["x", "y"]), "rename_axis"),
        (PAIR_FRAME.assign(id=[5, 6]).rename_axis("id"), "which differ"),
        (pd.DataFrame({"sentences": map(str, STORIES)}), "a list printed as text"),
    ],
)
def test_data_that_could_be_misread_is_refused(data, message):
    with pytest.raises(InputError, match=message):
        sources_of(data, "data")


def test_a_dict_takes_data_in_every_split_and_python_values_anywhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    day = {"train": [STORIES, Path("my stories")], "weights": (1, 2), "dev": NAMED, "tests": {"more": STORIES}}
    given = SPEC | {
        "datasets": {"day": day},
        "seeds": np.arange(2),
        "train": {"learning_rate": np.float32(3e-3)},
        "variants": {"1e-5": {"datasets.day.train": [NAMED, STORIES]}, "b": {"datasets": {"day": {"dev": NAMED}}}},
    }
    spec, files = spec_of(given, ["storage=elsewhere"])
    stories, named = spec.datasets["day"].train[0], spec.datasets["day"].dev[0]
    assert set(map(Path, (stories, named))) == set(files) == set((tmp_path / "elsewhere/inputs/given").iterdir())
    assert read_documents(stories).items == NUMBERED and spec.datasets["day"].tests == {"more": [stories]}
    assert spec.variant_specs["1e-5"].datasets["day"].train == [named, stories]
    assert (spec.seeds, spec.train.learning_rate) == ([0, 1], 3e-3)
    assert spec.name.startswith("ordering-") and day["dev"] is NAMED
    assert spec_of(given, ["storage=elsewhere"])[0].name == spec.name != spec_of(given, ["seeds=[3]"])[0].name


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((SPEC | {"sedes": [1]},), "^The spec: .*sedes"),
        ((SPEC | {"train": {"loss": len}},), "train.loss is code"),
        ((SPEC | {"train": {"learning_rate": np.nan}},), "train.learning_rate can't be nan"),
        ((SPEC, ["seeds=[1]"]), "Each override is one text"),
        ((None,), "A spec is a dict"),
        (("",), "neither a file nor a bundled spec .*quickstart"),
    ],
)
def test_a_bad_spec_is_refused_before_anything_is_written(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        sentlab.run(*arguments)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("name", "columns"), [("tiny", ["dev_acc", "test_tau"]), ("pairs", ["cv_f1"])])
def test_trials_and_the_best_are_those_of_results_json(stored, name, columns):
    listed, results = stored().results(name), sentlab.results(name)
    for row, trial in zip(results.trials.to_dict("records"), listed["trials"], strict=True):
        assert all(row[key] == trial[key] for key in ("id", "model", "dataset", "seed", "status", "model_path"))
        for column in columns:
            split, metric = column.split("_")
            assert row[column] == trial[split][metric]
    assert results.best.model_path.tolist() == [listed["best_model"]]


def test_every_name_of_an_experiment_finds_it(stored, monkeypatch):
    lab = stored()
    folder, model = lab.storage / "experiments" / "tiny", lab.results()["best_model"]
    for name in ("tiny/day", folder, f"file://{folder}", "runs/experiments/tiny/", model):
        assert sentlab.results(name).report == str(folder / "report.html")
    monkeypatch.chdir(ROOT)
    assert sentlab.results("tiny", storage=lab.storage).name == "tiny"
    monkeypatch.setenv("SENTLAB_STORAGE", str(lab.storage))
    assert repr(sentlab.results("tiny")) == "<Results of tiny: 1 finished>"


@pytest.mark.parametrize("name", ["", None, "tinny"])
def test_an_unknown_name_id_or_split_is_answered_with_the_choices(stored, name):
    stored()
    for call in (sentlab.results, sentlab.load, partial(sentlab.evaluate, data="test.jsonl")):
        with pytest.raises(InputError, match="has pairs, tiny"):
            call(name)
    results = sentlab.results("tiny")
    with pytest.raises(InputError, match=results.trials.id[0]):
        results.predictions(name)
    with pytest.raises(InputError, match="on dev, test"):
        results.predictions(results.trials.id[0], name)
    with pytest.raises(InputError, match="Choose from tiny/day"):
        sentlab.results("tiny/night")


def test_predictions_come_with_the_sentences(stored):
    stored()
    results = sentlab.results("tiny")
    for split in ("dev", "test"):
        rows, documents = results.predictions(results.trials.id[0], split), read_documents(f"{split}.jsonl").items
        assert rows.sentences.tolist() == [list(document.sentences) for document in documents]
        assert rows.tau.mean() == pytest.approx(results.trials[f"{split}_tau"][0])


@pytest.mark.parametrize(("model", "split"), [("cascade", "cv"), ("cascade", "cv_grouped"), ("fine-tuned", "holdout")])
def test_predictions_on_training_data_come_with_both_texts(stored, model, split):
    stored("format-1" if model == "cascade" else "format-2")
    results, pairs = sentlab.results("pairs"), {pair.id: pair for pair in read_pairs("pairs.jsonl").items}
    rows = results.predictions(results.trials.set_index("model").id[model], split)
    assert (len(rows) < len(pairs)) == (split == "holdout")
    assert [Pair(row.id, row.text1, row.text2, row.gold) for row in rows.itertuples()] == [pairs[id] for id in rows.id]


def test_repeated_ids_in_the_training_data_are_never_misjoined(stored):
    experiment = open_experiment(Location(str(stored("format-2").storage)), "pairs")
    trial = next(trial for trial in experiment.trials if trial.model == "fine-tuned")
    pairs = tuple(Pair(id, f"text {place}", "other", 1) for place, id in enumerate("abacddd"))
    share_splits(Splits({"train": pairs}, {"train": "12345678abc"}, ()), experiment.storage)
    experiment.datasets[trial.dataset].fingerprints["train"] = "12345678abc"
    experiment.write("plan.json")
    outputs = Path(experiment.record(trial).result.outputs.path)
    write_predictions(outputs, "holdout", [{"id": id, "label": 0} for id in "bad"])
    with pytest.warns(UserWarning, match="1 of 3 rows have no texts"):
        rows = sentlab.results("pairs").predictions(trial.id, "holdout")
    assert rows.text1.fillna("unknown").tolist() == ["text 1", "text 2", "unknown"] and not rows.label.any()
    write_predictions(outputs, "holdout", [{"id": "z", "label": 0}])
    with pytest.raises(InputError, match="are not about the items"):
        sentlab.results("pairs").predictions(trial.id, "holdout")


def test_a_failed_trial_warns_and_keeps_its_row_and_columns(stored, monkeypatch):
    lab = stored()
    files = JobFiles(Location(str(lab.storage)), lab.results()["trials"][0]["id"])
    files.folder.remove()
    files.fail(Failure("The loss became non-finite.", ""))
    monkeypatch.setattr("jobs.api.run.call_in_subprocess", lambda call: Ending.INCOMPLETE)
    with pytest.warns(UserWarning, match="1 of the 1 trials of tiny failed.*non-finite") as caught:
        results = sentlab.run("ordering.yaml")
    assert caught[0].filename == __file__
    (row,) = results.trials.itertuples()
    assert (row.status, row.error) == ("failed", "The loss became non-finite.") and np.isnan(row.test_tau)
    assert results.best.empty
    with pytest.raises(InputError, match="its status is failed"):
        results.predictions(row.id)


def test_a_notebook_runs_data_from_memory_as_the_same_trials_and_loads_from_mlflow(stored):
    lab, out, err = stored("format-8"), io.StringIO(), io.StringIO()
    spec = yaml.safe_load(Path("paraphrase.yaml").read_text())
    spec["datasets"]["made-up"]["train"] = pd.DataFrame(read_pairs("pairs.jsonl").items)
    known, before = [trial["id"] for trial in lab.results("pairs")["trials"]], process_state()
    with redirect_stdout(out), redirect_stderr(err), ThreadPoolExecutor(1) as other_thread:
        results = other_thread.submit(sentlab.run, spec, "name=again").result()
    assert results.trials.id.tolist() == known and process_state() == before
    assert "0 to run" in err.getvalue() and results.report in out.getvalue() and Path(results.report).is_file()

    (uri,) = [word.rstrip(".") for word in err.getvalue().split() if word.startswith("models:/")]
    assert sentlab.load(uri).system == results.best.model.item()
    assert os.environ.get("MLFLOW_TRACKING_URI") is None


def test_a_model_from_a_bucket_keeps_its_files_for_as_long_as_it_lives(stored, tmp_path, monkeypatch):
    trial = stored().results()["trials"][0]
    bucket, scratch = BareBucket(), tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setattr("jobs.store.location._bucket_filesystem", lambda *_: PyFileSystem(bucket))
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    Location(trial["model_path"]).copy_to(Location("gs://bucket/model"))
    model, sentences = sentlab.load("gs://bucket/model"), read_documents("test.jsonl").items[0].sentences
    assert model.order(sentences) == sentlab.load("tiny/day").order(sentences) and list(scratch.glob("sentlab-*"))
    del model
    gc.collect()
    assert not list(scratch.glob("sentlab-*"))


def test_evaluate_takes_data_in_memory_with_the_readers_options(stored):
    trial = stored().results()["trials"][0]
    frame = pd.DataFrame(read_documents("test.jsonl").items).rename(columns={"sentences": "lines"})
    assert sentlab.evaluate("tiny", frame, columns="lines") == trial["test"] | {"long_from": 10}
    with pytest.raises(InputError, match=r"^data, record 2: expected text, found 7"):
        sentlab.evaluate("tiny", [STORIES[0], ["One.", 7]])
    with pytest.raises(InputError, match="threshold can't be 'high'"):
        sentlab.evaluate("pairs", TEXTS, threshold="high")


CALLS = """
import os, signal, time

def crash():
    raise KeyError("gone")

def die():
    print("half a line", end="")
    os.kill(os.getpid(), signal.SIGKILL)

def linger():
    try:
        print(os.getpid())
        while True:
            time.sleep(0.1)
    finally:
        open("tidied", "w").close()
"""


@pytest.fixture
def calls(tmp_path, monkeypatch):
    """A module that only the caller's sys.path leads to."""
    (tmp_path / "code").mkdir()
    (tmp_path / "code" / "my_calls.py").write_text(CALLS)
    monkeypatch.syspath_prepend(tmp_path / "code")
    monkeypatch.chdir(tmp_path)
    yield import_module("my_calls")
    del sys.modules["my_calls"]


def test_a_child_that_fails_or_dies_gives_a_sentlab_error(calls, capsys):
    with pytest.raises(SentlabError, match="KeyError: 'gone'") as caught:
        call_in_subprocess(calls.crash)
    assert not isinstance(caught.value, InputError) and "in crash" in capsys.readouterr().err
    with pytest.raises(SentlabError, match="signal 9"):
        call_in_subprocess(calls.die)
    assert capsys.readouterr().out == "half a line\n"


def test_an_interruption_lets_the_child_tidy_up(calls):
    class Impatient(io.StringIO):
        def flush(self):
            raise KeyboardInterrupt

    with redirect_stdout(Impatient()) as out, pytest.raises(KeyboardInterrupt):
        call_in_subprocess(calls.linger)
    assert Path("tidied").exists() and not psutil.pid_exists(int(out.getvalue()))


def test_the_child_ends_with_a_caller_that_is_killed(calls, tmp_path):
    script = "import my_calls; from jobs.api.subprocess import call_in_subprocess; call_in_subprocess(my_calls.linger)"
    environment = {"PYTHONPATH": str(ROOT), "TMPDIR": str(tmp_path)}
    with Process([sys.executable, "-c", script], tmp_path / "code", environment) as caller:
        child = psutil.Process(int(caller.wait_for(lambda: caller.stdout, "the child's start")))
        caller.popen.kill()
        wait_until(lambda: not is_running(child), "the child's end")
    assert (tmp_path / "code" / "tidied").exists()


TINY = """
import json, os, sys
import corpora, sentlab

def stories(name):
    return [list(document.sentences) for document in corpora.read_documents(f"{name}.jsonl").items]

spec = {
    "task": "ordering",
    "models": ["encoder"],
    "datasets": {"day": {"train": stories("train"), "dev": "dev.jsonl", "test": stories("test")}},
    "network": {"hidden_size": 32},
    "train": {"max_epochs": 1},
    "resources": {"cpu": 1},
    "variants": {"a": {}, "b": {}},
    "evaluate": {"metrics": ["my_metrics:count"]},
}
spec["datasets"]["day"]["tests"] = {"again": stories("test")[:3]}
"""

TWICE = """
print("the script begins")
sys.path.append("ideas")
before = dict(os.environ)
first, second = sentlab.run(spec), sentlab.run(spec)
assert first.name == second.name and first.trials.equals(second.trials) and os.environ == before
assert sentlab.results(f"{first.name}/day/b").trials.variant.tolist() == ["b"]
assert first.predictions(first.trials.id[0], "again").sentences.tolist() == stories("test")[:3]
first.trials.to_json("trials.json", orient="records")
"""

START_RAY = """
import ray

workers = {"env_vars": {"HOME": os.environ["REAL_HOME"]}}
ray.init(
    address="local", num_cpus=1, num_gpus=0, include_dashboard=False, object_store_memory=10**8, runtime_env=workers
)
os.environ["HOME"] = os.environ["REAL_HOME"]
kept = ray.put("still here")
"""

USE_RAY = """
assert ray.get(ray.remote(lambda text: text).remote(kept)) == "still here"
with open(f"runs/experiments/{first.name}/results.json") as file:
    assert json.load(file)["trials"][0]["environment"]["node"] == ray.get_runtime_context().get_node_id()
ray.shutdown()
"""


def check_script(lab, text, environment):
    (lab.folder / "ideas").mkdir()
    (lab.folder / "ideas" / "my_metrics.py").write_text("def count(predictions, gold):\n    return len(gold)\n")
    (lab.folder / "script.py").write_text(TINY + text)
    with Process([sys.executable, "script.py"], lab.folder, environment) as script:
        script.finish()
    assert script.stdout.count("the script begins") == 1
    assert "1 to run" in script.stderr and "0 to run" in script.stderr
    rows = json.loads((lab.folder / "trials.json").read_text())
    assert [(row["variant"], row["status"]) for row in rows] == [("a", "finished"), ("b", "finished")]
    assert rows[0]["tests.again.count"] == 3 and rows[0]["test_count"] == rows[0]["test_documents"]


@pytest.mark.ray
def test_a_script_without_a_main_guard_runs_twice(stored, warm_python):
    check_script(stored(), TWICE + 'assert "ray" not in sys.modules', warm_python)


@pytest.mark.ray
def test_a_run_uses_the_callers_ray_and_leaves_it_up(stored, tmp_path, warm_python):
    (home := tmp_path / "home").mkdir()
    check_script(
        stored(),
        START_RAY + TWICE + USE_RAY,
        {**warm_python, **private_environment(home), "REAL_HOME": str(Path.home())},
    )
