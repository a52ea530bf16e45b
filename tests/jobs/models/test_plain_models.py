"""A task that says nothing about its models gets names, removal, loading, export and MLflow from the defaults."""

import json
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import pytest
from huggingface_hub import ModelCard

import sentlab
from corpora import InputError
from corpora.saved_model import write_plain_manifest
from jobs import registry
from jobs.results.plans import open_experiment, save_plan
from jobs.run.garbage import remove_unwanted_models
from jobs.store.job_files import JobFiles
from jobs.store.location import Location
from jobs.store.tables import DataRecord
from jobs.store.trials import Trial
from jobs.tracking.models import log_model
from tests.jobs.made_up import finish, made_up_experiment
from tests.jobs.toy_task import Toy
from tests.tiny_encoders import tiny_encoder


@pytest.fixture
def task(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(registry.tasks(), "toy", task := Toy())
    return task


def ran(task, save=None):
    """Returns an experiment whose seed 1 is the best. `save` fills a model's folder."""
    storage, trials = Location.parse("runs"), [Trial(f"trial{seed}", "m", "day", seed, {}, 1, 1) for seed in (0, 1)]
    spec, data = {"task": "toy", "keep_models": "best"}, {"day": DataRecord({"train": 3}, {}, [])}
    save_plan(replace(made_up_experiment(storage, "mine", {**spec, "task": "ordering"}, data, trials), spec=spec))
    for trial in trials:
        files = JobFiles(storage, trial.id)
        if save:
            (model := Path(files.folder.path, "outputs", "model")).mkdir(parents=True)
            save(model, trial.seed)
            write_plain_manifest(model, task.name)
        finish(files, {"dev": {"fit": trial.seed}}, "outputs")
    return open_experiment(storage, "mine")


def save_guess(folder, seed):
    (folder / "guess.json").write_text(str(seed))
    (folder / "README.md").write_text("A trainer's card.")


def test_a_folder_of_files_is_found_by_name_checked_exported_and_removed(task, command_line):
    experiment = ran(task, save_guess)
    remove_unwanted_models(experiment, experiment.records())
    assert [bool(record.model_path) for record in experiment.records()] == [False, True]
    with pytest.raises(InputError, match="The task toy has no `load`"):
        sentlab.load("mine")
    assert "is a model for toy, not ordering. Use it with `sentlab.load`" in command_line("order", "mine")[2]

    task.load = lambda folder, device, trust_code: (json.loads((folder / "guess.json").read_text()), device)
    assert command_line("export", "mine", "exported")[0] == 0
    assert sentlab.load("mine") == sentlab.load("exported") == (1, "cpu")
    assert "This is a model of the task toy." in ModelCard.load("exported/README.md").text
    Path("exported/guess.json").write_text("7")
    with pytest.raises(InputError, match=r"guess\.json is not the file that was saved"):
        sentlab.load("exported")
    assert command_line("remove", "mine", "--yes")[0] == 0 and not experiment.storage.files()


def test_a_classifier_that_transformers_saved_loads_as_a_pipeline(task, tmp_path):
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    encoder = tiny_encoder(tmp_path / "encoder")
    model = AutoModelForSequenceClassification.from_pretrained(encoder, id2label={0: "no", 1: "yes"}).eval()
    tokenizer = AutoTokenizer.from_pretrained(encoder)
    ran(task, lambda folder, _: (model.save_pretrained(folder), tokenizer.save_pretrained(folder)))
    expected = model(**tokenizer("the cat sleeps", return_tensors="pt")).logits[0].softmax(0)
    (answer,) = sentlab.load("mine")("the cat sleeps")
    assert answer == {"label": ["no", "yes"][expected.argmax()], "score": pytest.approx(expected.max().item())}


def test_a_task_that_saves_no_model_says_so(task, command_line):
    experiment = ran(task)
    remove_unwanted_models(experiment, experiment.records())
    status, _, notes = command_line("export", "mine", "exported")
    assert status == 2 and "mine has no model, as the trials of its task toy left none" in notes


def test_a_model_without_a_signature_is_logged_and_says_why_it_can_not_be_served(task, tmp_path):
    import mlflow.pyfunc

    from jobs.task import Task

    task.signature, task.serve = Task.signature, lambda *given, **named: Task.serve(task, *given, **named)
    client = Mock(search_logged_models=lambda *_: [], create_logged_model=lambda *_, **__: Mock(model_id="m"))
    client.log_model_artifacts = lambda _, source: Location(source).copy_to(Location.parse("logged"))
    log_model(client, "1", "run", task, "trial1", Location(ran(task, save_guess).records()[1].model_path), ())
    with pytest.raises(InputError, match="the task toy has no `serve`"):
        mlflow.pyfunc.load_model(str(tmp_path / "logged"))


def test_a_foreign_models_task_is_not_imported_unless_it_is_trusted(task):
    Path("theirs").mkdir()
    write_plain_manifest(Path("theirs"), "their_task:TASK")
    with pytest.raises(InputError, match="their_task:TASK, which sentlab would have to import"):
        sentlab.load("theirs")
