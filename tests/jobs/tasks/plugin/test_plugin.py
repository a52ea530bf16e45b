"""A plug-in is planned, trained, resumed, reported and loaded, and each mistake in it gets one message."""

import pickle
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import pandas as pd
import pytest
from huggingface_hub import ModelCard

import sentlab
from corpora import InputError
from corpora.options import Options
from corpora.user_code import Code, blame
from jobs.api.run import spec_of
from jobs.cluster.job import CheckpointWriter, Halt
from jobs.registry import load_spec, task_of
from jobs.results.plans import save_plan
from jobs.run.evaluate import evaluate
from jobs.store.job_files import Pause
from jobs.store.location import Location
from jobs.tracking.models import log_model
from tests.jobs.lab import ROOT
from tests.jobs.made_up import Planned
from tests.jobs.tasks.plugin.plugins import TOY, ran, run_here, write_example, write_toy
from tests.tiny_encoders import tiny_encoder

GUESS = 3 * (1 - 0.5**8)


@pytest.fixture
def spec(tmp_path, monkeypatch):
    """It lies in another folder than the current one."""
    monkeypatch.chdir(tmp_path)
    return write_toy(tmp_path / "project")


def edit(spec, *changes):
    file = spec.with_name("toy_task.py")
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert old in file.read_text()
        file.write_text(file.read_text().replace(old, new))


def without_times(result):
    return {key: value for key, value in result.items() if key != "train_seconds"}


def test_ids_follow_the_code_the_settings_and_the_data_but_not_the_folder(spec, tmp_path):
    def first_id(path=spec, *overrides):
        return Planned(path, *overrides).trials[0].id

    known = first_id()
    assert known == first_id(shutil.copytree(spec.parent, tmp_path / "moved") / spec.name)
    others = [first_id(spec, "train.rate=0.1"), first_id(spec, "limit.train=5"), first_id(spec, "models=[other]")]
    spec.with_name("train.csv").write_text(spec.with_name("train.csv").read_text().replace(",3", ",4"))
    others.append(first_id())
    edit(spec, "(4, 2)", "(2, 4)")
    assert len({known, *others, first_id()}) == 6


def test_variants_and_per_model_reach_the_settings_and_a_spec_pickles(spec):
    overrides = ("models=[a, b]", "per_model={b: {rate: 0.1}}", "variants={plain: {}, noisy: {train.noise: 1}}")
    settings = [tuple(trial.settings["train"].values()) for trial in Planned(spec, *overrides).trials]
    assert settings == [(0.5, 0), (0.1, 0), (0.5, 1), (0.1, 1)]
    original = load_spec(spec, [*overrides, "search={noise: [0, 1]}"])
    assert pickle.loads(pickle.dumps(original)) == original


def test_an_entry_point_is_imported_only_when_named_and_its_source_is_in_the_id(spec, tmp_path, monkeypatch):
    (installed := tmp_path / "site-packages" / "toys-1.0.dist-info").mkdir(parents=True)
    (installed / "METADATA").write_text("Name: toys\nVersion: 1.0\n")
    (installed / "entry_points.txt").write_text("[sentlab.tasks]\ntoy = installed_toy:TASK\nbroken = nowhere:TASK\n")
    module = Path(shutil.copy(spec.with_name("toy_task.py"), installed.with_name("installed_toy.py")))
    monkeypatch.syspath_prepend(installed.parent)
    with pytest.raises(InputError, match=r"or toy or broken, or name a plug-in as module:NAME\. Did you mean toy"):
        load_spec(spec, ["task=toys"])
    assert "installed_toy" not in sys.modules
    try:
        (trial,) = ran(spec, "task=toy").trials
        assert sentlab.load("toy", trust_code=True).value == GUESS
        module.write_text(module.read_text() + "# edited\n")
        assert Planned(spec, "task=toy").trials[0].id != trial.id
    finally:
        sys.modules.pop("installed_toy", None)


