"""`bundle` and `verify`. The trials run in this process, so nothing here starts Ray."""

import json
import shutil

import pytest
import yaml

from corpora.errors import InputError
from corpora.files import file_hash, visible_files
from corpora.pretrained import at_revisions, resolve
from jobs.cluster.job import Context
from jobs.cluster.resources import Allocation
from jobs.plan.plan import Plan
from jobs.registry import load_spec
from jobs.results.plans import save_plan
from jobs.run.bundle import code_names
from jobs.store.job_files import Environment, JobFiles, Result
from jobs.store.tables import share_splits
from tests.jobs.lab import ROOT, write_lines
from tests.jobs.made_up import preparation
from tests.jobs.mock_hub import mock_hub
from tests.tiny_encoders import learnable_documents

METRIC = "def first_right(orders, gold):\n    return sum(order[0] == 0 for order in orders) / len(orders)\n"


def run_here(spec, folder, dry_run=False):
    plan = Plan.for_any_machine(spec, folder)
    experiment = plan.experiment()
    for splits in plan.splits:
        share_splits(splits, experiment.storage)
    save_plan(experiment)
    for job in plan.trial_jobs(experiment.trials, preparation(experiment.storage)):
        context = Context(JobFiles(experiment.storage, job.id), Allocation(1, 0, "cpu"), lambda event: None)
        context.files.finish(Result(job.runner.run(context), Environment(host="my-laptop"), context.outputs))
    plan.metrics.compute_missing(experiment, experiment.records(), print)
    return 0


@pytest.fixture
def finished(lab, sentlab_here, monkeypatch):
    """Returns a function that runs a spec with variants, the user's code and absolute paths."""
    monkeypatch.setattr(Allocation, "claim", lambda allocation: "cpu")  # it would change this process for good
    monkeypatch.setattr("jobs.run.driver.run", run_here)
    monkeypatch.setattr("jobs.tasks.ordering.report._plots", lambda results: ())

    def run(code=METRIC):
        (lab.folder / "ideas.py").write_text(code)
        spec = yaml.safe_load((lab.folder / "ordering.yaml").read_text())
        spec |= {"models": [str(lab.folder / "encoder")], "seeds": [0], "limit": {"train": 8, "dev": 6, "test": 6}}
        spec |= {"variants": {"ours": {}, "paper": {"recipe": "paper"}}, "evaluate": {"metrics": "ideas:first_right"}}
        spec["train"]["max_epochs"] = 1
        spec["datasets"]["day"]["test"] = str(lab.folder / "test.jsonl")
        (lab.folder / "ordering.yaml").write_text(yaml.safe_dump(spec))
        run_here(load_spec(lab.folder / "ordering.yaml"), lab.folder)

    return run


def test_a_bundle_has_nothing_local_and_verifies_elsewhere_until_it_is_changed(
    finished, lab, sentlab_here, tmp_path, monkeypatch
):
    finished()
    folder = tmp_path / "supplement"
    assert sentlab_here("bundle", "tiny", folder, "--with-data")[0] == 0
    files = visible_files(folder)
    assert {"spec.yaml", "ideas.py", "train.jsonl", "tables/table2-results.tex"} <= set(files)
    for private in (b"my lab", b"my-laptop", str(tmp_path.parent).encode()):
        assert not [name for name in files if private in (folder / name).read_bytes()]
    monkeypatch.chdir(tmp_path)
    shutil.rmtree(lab.folder)

    status, _, err = sentlab_here("verify", folder)
    assert (status, "--trust-code" in err) == (2, True)
    status, out, err = sentlab_here("verify", folder, "--trust-code", "--tolerance", "0")
    assert (status, out[:9]) == (0, "Verified."), err

    results, manifest = (json.loads((folder / name).read_text()) for name in ("results.json", "bundle.json"))
    results["trials"][0]["metrics"]["test"]["first_right"] += 0.02
    (folder / "results.json").write_text(json.dumps(results))
    status, _, err = sentlab_here("verify", folder, "--trust-code")
    assert (status, "changed or missing: results.json" in err) == (1, True)
    manifest["sha256"]["results.json"] = file_hash(folder / "results.json").hex()
    (folder / "bundle.json").write_text(json.dumps(manifest))
    status, out, _ = sentlab_here("verify", folder, "--trust-code")
    assert (status, out.count("\n"), "seed 0: test first_right was" in out) == (1, 1, True)


