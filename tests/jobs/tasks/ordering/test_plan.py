"""What a trial's id depends on, and the data that it gets."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from coherence.loading import build
from coherence.settings import NetworkSettings
from corpora import Document, InputError
from jobs.report.remarks import remarks
from jobs.results.plans import open_experiment, save_plan
from jobs.store.job_files import JobFiles
from jobs.store.location import Location
from tests.jobs.lab import write_lines
from tests.jobs.made_up import Planned, finish
from tests.tiny_encoders import learnable_documents, tiny_encoder


@pytest.fixture
def plan(lab):
    def plan(*overrides, gpus=0):
        return Planned(lab.folder / "ordering.yaml", f"storage={lab.storage}", *overrides, gpus=gpus)

    return plan


def ids(plan):
    return {trial.id for trial in plan.trials}


def test_only_a_gpu_trial_that_records_the_users_code_leaves_the_id_that_it_shared_with_an_eager_one(plan, lab):
    (lab.folder / "mine.py").write_text("def loss(scores, mask):\n    return (scores * mask).sum(1)\n")
    for loss, gpus, is_same in (("mine:loss", 1, False), ("mine:loss", 0, True), ("listmle", 1, True)):
        graphs, eager = (plan(f"train.loss={loss}", f"resources.cuda_graphs={on}", gpus=gpus) for on in (True, False))
        assert (ids(graphs) == ids(eager)) == is_same


@pytest.mark.parametrize(
    "override",
    ["train.learning_rate=1e-3", "augment.remove=1", "network.readout=marker", "limit.test=10", "seeds=[2, 3]"],
)
def test_whatever_decides_a_result_changes_the_id(plan, override):
    assert not ids(plan(override)) & ids(plan())


def test_precision_and_the_models_files_change_the_id(plan, lab):
    before = ids(plan())
    assert not ids(plan(gpus=1)) & before
    assert ids(plan("train.precision=fp32", gpus=1)) == ids(plan("train.precision=fp32")) != before
    tiny_encoder(lab.folder / "encoder", dropout=0.2)
    assert not ids(plan()) & before


def precisions(plan):
    return [trial.settings["train"]["precision"] for trial in plan.trials]


def store(lab, trial, name):
    (JobFiles(Location(str(lab.storage)), trial.id).folder / name).write_bytes(b"")


def test_on_a_gpu_the_card_chooses_the_precision_except_under_recipe_paper(plan):
    assert precisions(plan(gpus=1)) == ["auto", "auto"]
    assert precisions(plan("recipe=paper", gpus=1)) == ["fp16", "fp16"]
    assert not ids(plan(gpus=1)) & ids(plan("train.precision=fp16", gpus=1))
    assert ids(plan("resources.cuda_graphs=false", gpus=1)) == ids(plan(gpus=1))


@pytest.mark.parametrize(("gpus", "precision"), [(1, "fp16"), (0, "fp32")])
def test_a_trial_stored_in_a_fixed_precision_changes_no_id_and_a_search_keeps_its_problem(plan, lab, gpus, precision):
    fixed, fresh = plan(f"train.precision={precision}", gpus=gpus), plan(gpus=gpus)
    store(lab, fixed.trials[0], "result.json")
    assert ids(plan(gpus=gpus)) == ids(fresh) and precisions(fresh) == ["auto", "auto"]
    assert fresh.trials[0].problem == fixed.trials[0].problem
    assert precisions(plan("recipe=paper", gpus=gpus)) == [precision] * 2


def test_bf16_is_refused_at_once_on_a_cpu_that_would_emulate_it(plan, monkeypatch):
    monkeypatch.setattr("encoder_kit.devices.has_bf16", lambda device: False)
    with pytest.raises(InputError, match="this CPU doesn't"):
        plan("train.precision=bf16")


@pytest.mark.parametrize(
    ("override", "exact"), [("recipe=best", False), ("recipe=paper", True), ("train.precision=fp32", True)]
)
def test_recipe_paper_and_fp32_keep_inference_in_fp32(plan, lab, override, exact):
    planned = plan(override, gpus=1)
    runners = planned.runners(Location(str(lab.storage))).values()
    assert [runner.config.exact for runner in runners] == [exact, exact]


def test_names_paths_and_resources_do_not(plan, lab):
    shutil.copytree(lab.folder / "encoder", lab.folder / "moved")
    shutil.copy(lab.folder / "train.jsonl", lab.folder / "other name.txt")
    same = ("name=x", "models=moved", "datasets.day.train=other name.txt", "resources.cpu=2", "augment.reshuffle=100")
    assert ids(plan(*same, "checkpoint_seconds=5", "keep_models=best", "limit.train=1000")) == ids(plan())


def test_files_that_are_no_part_of_a_model_do_not(plan, lab):
    before = ids(plan())
    for name in ("README.md", "LICENSE", "notes.txt", "predictions.json", "curve.png"):
        (lab.folder / "encoder" / name).write_text("Mine.")
    assert ids(plan()) == before
    (lab.folder / "encoder" / "vocab.txt").write_text("word")
    assert not ids(plan()) & before


def test_a_trained_model_that_gets_a_shorter_context_is_noted(plan, lab):
    build(str(lab.folder / "encoder"), NetworkSettings(max_tokens=8192), seed=0).save(lab.folder / "long")
    (note,) = plan("models=long", "network={head: scalar}").notes
    assert "saved with network.max_tokens=8192, and this run has 512" in note
    assert not plan("models=long", "network={head: scalar, max_tokens: 8192}").notes


def test_a_row_says_that_it_starts_from_a_trained_model_and_that_this_had_extra_data(plan, lab):
    write_lines(lab.folder / "more.jsonl", learnable_documents(20, 7))
    earlier = plan("datasets.day.pretrain=more.jsonl", "name=earlier").experiment
    save_plan(earlier)
    files = JobFiles(earlier.storage, earlier.trials[0].id)
    model = build(str(lab.folder / "encoder"), NetworkSettings(), seed=0)
    model.save(lab.folder / "trained")
    model.save(Path(files.folder.path, "outputs", "model"))
    finish(files, {"dev": {"acc": 50.0}})
    model.had_extra_data = True
    model.save(lab.folder / "pretrained")
    build(str(lab.folder / "pretrained"), NetworkSettings(), seed=0).save(lab.folder / "heir")
    trials = plan(
        f"models=[encoder, trained, heir, {files.folder}/outputs/model]", "network={head: scalar}", "seeds=[0]"
    ).trials
    assert [trial.label.partition(" / ")[0] for trial in (earlier.trials[0], *trials)] == [
        "encoder (extra data)",
        "encoder",
        "trained (from a trained model)",
        "heir (from a trained model with extra data)",
        "model (from a trained model with extra data)",
    ]


def test_a_trained_model_needs_its_own_network_settings_and_whole_files(plan, lab):
    build(str(lab.folder / "encoder"), NetworkSettings(hidden_size=8), seed=0).save(lab.folder / "trained")
    fitting = ("models=trained", "network={head: scalar, hidden_size: 8, max_tokens: 64}")
    assert [trial.settings["start"] for trial in plan(*fitting).trials] == ["trained model"] * 2
    for other in ("network.head=pairs", "search={head: [scalar, pairs]}", "per_model={trained: {head: pairs}}"):
        with pytest.raises(InputError, match=r"contradict network\.head=pairs\. Set network\.head=scalar"):
            plan(*fitting, other)
    (lab.folder / "trained" / "head.safetensors").write_bytes(b"")
    with pytest.raises(InputError, match=r"head\.safetensors is empty"):
        plan(*fitting)


def test_a_trained_model_keeps_its_positions_and_intruder_head_unless_the_spec_gives_others(plan, lab):
    network = NetworkSettings(hidden_size=32, positions="sentence")
    build(str(lab.folder / "encoder"), network, seed=0).save(lab.folder / "trained")
    fitting = ("models=trained", "network={head: scalar, hidden_size: 32}")
    taken = plan(*fitting).trials[0].settings["network"]
    assert taken["positions"] == "sentence" and "intruder_head" not in taken
    with pytest.raises(InputError, match=r"Set network\.intruder_head=false"):
        plan(*fitting, "network.intruder_head=true")


@pytest.mark.parametrize("setting", ["train.batch_size=1", "train.max_epochs=0"])
def test_an_intruder_head_that_would_learn_nothing_is_left_out_and_a_note_says_so(plan, setting):
    asked, without = (plan(f"network.intruder_head={on}", setting) for on in ("true", "false"))
    assert ids(asked) == ids(without) and not without.notes
    assert f"With {setting}, an intruder head would learn nothing" in asked.notes[0]


def test_a_search_over_batch_sizes_keeps_the_intruder_head_where_it_learns(plan):
    trials = plan("network.intruder_head=true", "search={batch_size: [1, 4]}").trials
    has_head = {(trial.point["batch_size"], "intruder_head" in trial.settings["network"]) for trial in trials}
    assert has_head == {(1, False), (4, True)}


def test_a_trial_that_a_release_began_without_the_trained_heads_is_flagged_and_runs_again(stored):
    lab = stored("format-1")
    shutil.copytree(lab.results()["trials"][0]["model_path"], lab.folder / "trained")
    (trial,) = Planned(lab.folder / "ordering.yaml", "models=trained").trials
    assert trial.id != "bf3ed444dc4f904b"  # which release 5556db0 gives this spec

    experiment = open_experiment(Location(str(lab.storage)), "tiny")

    def is_flagged(settings):
        record = replace(experiment.records()[0], trial=replace(trial, settings=settings))
        return any("encoder alone" in text for text in remarks(experiment, [record]))

    assert is_flagged({"pretrained": trial.settings["pretrained"]}) and not is_flagged(trial.settings)


def test_published_rows_are_no_part_of_the_id(plan):
    assert ids(plan("published=false")) == ids(plan("published={day: nips, aan: aan}")) == ids(plan())


@pytest.mark.parametrize(
    ("overrides", "named"),
    [
        (
            ["train={warmup: 5, batch_size: x, max_epochs: 1000000, rate: 1}"],
            ["warmup", "batch_size", "100000", "rate"],
        ),
        (["augment.remove=1e9", "network.hidden_size=1000000000"], ["or equal to 10000", "or equal to 16384"]),
        (["search={remove: [0, 1e9], hidden_size: {low: 1, high: 99999}, points: 0}"], ["10000", "16384", "points"]),
        (["per_model={encoder: {remove: 1e9, hidden_size: 99999}}"], ["10000", "16384"]),
        (["published={day: acl, night: 1}"], ["day must be", "night must be"]),
        (["published={dya: nips}", "per_model={other: {}}"], ["Did you mean day?", "per_model names other"]),
    ],
)
def test_bad_settings_are_named_together(plan, overrides, named):
    with pytest.raises(InputError, match=f"{len(named)} problems") as refusal:
        plan(*overrides)
    assert all(text in str(refusal.value) for text in named)


def test_one_file_is_split_and_a_missing_dev_comes_from_train(plan, lab):
    write_lines(lab.folder / "all.jsonl", [Document("", (f"Start {n}.", f"End {n}.")) for n in range(2000)])
    sizes = plan("datasets={all: {file: all.jsonl}}").datasets["all"].sizes
    assert sum(sizes.values()) == 2000 and sizes == pytest.approx({"train": 1600, "dev": 200, "test": 200}, abs=55)
    sizes = plan("datasets.day={train: all.jsonl, test: test.jsonl}").datasets["day"].sizes
    assert sizes["train"] + sizes["dev"] == 2000 and sizes["dev"] == pytest.approx(200, abs=45)


def test_test_documents_in_train_and_those_of_one_sentence_are_left_out(plan, lab):
    write_lines(lab.folder / "test.jsonl", [*learnable_documents(100, 0)[:3], Document("x", ("Alone.",))])
    assert plan().datasets["day"].notes == [
        "test.jsonl: left out 1 (only one sentence)",
        "left out 3 of 100 in train, as they also stand in test",
    ]


def test_validation_gives_up_the_documents_of_test(plan):
    data = plan("datasets.day.dev=[dev.jsonl, test.jsonl]").datasets["day"]
    assert data.sizes["dev"] == 30 and data.notes == ["left out 40 of 70 in dev, as they also stand in test"]


@pytest.mark.parametrize(("part", "file"), [("train", "dev"), ("train", "test"), ("dev", "test")])
def test_one_file_for_two_splits_is_refused(plan, part, file):
    with pytest.raises(InputError, match=f"nothing is left of {part} without the items that also stand in {file}"):
        plan(f"datasets.day.{part}={file}.jsonl")


def test_data_is_found_by_glob_beside_the_spec_before_the_data_folder(plan, lab, tmp_path, monkeypatch):
    monkeypatch.setenv("SENTLAB_DATA", str(tmp_path))
    for name, count in (("part [1].jsonl", 5), ("part [2].jsonl", 6), ("dev [2].jsonl", 4), ("test.jsonl", 7)):
        write_lines(tmp_path / name, learnable_documents(count, count))
    found = plan("datasets.day.train=part*.jsonl", "datasets.day.dev=dev [2].jsonl")
    assert found.datasets["day"].sizes == {"train": 11, "dev": 4, "test": 40}


def test_the_longest_trials_are_first_in_line(plan, lab):
    overrides = ["datasets={small: {train: test.jsonl, dev: dev.jsonl}, large: {train: train.jsonl, dev: dev.jsonl}}"]
    experiment = plan(*overrides).experiment
    assert [trial.dataset for trial in experiment.pending()] == ["large", "large", "small", "small"]