def test_a_file_is_split_without_copies_and_train_sees_no_test_data(spec):
    texts = [f"w{number} x{number}" for number in range(200)]
    copies = [f"{text.upper()}!" for text in texts]
    spec.with_name("all.csv").write_text("text,size\n" + "".join(f"{text},1\n" for text in texts + copies))
    (splits,) = Planned(spec, "datasets.day={file: all.csv}").grid.splits
    train, dev, test = ({one.text.lower().strip("!") for one in own} for own in splits.items.values())
    assert len(train | dev | test) == len(train) + len(dev) + len(test) == 200

    planned = Planned(spec, "datasets.day.train=[train.csv, test.csv]")
    assert planned.datasets["day"].notes == ["left out 12 of 24 in train, as they also stand in test"]
    edit(spec, "def train(trial):\n", "def train(trial):\n    assert 'test 0' not in repr(vars(trial))\n")
    assert run_here(Planned(spec))["test"]["fit"] == pytest.approx(1 / (GUESS - 1))


def test_the_best_epoch_is_kept_through_a_pause_and_a_halt(spec):
    overrides = ("train={rate: 0.3, noise: 1.5}",)  # it overshoots, so an early epoch is the best
    whole = run_here(Planned(spec, *overrides, "storage=undisturbed"))
    assert whole["dev"]["fit"] == max(point["metrics"]["dev_fit"] for point in whole["curve"])
    assert whole["best_epoch"] < 3

    planned = Planned(spec, *overrides)
    paused = [run_here(planned, replace(planned.trials[0], stop=5)) for _ in range(2)]
    assert all(isinstance(own, Pause) and own.steps == 5 and own.score >= whole["dev"]["fit"] for own in paused)
    assert run_here(planned, halt_at=7) == Halt(7)
    assert without_times(run_here(planned)) == without_times(whole)


def test_a_bucket_that_fails_at_a_checkpoint_is_not_blamed_on_the_task(spec, monkeypatch):
    """So the trial is tried again, which takes the bare OSError, without the user's lines in its traceback."""
    monkeypatch.setattr(CheckpointWriter, "save", Mock(side_effect=OSError("AWS Error SLOW_DOWN")))
    with pytest.raises(OSError, match="SLOW_DOWN") as raised:
        run_here(Planned(spec), halt_at=3)
    assert blame(raised.value) is None


def test_train_may_stop_early(spec):
    stop = "        if epoch - trial.best_epoch >= 1:\n            break\n"
    edit(spec, "for _ in", "for epoch, _ in", "state=[guess]):\n", f"state=[guess]):\n{stop}")
    result = run_here(Planned(spec, "train.rate=1"))  # no epoch beats the first
    assert (result["best_epoch"], result["steps"]) == (1, 4)


def test_texts_may_be_tuples_and_labels_lists_and_test_may_have_none(spec):
    edit(spec, *WITHOUT_SCHEDULE)
    tags = '[row["text"], "and " + row["text"]], None if row["size"] == "2" else ["a"] * int(row["text"][-1])'
    edit(spec, 'row["text"], float(row["size"])', tags, '"fit": fit', '"fit": lambda _, gold: gold.count([])')
    result = run_here(Planned(spec))
    assert (result["dev"]["fit"], result["test"]) == (2, None)


def test_examples_may_come_from_memory(spec):
    edit(spec, "    read=lambda", "    # read=lambda")
    given = {split: [sentlab.Example(f"{split} {i}", "a") for i in range(3)] for split in ("train", "dev")}
    made, _ = spec_of({**TOY, "folder": str(spec.parent), "datasets": {"day": given}}, ())
    assert [example.text for example in sentlab.read_examples(made.datasets["day"].dev[0]).items] == [
        example.text for example in given["dev"]
    ]


def test_an_estimate_times_the_steps(spec):
    (timing,), _ = Planned(spec).timings(Location.parse("scratch"), seconds=1e-9)
    assert timing.steps == 8 and timing.disk > 0