def test_a_sweep_over_mixed_data_from_elsewhere_verifies_with_its_own_rows_and_shows_no_path(
    finished, lab, sentlab_here, tmp_path
):
    elsewhere = tmp_path / "ana_b"
    elsewhere.mkdir()
    for seed in (7, 8):
        write_lines(elsewhere / f"{seed}.jsonl", learnable_documents(3, seed=seed))
    overrides = ["sweep={limit.train: [6, 8]}", "reference=limit.train 6", "seeds=[0]", "train.max_epochs=1"]
    overrides += ["limit.dev=6", f"datasets.day.test=[{elsewhere}/7.jsonl, {elsewhere}/8.jsonl]"]
    run_here(load_spec(lab.folder / "ordering.yaml", overrides), lab.folder)
    folder = tmp_path / "supplement"

    status, _, err = sentlab_here("bundle", "tiny", folder, "--with-data")

    assert (status, "is left out, as it shows a local path" in err) == (0, True), err
    assert {"tables/main.tex", "tables/sweep.csv"} <= set(visible_files(folder))
    assert not [name for name in visible_files(folder) if b"/ana" in (folder / name).read_bytes()]
    assert list(load_spec(folder / "spec.yaml").variant_specs) == ["limit.train 6", "limit.train 8"]
    status, out, err = sentlab_here("verify", folder)
    assert (status, "of 2 trials" in out) == (0, True), out + err


def test_a_plug_in_task_travels_with_its_bundle(finished, lab, sentlab_here, tmp_path, monkeypatch):
    own = shutil.copytree(ROOT / "examples" / "own_task", lab.folder / "own")
    run_here(load_spec(own / "topics.yaml", ["models=[encoder]", "seeds=[0]", "limit.train=20"]), own)
    status, _, err = sentlab_here("bundle", "topics", tmp_path / "supplement", "--with-data")
    assert status == 0, err
    monkeypatch.chdir(tmp_path)
    shutil.rmtree(lab.folder)

    assert sentlab_here("verify", "supplement")[0] == 2
    status, out, err = sentlab_here("verify", "supplement", "--trust-code")
    assert status == 0, out + err


def test_without_data_a_bundle_quotes_none_and_other_data_is_refused(finished, lab, sentlab_here, tmp_path):
    finished()
    folder = tmp_path / "supplement"
    assert sentlab_here("bundle", "tiny", folder)[0] == 0
    sentences = [one for line in (lab.folder / "test.jsonl").open() for one in json.loads(line)["sentences"]]
    text = "".join((folder / name).read_text() for name in visible_files(folder))
    assert not [sentence for sentence in sentences if sentence in text]

    write_lines(lab.folder / "test.jsonl", learnable_documents(6, seed=9))
    status, _, err = sentlab_here("bundle", "tiny", tmp_path / "second")
    assert (status, "the test data of day" in err) == (2, True), err
    lacking = json.loads((folder / "bundle.json").read_text())["not_included"]
    for name in lacking:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(lab.folder / name.split("/", 1)[-1], folder / name)
    status, _, err = sentlab_here("verify", folder, "--trust-code")
    assert (status, "the test data of day" in err) == (1, True), err


@pytest.mark.parametrize(
    ("line", "message"),
    [(f"TOKEN = 'hf_{'aB3d' * 8}xy'", "a secret, at ideas.py:3"), ("# /home/ana/x", "a local path, at ideas.py:3")],
)
def test_code_with_a_secret_or_a_local_path_is_not_bundled(finished, sentlab_here, tmp_path, line, message):
    finished(METRIC + line)
    status, _, err = sentlab_here("bundle", "tiny", tmp_path / "supplement")
    assert (status, message in err, "aB3d" in err) == (2, True, False), err
    assert not list(tmp_path.iterdir())


def test_code_is_found_in_a_variant_of_any_name_and_not_in_a_rows_name():
    spec = {"variants": {"datasets": {"train.loss": "a:b"}}, "reference": "llama3:instruct", "task": "c:D"}
    assert list(code_names(spec | {"per_model": {"name": {"loss": "e:f"}}})) == ["a:b", "c:D", "e:f"]


def test_a_hub_model_keeps_the_bundles_revision_after_the_hub_has_moved_on(tmp_path, monkeypatch):
    with mock_hub(tmp_path, monkeypatch) as hub:
        old, new = (hub.add("lab/model", {"config.json": b"{}"}, revision) for revision in ("old", "main"))
        with at_revisions({"lab/model": old}):
            assert resolve("lab/model").revision == old
        assert resolve("lab/model").revision == new


def test_a_commit_in_the_spec_pins_a_model_and_is_bundled_beside_its_newest(
    finished, lab, sentlab_here, tmp_path, monkeypatch
):
    files = {file.name: file.read_bytes() for file in (lab.folder / "encoder").iterdir()}
    with mock_hub(tmp_path / "cache", monkeypatch) as hub:
        old, new = (hub.add("lab/model", files | {"README.md": own.encode()}, own) for own in ("old", "main"))
        with pytest.raises(InputError, match="40 hex digits"):
            resolve("lab/model@main")
        overrides = [f"models=[lab/model, lab/model@{old}]", "seeds=[0]", "train.max_epochs=1"]
        run_here(load_spec(lab.folder / "ordering.yaml", [*overrides, "limit={train: 6, dev: 6, test: 6}"]), lab.folder)
        status, _, err = sentlab_here("bundle", "tiny", tmp_path / "supplement")

    assert status == 0, err
    manifest = json.loads((tmp_path / "supplement" / "bundle.json").read_text())
    assert (manifest["models"], manifest["inputs"]["the encoder"]) == ({"lab/model": new}, sorted([old, new]))
