"""Failed uploads, failed starts and damaged files: what can be made again is, and the rest is named."""

import json
import shutil
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import pytest

from coherence.saved import check_model
from corpora import Document
from corpora.errors import InputError, SentlabError
from corpora.pretrained import resolve
from jobs.cluster import shared_models
from jobs.cluster.job import Context, run_job
from jobs.cluster.resources import Allocation
from jobs.cluster.session import Runtime
from jobs.models.lookup import found_model
from jobs.plan.reruns import rerun_notes
from jobs.registry import load_spec
from jobs.results.best import best_by_dataset
from jobs.results.damage import checked
from jobs.results.plans import earlier_plan, forget_earlier_plan, open_experiment, save_plan
from jobs.run import driver as engine
from jobs.run.garbage import remove_unwanted_models
from jobs.store.job_files import JobFiles
from jobs.store.location import Location
from jobs.store.tables import SharedSplit, split_file


@pytest.fixture
def no_mlflow(monkeypatch):
    """Saves the seconds that a new database takes."""
    monkeypatch.setattr(engine, "Tracker", Mock())


def zero_the_middle(file, count=64):
    content = bytearray(file.read_bytes())
    content[len(content) // 2 : len(content) // 2 + count] = bytes(count)
    assert content != file.read_bytes()
    file.write_bytes(content)


def truncate(file, size=0):
    file.write_bytes(file.read_bytes()[:size])


def load(lab, name="tiny"):
    return open_experiment(Location(str(lab.storage)), name)


def with_a_worse_seed(lab):
    """The stored ordering experiment with a second seed. Returns it, and the folders of the better and worse model."""
    experiment = load(lab)
    (first,) = experiment.trials
    shutil.copytree(lab.storage / "trials" / first.id, lab.storage / "trials" / "worse")
    file = lab.storage / "trials" / "worse" / "result.json"
    file.write_text(json.dumps({**(result := json.loads(file.read_text())), "dev": {**result["dev"], "acc": 0}}))
    experiment = replace(experiment, trials=[first, replace(first, id="worse", seed=1)])
    save_plan(experiment)
    return experiment, *(Path(record.model_path) for record in experiment.records())


class Saving:
    def run(self, context):
        with context.writing_outputs() as folder:
            (folder / "model").mkdir()
            (folder / "model" / "config").write_bytes(b"1")
            (folder / "model" / "weights").write_bytes(b"123")
        return {}


@pytest.mark.parametrize("fault", ["refused", "dropped", "interrupted"])
def test_a_trial_whose_upload_fails_is_not_finished_and_keeps_its_checkpoint(bare_bucket, monkeypatch, fault):
    monkeypatch.setattr("jobs.cluster.job._RETRY_SECONDS", 0)
    files = JobFiles(Location("gs://bucket/runs"), "a")
    for file in (files.storage / "experiments/tiny/plan.json", files.checkpoint):
        file.write_bytes(b"1")
    before = dict(bare_bucket.objects)
    setattr(bare_bucket, fault, ("weights",))
    with pytest.raises(OSError):  # which has Tune try again
        run_job(Saving(), Context(files, Allocation(1, 0, "cpu"), print), {})
    assert files.cost_so_far().seconds > 0
    files.forget_cost()
    assert bare_bucket.objects == before


def test_a_file_whose_upload_breaks_off_does_not_appear(bare_bucket):
    bare_bucket.interrupted = ("result.json",)
    with pytest.raises(ConnectionResetError):
        Location("gs://bucket/result.json").write_bytes(b"{}")
    assert bare_bucket.objects == {}


@pytest.mark.parametrize("fault", ["refused", "interrupted"])
def test_nor_does_it_replace_the_one_before(bare_bucket, fault):
    Location("gs://bucket/plan.json").write_bytes(b"old")
    setattr(bare_bucket, fault, ("plan.json",))
    with pytest.raises(OSError):
        Location("gs://bucket/plan.json").write_bytes(b"new")
    assert bare_bucket.objects == {"bucket/plan.json": b"old"}


def test_a_model_is_found_by_name_and_copied_whole_from_a_bucket_without_folders(stored, bare_bucket):
    lab, storage = stored("format-2"), Location("gs://bucket/runs")
    Location(str(lab.storage)).copy_to(storage)
    with found_model("pairs", storage, "paraphrase") as found:
        assert (found.folder / "model.json").read_bytes() == Path(
            lab.results("pairs")["best_model"], "model.json"
        ).read_bytes()
    (network,) = lab.storage.glob("trials/*/*/model/network")
    with found_model(f"{storage}/{network.parent.relative_to(lab.storage)}", storage, "paraphrase") as found:
        assert sorted(file.name for file in (found.folder / "network").iterdir()) == sorted(
            f.name for f in network.iterdir()
        )


@pytest.mark.usefixtures("no_mlflow")
def test_a_run_that_fails_at_its_start_leaves_the_experiment_as_it_was(stored, command_line, monkeypatch):
    def fail(_):
        raise SentlabError("Ray did not start")

    lab = stored("format-1")
    before = {file: file.read_bytes() for file in lab.storage.glob("experiments/tiny/*")}
    monkeypatch.setattr(Runtime, "start", fail)
    status, _, notes = command_line("run", "ordering.yaml", "train.learning_rate=0.5")
    assert status == 1 and "1 known trial runs again: train.learning_rate was 0.003 and is 0.5." in notes
    assert {file: file.read_bytes() for file in lab.storage.glob("experiments/tiny/*")} == before


def test_the_earlier_model_serves_until_a_changed_spec_has_one(stored, capsys):
    lab = stored("format-1")
    first = load(lab)
    for trial_id in ("failed", "failed again"):
        save_plan(replace(first, trials=[replace(first.trials[0], id=trial_id)]))
    with found_model("tiny", first.storage, "ordering") as found:
        assert str(found.folder) == lab.results()["best_model"]
    assert "Using that of its earlier spec" in capsys.readouterr().err

    forget_earlier_plan(load(lab), load(lab).records())
    assert earlier_plan(first) == first
    forget_earlier_plan(first, first.records())
    assert earlier_plan(first) is None


def test_a_spec_that_got_part_of_the_way_does_not_displace_the_earlier_one(stored):
    lab = stored("format-1")
    first = load(lab)
    (trial,), (data,) = first.trials, first.datasets.values()
    shutil.copytree(lab.storage / "trials" / trial.id, lab.storage / "trials" / "half")
    save_plan(replace(first, datasets={**first.datasets, "more": data}, trials=[replace(trial, id="half")]))
    save_plan(replace(first, trials=[replace(trial, id="failed")]))
    assert earlier_plan(first) == first


def test_a_search_keeps_a_losers_model_where_the_winners_is_damaged(stored):
    experiment, better, worse = with_a_worse_seed(stored("format-1"))
    points = [replace(trial, seed=0, point={"remove": trial.seed}) for trial in experiment.trials]
    search = replace(experiment, trials=points, spec={**experiment.spec, "keep_models": "best"})
    truncate(better / "model.safetensors")
    remove_unwanted_models(search, search.records())
    assert worse.is_dir()


@pytest.mark.parametrize("obstacle", ["a newer format", "no permission"])
def test_a_model_that_cannot_be_checked_is_not_called_damaged(stored, monkeypatch, obstacle):
    lab = stored("format-1")
    model, open_file = Path(lab.results()["best_model"]), Path.open

    def refuse_weights(path, *arguments, **options):
        if path.suffix == ".safetensors":
            raise PermissionError(13, "Permission denied")
        return open_file(path, *arguments, **options)

    if obstacle == "no permission":
        monkeypatch.setattr(Path, "open", refuse_weights)
    else:
        (model / "ordering.json").write_text('{"format": 99}')
    assert not any(record.damage for record in checked(load(lab), load(lab).records()))
    with pytest.raises(InputError, match=r"Upgrade sentlab|can't be read: Permission denied"):
        check_model(model)


def test_each_reason_to_run_a_known_trial_again_is_given(stored):
    last = load(stored("format-1"))
    (trial,), ((name, data),) = last.trials, last.datasets.items()

    def reasons(datasets=last.datasets, **changes):
        changed = replace(last, datasets=datasets, trials=[replace(trial, id="new", **changes)])
        return " ".join(rerun_notes(changed, changed.trials, {None: load_spec(Path("ordering.yaml"))}))

    other_test = {name: replace(data, fingerprints={**data.fingerprints, "test": "0"})}
    moved_on = {**trial.settings, "pretrained": {"encoder": {"name": "elsewhere", "revision": "2"}}}
    assert f"{name} has other test data" in reasons(other_test)
    assert reasons(settings=moved_on) == "1 known trial runs again: the encoder has other files or a new revision."
    assert "this version of sentlab" in reasons()
    assert reasons(seed=99) == ""


@pytest.mark.usefixtures("blank_report")
def test_a_damaged_model_is_named_and_gives_way_to_the_next_seed(stored, command_line):
    lab = stored("format-1")
    experiment, better, worse = with_a_worse_seed(lab)
    truncate(max(better.rglob("*.safetensors"), key=lambda file: file.stat().st_size))

    status, _, notes = command_line("report", "tiny")
    assert status == 0 and str(better) in notes and "damaged" in notes
    assert lab.results()["best_model"] == str(worse)
    client = lab.mlflow()
    (logged,) = client.search_logged_models([client.get_experiment_by_name("tiny").experiment_id])
    assert logged.tags["sentlab.trial"] == "worse"
    with found_model("tiny", experiment.storage, "ordering") as found:
        assert found.folder == worse

    remove_unwanted_models(replace(experiment, spec={**experiment.spec, "keep_models": "best"}), experiment.records())
    assert worse.is_dir()


def test_a_damaged_paraphrase_model_is_not_the_best(stored):
    lab = stored("format-2")
    experiment, model = load(lab, "pairs"), Path(lab.results("pairs")["best_model"])
    zero_the_middle(model / "classifier.safetensors")
    records = checked(experiment, experiment.records())
    assert [best.model_path for best in best_by_dataset(experiment, records).values()] == [None]
    with pytest.raises(InputError, match=r"classifier\.safetensors is not the file.*To train it again, delete"):
        found_model("pairs", experiment.storage, "paraphrase").__enter__()


def test_a_removed_model_names_the_trial_to_delete(stored, command_line):
    lab = stored("format-1")
    model = Path(lab.results()["best_model"])
    shutil.rmtree(model)
    status, _, message = command_line("order", "tiny", "test.jsonl")
    assert status == 2 and f"delete {model.parents[1]} and run" in message and "Run it first" not in message


@pytest.mark.usefixtures("blank_report", "no_mlflow")
def test_a_run_writes_damaged_data_again_and_names_damaged_predictions(stored, command_line):
    lab = stored("format-1")
    experiment = load(lab)
    (data,) = experiment.datasets.values()
    split = Path(split_file(experiment.storage, data.fingerprints["train"]).path)
    predictions = Path(lab.results()["trials"][0]["outputs"], "predictions-test.parquet")
    truncate(split, 100), truncate(predictions, 100)
    documents = SharedSplit(Location(str(split)), Document)
    with pytest.raises(InputError, match=f"{split.name} is damaged"):
        documents.read()

    status, out, notes = command_line("run", "ordering.yaml")
    assert status == 0 and f"{split} is damaged" in notes and f"{predictions} is damaged" in out
    assert len(documents.read()) == data.sizes["train"]


def test_a_damaged_copy_of_a_model_folder_is_made_again(stored, monkeypatch):
    lab = stored("format-1")
    monkeypatch.setattr(shared_models, "cluster_address", lambda: "a cluster")
    model, storage = resolve("encoder"), Location(str(lab.storage))
    first = shared_models.share(model, storage)
    assert shared_models.share(model, storage) == first
    zero_the_middle(Path(first.copy.path, "model.safetensors"))
    with shared_models.share(model, storage).local() as copy:
        assert Path(copy.name, "model.safetensors").read_bytes() == Path("encoder/model.safetensors").read_bytes()