WITHOUT_SCHEDULE = (
    *("    schedule=lambda settings, examples: (4, 2),\n", ""),
    *("train=train", "train=lambda trial: Guess(3).save(trial.folder)"),
)


def test_a_task_without_a_schedule_runs_and_refuses_what_needs_one(spec):
    edit(spec, *WITHOUT_SCHEDULE)
    assert run_here(Planned(spec, "search={rate: [0.1, 0.2]}"))["dev"] == {"fit": 1, "mean": 3}
    for override in ("search={rate: [0.1, 0.2], prune: true}", "checkpoint_seconds=5"):
        with pytest.raises(InputError, match="needs a trial that can pause, and the task has no `schedule`"):
            load_spec(spec, [override])


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.rat=1", r"unknown key train\.rat\. Did you mean rate"),
        ("train.rate=fast", r"train\.rate is 'fast'"),
        ("evaluate.beam=2", r"unknown key evaluate\.beam"),
        ("recipe=paper", "recipe is 'paper'"),
        ("resources.cuda_graphs=true", "cuda_graphs does not apply"),
        ("limit.pretrain=3", r"limit\.pretrain does not apply"),
        ("datasets.day.pretrain=more.csv", r"day\.pretrain does not apply"),
        ("datasets.day.weights=[2]", r"day\.weights does not apply"),
        ("datasets.day.read={label_column: size}", "does not apply to a task that has its own `read`"),
        ("variants={a: {code_files: {}}}", "can't set code_files"),
        ("evaluate.metrics=toy_task:fit", "fit is built in"),
        ("task=toy_task:TASKS", r"toy_task\.py has no TASKS"),
        ("task=toy_task:fit", r"toy_task\.py, line \d+: toy_task:fit must be a sentlab\.Task"),
        ("task=lost:TASK", r"there is no lost\.py"),
    ],
)
def test_a_key_that_can_not_work_is_refused(spec, override, message):
    with pytest.raises(InputError, match=message):
        Planned(spec, override)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("import json", "import jsno", r"toy_task\.py, line 3, in <module>: ModuleNotFoundError"),
        ("    train=train,\n", "", r"toy_task\.py, line \d+, in <module>: TypeError: .*'train'"),
        ('metric="fit"', 'metric="f1"', r"line \d+, .*primary_metric is 'f1', which is not in metrics"),
        ("rate: float = 0.5", "rate: float", "the setting rate needs a default"),
        ("noise: float", "batch: float", "a setting called batch"),
        ("(4, 2)", "8", r"line \d+: toy_task:TASK: `schedule` must return two whole numbers"),
        ('row["size"]', 'row["sise"]', r"train\.csv, line 2: .*toy_task\.py, line \d+, .*KeyError: 'sise'"),
        ("sentlab.Example(row", "(row", r"train\.csv, line 2: the task's `read` must return"),
        ('float(row["size"])', "None", "train split of day has no labels"),
        ('float(row["size"])', "object()", r"the labels of .*train\.csv must be texts, numbers"),
        ("state=[guess]", "state=[mean]", r"in train: TypeError: all in `state` need state_dict"),
        ('"value": self.value', '"value": self', "in train: TypeError: a checkpoint holds only"),
        ("trial.steps(guess, save=guess.save, state=[guess])", "()", "finished no epoch of trial.steps"),
        ("abs(mean - guess.value)", "float('nan')", "the loss is nan at step 1"),
        ("\n\n\ndef fit", "\n    return guess\n\n\ndef fit", "`train` must save its model in trial.folder"),
        ("] * len(texts)", "]", "`predict` must return a list of 12 predictions, and gave 1 of them"),
        ("[guess.value] *", "[guess] *", "what `predict` returns must be texts, numbers"),
        (": fmean(predictions)", ": predictions", "The metric mean of toy_task:TASK must return one finite number"),
        ("    load=lambda", "    # load=lambda", "has no `load`, and its `train` left no classifier"),
    ],
)
def test_a_mistake_in_the_plugin_gets_one_message(spec, old, new, message):
    edit(spec, old, new)
    with pytest.raises(InputError, match=message):
        run_here(Planned(spec))


