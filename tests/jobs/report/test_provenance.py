"""Published data is recognised by its content, and times say which rows had CUDA graphs, and in what precision."""

import os
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pytest

from corpora import Document, read_documents, read_pairs
from corpora.splits import sample
from jobs.report import provenance
from jobs.report.plots import cost_plots, styled
from jobs.report.provenance import marks_of, recognise
from jobs.report.table import table_files
from jobs.results.results import Results
from jobs.store.job_files import Environment, JobFiles, Result
from jobs.store.location import Location
from jobs.store.tables import DataRecord
from jobs.store.trials import Trial
from jobs.tasks.ordering.paper_tables import KNOWN_DATA as KNOWN_DOCUMENTS
from jobs.tasks.ordering.report import method_tables
from jobs.tasks.paraphrase.paper_tables import KNOWN_DATA as KNOWN_PAIRS
from tests.jobs.made_up import made_up_experiment
from tests.tiny_encoders import learnable_documents


def table(documents):
    return pa.table({"sentences": [document.sentences for document in documents]})


def test_a_sample_or_another_spelling_is_recognised_and_a_mixture_is_not(monkeypatch):
    documents = learnable_documents(1000, 0)
    known, others = documents[:200], documents[200:]
    monkeypatch.setattr(provenance, "_known_marks", lambda _: {"day": set(marks_of(table(known)))})
    respelled = [Document("", (" ".join(one.sentences).upper().replace(" ", " , "),)) for one in known]
    assert [recognise(table(own), None) for own in (known[::-1], sample(known, 5), respelled)] == ["day"] * 3
    assert [recognise(table(own), None) for own in (others, documents)] == [None] * 2


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("nips/test.lower", "nips"),
        ("nips/val.lower", None),
        ("nips-cased/test.txt", "nips"),
        ("sind/test.tsv", "sind"),
        ("parmex/new_parmex_train.csv", "parmex"),
    ],
)
def test_the_public_files_are_recognised(file, name):
    path = Path(os.environ.get("SENTLAB_DATA", ""), file)
    if not path.is_file():
        pytest.skip(f"needs {file} under SENTLAB_DATA")
    if name == "parmex":
        texts = pa.Table.from_pylist([{"text1": pair.text1, "text2": pair.text2} for pair in read_pairs(path).items])
    else:
        texts = table(read_documents(path).items)
    assert recognise(texts, KNOWN_PAIRS if name == "parmex" else KNOWN_DOCUMENTS) == name


ON_A_GPU = {"ours": ["graphed"] * 2, "mixed": ["graphed", "eager: memory ran out"], "rival": ["packed"] * 2}
ON_A_CPU = dict.fromkeys(ON_A_GPU, ("packed",) * 2)


def study_of(folder, device, paths, precision):
    """With an ensemble of the row `ours`. The rival trained in fp32."""
    storage, scores, trials = Location(str(folder)), {"acc": 50.0, "tau": 0.5, "pmr": 10.0}, []

    def add(trial, **figures):
        files = JobFiles(storage, trial.id)
        figures |= {"dev": scores, "test": scores, "train_seconds": 60}
        files.finish(Result(figures, Environment(device=device), files.folder / "outputs"))
        trials.append(trial)

    for row, own in paths.items():
        settings = {"pretrained": {"encoder": {"name": "bert", "revision": "abc"}}, "train": {"precision": "auto"}}
        settings |= {"method": "berson"} if row == "rival" else {}
        for seed, path in enumerate(own):
            trial = Trial(f"{row}{seed}", row, "day", seed, settings, 1, 1)
            add(trial, forward_path=path, precision="fp32" if row == "rival" else precision)
    add(replace(trials[0], id="joined", model="ours ensemble", members=trials[:2]))
    data = DataRecord({"train": 9, "dev": 3, "test": 3}, dict.fromkeys(("train", "dev", "test"), "f" * 64), [])
    experiment = made_up_experiment(storage, "paths", {"task": "ordering", "keep_models": "all"}, {"day": data}, trials)
    return Results([(experiment, experiment.records())])


def plot(results):
    with styled():
        (figure,) = cost_plots(results, results.measures[0], ("Minutes", lambda record: 1.0))
    return figure.svg.decode(), figure.caption


def test_on_a_gpu_each_row_says_whether_it_had_graphs_in_every_format(tmp_path):
    results = study_of(tmp_path, "cuda", ON_A_GPU, "bf16")
    (table,) = method_tables(results)
    assert table.header[-2:] == ("CUDA graphs", "training precision")
    expected = [("yes", "bf16"), ("1 of 2 trials", "bf16"), ("no", "fp32"), ("yes", "bf16")]
    assert [row[-2:] for row in table.rows] == expected
    assert all(b"1 of 2 trials" in content for content in table_files(table).values())
    svg, caption = plot(results)
    labels = "ours (CUDA graphs, bf16)", "mixed (CUDA graphs in 1 of 2 trials, bf16)", "rival (no CUDA graphs, fp32)"
    assert all(label in svg for label in labels) and "CUDA graphs" in caption


@pytest.mark.parametrize(("precision", "last"), [("fp32", "documents a second"), ("bf16", "training precision")])
def test_on_cpus_only_a_precision_other_than_fp32_is_added(tmp_path, precision, last):
    results = study_of(tmp_path, "cpu", ON_A_CPU, precision)
    (table,) = method_tables(results)
    svg, caption = plot(results)
    assert table.header[-1] == last and ("ours (bf16)" in svg) == (precision == "bf16")
    assert "CUDA" not in " ".join([*table.header, *table.notes, svg, caption])
