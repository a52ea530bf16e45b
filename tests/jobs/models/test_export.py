"""`export`, and exported models by their ids on the hub."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from huggingface_hub import ModelCard, constants
from markdown_it import MarkdownIt

import sentlab
from coherence.saved import read_record, write_record
from corpora import InputError
from corpora.files import file_hash, folder_hash
from corpora.saved_model import ModelFormat, write_plain_manifest
from jobs.results.plans import open_experiment
from jobs.store.experiment import PLAN
from jobs.store.job_files import JobFiles
from jobs.store.location import Location
from paraphrase.saved import read_manifest
from tests.jobs.lab import ROOT
from tests.jobs.made_up import Planned, finish
from tests.jobs.mock_hub import mock_hub


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with mock_hub(tmp_path / "hub cache", monkeypatch) as hub:
        yield hub


@pytest.fixture
def export(command_line, tmp_path):
    def run(model, name="exported"):
        status, out, notes = command_line("export", model, tmp_path / name)
        assert (status, out) == (0, f"{tmp_path / name}\n"), notes
        return tmp_path / name

    return run


def edit(file, **values):
    file.write_text(json.dumps(json.loads(file.read_text()) | values))


def card_of(folder):
    return ModelCard.load(folder / "README.md")


def state_licence(folder, licence):
    (folder / "README.md").write_text(f"---\nlicense: {licence}\n---\nFrom {folder}.")


def stored_answers(trial, column):
    return pq.read_table(Path(trial["outputs"], "predictions-test.parquet"))[column].to_pylist()


def answers(command_line, *arguments, column):
    status, out, notes = command_line(*arguments)
    assert status == 0, notes
    return [json.loads(line)[column] for line in out.splitlines()]


def files_with(folder, text):
    return [file for file in folder.rglob("*") if file.is_file() and str(text).encode() in file.read_bytes()]


@pytest.mark.parametrize(
    ("version", "name", "place", "form"),
    [
        ("format-1", "tiny", 0, 1),
        ("format-3", "tiny", 0, 2),
        ("format-1", "pairs", 0, 8),
        ("format-2", "pairs", 1, 8),
        ("format-2", "pairs", 2, 2),
    ],
)
def test_a_moved_export_gives_its_trials_answers_with_the_lab_gone(
    stored, export, command_line, tmp_path, monkeypatch, version, name, place, form
):
    lab = stored(version)
    trial = lab.results(name)["trials"][place]
    command, data, column, record = (
        ("order", "test.jsonl", "order", "ordering.json")
        if name == "tiny"
        else ("predict", "new-pairs.jsonl", "probability", "model.json")
    )
    expected = answers(command_line, command, trial["model_path"], shutil.copy(data, tmp_path), column=column)
    moved = export(trial["model_path"]).rename(tmp_path / "moved")
    monkeypatch.chdir(tmp_path)
    shutil.rmtree(lab.folder)
    assert answers(command_line, command, "moved", data, column=column) == expected
    assert json.loads((moved / record).read_text())["format"] == form
    assert not files_with(moved, tmp_path) and not files_with(moved, lab.folder.name)


def test_the_card_gives_the_trial_and_keeps_a_users_names_as_text(stored, export):
    lab, name = stored("format-3"), "<b>a</b> | [x](y) *z*: #1 `q`"
    state_licence(lab.folder / "encoder", "apache-2.0")
    experiment = open_experiment(Location(str(lab.storage)), "tiny")
    first = replace(experiment.trials[0], dataset=name, variant=name)
    second = replace(first, id="second", seed=7)
    finish(JobFiles(experiment.storage, "second"), {"dev": {"acc": 80.0, "tau": 0.5, "pmr": 40.0}, "test": None})
    replace(experiment, datasets={name: experiment.datasets["day"]}, trials=[first, second]).write(PLAN)

    card = card_of(export("tiny"))
    assert (card.data.license, card.data.library_name, card.data.base_model) == ("apache-2.0", "sentlab", None)
    assert {(own.dataset_name, own.dataset_type) for own in card.data.eval_results} == {(name, "b-a-b-x-y-z-1-q")}
    taus = [
        (own.dataset_split, own.metric_name, own.metric_value)
        for own in card.data.eval_results
        if own.metric_type == "tau"
    ]
    chosen = "Tau, this model: seed 0, the best of 2 seeds by validation"
    assert taus == [("dev", "Tau, mean of 2 seeds", 0.75), ("dev", chosen, 1), ("test", chosen, 1)]
    for line in (
        "| train | 100 |",
        "| test | 0 (this model) | 100.00 | 1.000 | 100.00 |",
        "| dev | 0, 7 | 90.00 ± 14.14 | 0.750 ± 0.354 | 70.00 ± 42.43 |",
        "train.learning_rate = 0.003",
        f"| encoder | encoder | {first.pretrained['encoder'].revision} |",
        "sentlab order MODEL FILE\n",
    ):
        assert line in card.text
    page = MarkdownIt().enable("table").render(card.text)
    assert page.count("&lt;b&gt;a&lt;/b&gt; | [x](y) *z*: #1 `q`") == 2
    assert json.loads(Path("train.jsonl").read_text().splitlines()[0])["sentences"][0] not in card.text


def test_the_card_calls_a_seed_the_best_only_if_it_is(stored, export):
    lab = stored("format-5")
    records = Planned(lab.folder / "ordering.yaml").experiment.records()
    (ensemble,) = [record for record in records if record.trial.members]
    worse = next(record for record in records if record.trial.id == ensemble.trial.members[1].id)
    edit(lab.storage / "trials" / worse.trial.id / "result.json", dev=worse.metrics_on("dev") | {"acc": 1.0})
    for record, said in ((worse, f"seed {worse.trial.seed}, one of 2 seeds"), (ensemble, "an ensemble of 2 seeds")):
        card = card_of(export(record.model_path, record.trial.id))
        assert said in card.data.eval_results[-1].metric_name and f"This model is {said}." in card.text


@pytest.mark.parametrize(
    ("name", "stated", "lines"),
    [
        ("Reseñas 2024", "Apache 2.0", ["type: resenas-2024", "name: Reseñas 2024", "license: apache-2.0"]),
        ("摘要", "Uso interno", ["type: unnamed", "license: other", "license_name: uso-interno"]),
        (
            "1e3",
            "other\nlicense_name: Our Terms\nlicense_link: https://example.org/our terms",
            ["type: '1e3'", "name: '1e3'", "license_name: our-terms", "license_link: https://example.org/our%20terms"],
        ),
    ],
)
def test_the_front_matter_has_plain_ids_where_the_hub_needs_them(stored, export, name, stated, lines):
    lab = stored("format-3")
    state_licence(lab.folder / "encoder", stated)
    experiment = open_experiment(Location(str(lab.storage)), "tiny")
    trials = [replace(experiment.trials[0], dataset=name)]
    replace(experiment, datasets={name: experiment.datasets["day"]}, trials=trials).write(PLAN)
    front_matter = (export("tiny") / "README.md").read_text().split("---\n")[1]
    assert set(lines) <= {line.strip() for line in front_matter.splitlines()}


@pytest.mark.parametrize(("last", "licence"), [("mit", "mit"), ("cc-by-4.0", "unknown"), ("[broken", "unknown")])
def test_a_licence_is_given_only_if_every_base_model_states_it(stored, export, last, licence):
    lab = stored("format-2")
    for folder in ("source", "marian", "english", "cross"):
        state_licence(lab.folder / "models" / folder, last if folder == "cross" else "mit")
    (lab.folder / "models" / "marian" / "LICENSE").write_text("Terms.")
    folder = export(lab.results("pairs")["trials"][1]["model_path"])
    card = card_of(folder)
    assert card.data.license == licence and card.text.count("| copied into this folder | mit |") >= 3
    assert (folder / "pretrained" / "translator" / "LICENSE").exists() and not files_with(folder, lab.folder)


def test_the_card_of_a_folder_that_now_holds_another_model_gives_no_licence(stored, export):
    lab = stored("format-3")
    state_licence(lab.folder / "encoder", "mit")
    edit(lab.folder / "encoder" / "config.json", vocab_size=1)
    assert card_of(export("tiny")).data.license == "unknown"


def test_a_pretrained_model_from_the_hub_stays_pinned_and_gives_its_licence(stored, hub, export):
    lab = stored("format-2")
    commit = hub.add("them/encoder", {"README.md": b"---\nlicense: apache-2.0\n---\n"}, "earlier")
    hub.add("them/encoder", {"README.md": b"---\nlicense: mit\n---\n"})
    model = Path(lab.results("pairs")["trials"][0]["model_path"])
    record = json.loads((model / "model.json").read_text())
    record["extractor"]["steps"][0]["pretrained"] = {"name": "them/encoder", "revision": commit, "folder": False}
    edit(model / "model.json", **record)
    folder = export(model)
    assert json.loads((folder / "model.json").read_text()) == record and not (folder / "pretrained").exists()
    card = card_of(folder)
    assert (card.data.base_model, card.data.license) == (["them/encoder"], "apache-2.0")
    assert f"| {commit} | on the hub, pinned to this revision |" in card.text


def test_a_model_without_its_trial_exports_with_what_is_known_and_an_export_keeps_its_card(stored, export):
    stored("format-1")
    bare = export(ROOT / "tests" / "stored" / "mlflow-1" / "tiny", "bare")
    card = card_of(bare)
    assert card.data.license == "unknown" and not card.data.eval_results and not (bare / "MLmodel").exists()
    assert 'network.head = "' in card.text and card.text.count("without the record of its trial") == 3
    first = export("pairs")
    assert folder_hash(export(first, "again")) == folder_hash(first)


def test_a_trial_from_the_export_is_the_trial_from_the_stored_model(stored, export):
    lab = stored("format-3")
    models = (lab.results()["best_model"], export("tiny"))
    (first,), (second,) = (Planned(lab.folder / "ordering.yaml", f"models=['{own}']").trials for own in models)
    assert first.id == second.id and first.settings["start"] == "trained model"


def test_paths_that_transformers_noted_are_left_out(stored, export, command_line):
    lab = stored("format-3")
    (trial,) = lab.results()["trials"]
    model = Path(trial["model_path"])
    edit(model / "config.json", _name_or_path=str(lab.folder))
    edit(model / "tokenizer_config.json", special_tokens_map_file=str(lab.folder / "map.json"))
    write_record(model, read_record(model))
    (model / "training_args.bin").write_text(str(lab.folder))
    folder = export("tiny")
    assert not files_with(folder, lab.folder)
    assert answers(command_line, "order", folder, "test.jsonl", column="order") == stored_answers(trial, "order")


def test_a_refused_or_failed_export_leaves_nothing(stored, command_line, monkeypatch):
    lab = stored("format-2")
    model = lab.results("pairs")["trials"][1]["model_path"]
    Path("empty").mkdir()
    before = sorted(lab.folder.rglob("*"))

    def refusal(*arguments):
        status, out, notes = command_line("export", *arguments)
        assert (status, out) == (2, "") and sorted(lab.folder.rglob("*")) == before
        return notes

    assert "not an empty folder" in refusal(model, "models") and "not an empty folder" in refusal(model, "pairs.jsonl")
    assert "in a bucket" in refusal(model, "s3://bucket/model")
    assert "lies within" in refusal(model, f"{model}/new") and "lies within" in refusal(model, "models/cross/new")
    assert "holds no model" in refusal("models", "new")
    edit(lab.folder / "models" / "cross" / "config.json", vocab_size=1)  # the last to be copied
    assert "have changed since training" in refusal(model, "empty")
    Path(model, "classifier.safetensors").write_bytes(b"cut")
    assert "classifier.safetensors is not the file" in refusal(model, "new")
    monkeypatch.chdir("empty")
    assert "current folder" in refusal(model, ".")


def test_a_manifest_that_names_a_file_outside_its_folder_exports_nothing(stored, command_line):
    lab = stored("format-3")
    model, outside = Path(lab.results()["best_model"]), lab.folder / "train.jsonl"
    checksums = json.loads((model / "ordering.json").read_text())["sha256"]
    edit(model / "ordering.json", sha256=checksums | {str(outside): file_hash(outside).hex()})
    status, _, notes = command_line("export", model, "exported")
    assert status == 2 and "no part of it" in notes and not Path("exported").exists()


def test_a_carried_pretrained_folder_is_checked_and_must_lie_within_the_model(stored, export, tmp_path):
    lab = stored("format-2")
    (tmp_path / "exported").mkdir()
    folder = export(lab.results("pairs")["trials"][0]["model_path"])
    shutil.rmtree(folder / "pretrained")
    with pytest.raises(InputError, match="damaged: pretrained/source_encoder/ does not hold"):
        sentlab.load(folder)
    record = folder / "model.json"
    record.write_text(record.read_text().replace("pretrained/source_encoder", f"../{lab.folder.name}/models/source"))
    with pytest.raises(InputError, match="no part of it"):
        sentlab.load(folder)


@pytest.mark.parametrize(
    ("version", "name", "command", "data", "column"),
    [
        ("format-3", "tiny", "order", "test.jsonl", "order"),
        ("format-2", "pairs", "predict", "new-pairs.jsonl", "label"),
    ],
)
def test_a_model_on_the_hub_serves_and_then_offline_from_the_cache(
    stored, hub, export, command_line, monkeypatch, version, name, command, data, column
):
    trial = stored(version).results(name)["trials"][0]
    folder = export(trial["model_path"])
    hub.add("me/mine", folder)
    commit = hub.add("me/mine", folder, "v1")
    assert answers(command_line, command, "me/mine", data, column=column) == stored_answers(trial, column)
    figures = json.loads(command_line("evaluate", "me/mine@v1", data)[1])
    assert {key: figures[key] for key in trial["test"]} == pytest.approx(trial["test"])

    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    hub.asked.clear()
    assert all(sentlab.load(f"me/mine{revision}") for revision in ("", "@v1", f"@{commit}"))
    again = export("me/mine", "again")
    assert folder_hash(again) == folder_hash(folder) and not any(own.is_symlink() for own in again.rglob("*"))
    with pytest.raises(InputError, match="The hub can't be asked"):
        sentlab.load("me/other")
    assert not hub.asked


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"config.json": b"{}"}, "not a model of sentlab's: it has no sentlab.json or ordering.json or model.json"),
        ({"model.json": b'{"format": "layers-model"}'}, "not a model of sentlab's"),
        ({"ordering.json": b"[1]"}, "not a model of sentlab's"),
        ({"ordering.json": b'{"format": 99}'}, "Upgrade sentlab"),
    ],
)
def test_another_kind_of_model_is_refused_before_its_weights_are_fetched(hub, command_line, tmp_path, files, message):
    hub.add("them/theirs", {**files, "model.safetensors": b"weights"})
    status, _, notes = command_line("export", "them/theirs", tmp_path / "new")
    assert status == 2 and message in notes
    assert hub.asked and all(path.endswith(("/ordering.json", "/model.json", "/sentlab.json")) for path in hub.asked)


def test_local_names_and_slips_in_them_never_go_to_the_hub(stored, hub, command_line):
    stored("format-3")
    for name, message in {
        "tiny/night": "Choose from tiny/day",
        "tiny/day@main": "Choose from tiny/day",
        "tinny/day": "Did you mean tiny?",
        "runs/tiny": "write runs/tiny@main",
        "./me/mine": "no model at",
    }.items():
        with pytest.raises(InputError, match=message):
            sentlab.load(name)
        assert message in command_line("order", name)[2]
    with pytest.raises(InputError, match="no model at"):
        sentlab.load(Path("me/mine"))
    assert not hub.asked
    status, _, notes = command_line("order", "runs/tiny@main")
    assert status == 2 and "no model at" in notes and "The hub does not give it" in notes


def test_a_models_code_is_exported_unrun_and_runs_from_the_hub_only_if_trusted(stored, hub, export, tmp_path):
    from coherence.loading import build
    from coherence.settings import NetworkSettings
    from corpora.user_code import find_code

    stored("format-3")
    ran, texts = tmp_path / "ran", ["She left.", "Ana went in.", "It rained."]
    source = (ROOT / "tests" / "coherence" / "ideas.py").read_text()
    Path("ideas.py").write_text(f"{source}\nopen({str(ran)!r}, 'w').close()\n")
    head = find_code("ideas:Centred", [Path.cwd()])
    model = build("encoder", NetworkSettings(head=head.name), seed=0, head=head)
    model.save("own")
    with Path("own/code/ideas.py").open("a") as file:
        file.write("# another source, which this process has not imported\n")
    write_record(Path("own"), read_record(Path("own")))
    Path("ideas.py").unlink()
    ran.unlink()

    hub.add("me/mine", folder := export("own"))
    with pytest.raises(InputError, match="--trust-code"):
        sentlab.load("me/mine")
    assert not ran.exists() and "sentlab order MODEL FILE --trust-code" in card_of(folder).text
    with pytest.raises(InputError, match="write me/mine@main"):  # it could be a slip for an experiment's data set
        sentlab.load("me/mine", trust_code=True)
    assert sentlab.load("me/mine@main", trust_code=True).best_orders(texts) == model.best_orders(texts) and ran.exists()


def test_a_fine_tuned_model_never_offers_to_run_code_that_its_config_names(stored, export, monkeypatch):
    folder = export(stored("format-2").results("pairs")["trials"][2]["model_path"])
    edit(folder / "network" / "config.json", model_type="theirs", auto_map={"AutoConfig": "theirs.Config"})
    manifest = read_manifest(folder)
    manifest.write(manifest.checksums)
    offers = []
    monkeypatch.setattr("builtins.input", lambda question: offers.append(question) or "n")
    with pytest.raises(InputError, match="Cannot load"):
        sentlab.load(folder)
    assert not offers


def test_a_plugins_model_keeps_its_checkpoint_folder_and_relative_paths_but_no_absolute_one(tmp_path):
    (model := tmp_path / "model" / "checkpoint-9").mkdir(parents=True)
    (model / "config.json").write_text(json.dumps({"words_file": "a/b", "cache_dir": "/home/me", "_name_or_path": "x"}))
    write_plain_manifest(model.parent, "mine:TASK", {}, ())
    ModelFormat("mine:TASK").read(model.parent).export(tmp_path / "out")
    ModelFormat("mine:TASK").read(tmp_path / "out").check()
    assert json.loads((tmp_path / "out" / "checkpoint-9" / "config.json").read_text()) == {"words_file": "a/b"}