def test_a_stored_experiment_opens_whole_and_runs_no_code(spec, command_line, monkeypatch):
    experiment = ran(spec, "search={rate: [0.1, 0.5]}", "datasets.day.test=[test.csv, more.csv]")
    shutil.rmtree(spec.parent)
    monkeypatch.setattr(Code, "load", lambda code: pytest.fail(f"{code.name} was imported"))
    for command in (["status", "toy"], ["list"], ["report", "toy"], ["export", "toy", "exported"]):
        assert command_line(*command)[0] == 0
    folder = Path(experiment.folder.path)
    assert "rate: 0.5" in (folder / "final.yaml").read_text()
    assert (folder / "figures" / "learning-curves.svg").exists()
    assert (folder / "tables" / "search-guess-comparisons.csv").exists()
    assert "This is a model of the task toy." in ModelCard.load("exported/README.md").text
    results = sentlab.results("toy")
    assert results.trials["test_mean"].max() == pytest.approx(GUESS)
    assert results.predictions(experiment.trials[1].id, "test").iloc[0]["text"] == "test 0"
    assert "is a model for toy, not ordering. Use it with `sentlab.load`" in command_line("order", "toy")[2]
    for name in ("toy", "exported"):
        with pytest.raises(InputError, match="runs its own code, toy_task:TASK"):
            sentlab.load(name)
    assert command_line("remove", "toy", "--yes")[0] == 0 and not list(Path("runs").glob("trials/*/*"))


def test_a_trusted_model_runs_the_code_that_trained_it(spec, command_line, monkeypatch):
    import mlflow.pyfunc

    experiment = ran(spec)
    edit(spec, "[guess.value] *", "[0.0] *")
    assert command_line("export", "toy", "exported")[0] == 0
    for name in ("toy", "exported"):
        assert sentlab.load(name, trust_code=True).value == GUESS
        metrics = evaluate(name, spec.with_name("more.csv"), Options(), experiment.storage, "cpu", trust_code=True)
        assert metrics == pytest.approx({"fit": 1 / GUESS, "mean": GUESS})
    Path("exported/code/toy_task.py").write_text("raise SystemExit")
    with pytest.raises(InputError, match=r"toy_task\.py is not the file that was saved"):
        sentlab.load("exported", trust_code=True)

    client = Mock(search_logged_models=lambda *_: [], create_logged_model=lambda *_, **__: Mock(model_id="m"))
    client.log_model_artifacts = lambda _, source: Location(source).copy_to(Location.parse("logged"))
    log_model(client, "1", "run", task_of(experiment), "trial", Location(experiment.records()[0].model_path), ())
    with pytest.raises(InputError, match="SENTLAB_TRUST_CODE=1"):
        mlflow.pyfunc.load_model("logged")
    monkeypatch.setenv("SENTLAB_TRUST_CODE", "1")
    assert mlflow.pyfunc.load_model("logged").predict(pd.DataFrame({"text": ["Any."]}))["prediction"][0] == GUESS


def test_the_example_learns_and_resumes_to_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny_encoder("encoder")
    path, *overrides = write_example(tmp_path)
    whole, halted = (Planned(tmp_path / path, *overrides, f"storage={storage}") for storage in ("runs", "halted"))
    save_plan(whole.experiment)
    result = run_here(whole)
    assert run_here(halted, halt_at=7) == Halt(7)
    assert without_times(run_here(halted)) == without_times(result) and result["test"]["accuracy"] > 0.9
    assert len({file.read_bytes() for file in tmp_path.glob("*/trials/*/*/model/model.safetensors")}) == 1
    assert sentlab.load("topics/all", trust_code=True)("the cat eats at dawn .")[0]["label"] == "early"
    assert len((ROOT / "examples" / "own_task" / "classify.py").read_text().splitlines()) <= 120
