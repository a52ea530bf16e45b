"""`items` and `answers`. Stored experiments stand in for runs, so nothing here starts Ray."""

import json
from dataclasses import replace
from itertools import permutations

import pytest
from scipy.stats import kendalltau

from corpora.errors import InputError
from jobs.results.best import best_by_dataset
from jobs.results.files import final_spec
from jobs.run.estimate import remaining
from jobs.store.job_files import JobFiles
from jobs.tasks.ordering.answers import _wrong_order
from jobs.tasks.ordering.spec import TUNABLE
from tests.jobs.lab import ROOT, write_lines
from tests.jobs.made_up import Planned, finish
from tests.tiny_encoders import learnable_documents
from tests.tiny_paraphrase import make_pairs

ANSWERS = "answers={llm: {day: answers.jsonl}}"


def lines_of(text):
    return [json.loads(line) for line in text.splitlines()]


def write_answers(path, answers):
    path.write_text("".join(json.dumps(answer) + "\n" for answer in answers))


def right_orders(items, documents):
    gold = {frozenset(own): own for own in documents}
    return [
        {"id": item["id"], "order": [item["sentences"].index(one) for one in gold[frozenset(item["sentences"])]]}
        for item in items
    ]


def test_items_stay_the_same_whatever_the_gold_order_the_ids_and_the_order_of_lines(lab, sentlab_here):
    documents = learnable_documents(40, 2)
    before = sentlab_here("items", "ordering.yaml")
    changed = [replace(own, id=f"x{own.id}", sentences=own.sentences[::-1]) for own in reversed(documents)]
    write_lines(lab.folder / "test.jsonl", changed)

    assert sentlab_here("items", "ordering.yaml") == before
    assert {frozenset(own["sentences"]) for own in lines_of(before[1])} == {frozenset(own.sentences) for own in changed}


def test_pairs_stay_the_same_whatever_their_labels_and_answers_to_them_are_scored(lab, sentlab_here):
    pairs, printed = make_pairs(12, seed=2), []
    for version in ([replace(pair, id=f"x{pair.id}", label=1 - pair.label) for pair in reversed(pairs)], pairs):
        write_lines(lab.folder / "test pairs.jsonl", version)
        printed.append(sentlab_here("items", "paraphrase.yaml")[1])
    assert printed[0] == printed[1]
    gold = {(pair.text1, pair.text2): ("no", "Yes")[pair.label] for pair in pairs}
    rows = [f"{item['id']},{gold[item['text1'], item['text2']]}" for item in lines_of(printed[0])]
    (lab.folder / "answers.csv").write_text("\n".join(["id,label", rows[0] + " maybe", *rows[3:]]))

    plan = Planned(lab.folder / "paraphrase.yaml", "answers={llm: {made-up: answers.csv}}")

    (answered,) = plan.grid.answers
    assert answered.scored.metrics["accuracy"] == 9 / 12
    assert "llm (answers: 2 missing, 1 invalid)" in answered.trial.label


@pytest.mark.parametrize("length", [2, 3, 4, 5])
def test_a_wrong_order_is_the_most_reversed_one_with_no_sentence_in_place(length):
    gold = range(length)
    taus = {own: kendalltau(own, gold).statistic for own in permutations(gold) if all(map(int.__ne__, own, gold))}
    assert taus[_wrong_order(length)] == pytest.approx(min(taus.values()))


def test_answers_are_a_tested_row_beside_a_search_and_never_the_best_model(stored, command_line):
    lab = stored("format-9")
    items = lines_of(command_line("items", "ordering.yaml")[1])
    plan = Planned(lab.folder / "ordering.yaml")
    name, dataset = plan.experiment.name, items[0]["dataset"]
    documents = [own.sentences for own in plan.grid.splits[0].items["test"]]
    answers = right_orders(items, documents)
    answers[1]["order"] = "I cannot tell."
    write_answers(lab.folder / "answers.jsonl", answers[1:])

    status, out, err = command_line("run", "ordering.yaml", f"answers={{llm: {{{dataset}: answers.jsonl}}}}")

    assert status == 0, err
    results = lab.results(name)
    (row,) = [trial for trial in results["trials"] if trial["model"] == "llm"]
    lost = sum(len(item["sentences"]) for item in items[:2])
    assert row["test"]["acc"] == pytest.approx(100 - 100 * lost / sum(map(len, documents)))
    assert (row["answers"]["missing"], row["answers"]["invalid"], row["model_path"]) == (1, 1, None)
    assert results["best"][dataset]["model"] != "llm"
    label, tables = "llm (answers: 1 missing, 1 invalid)", lab.storage / "experiments" / name / "tables"
    assert label in out
    assert "were removed" not in out
    assert label in (tables / f"{dataset}-comparisons.csv").read_text()
    assert lab.rows(name)[f"{label} / {dataset}"].data.metrics["test_acc"] == row["test"]["acc"]
    assert command_line("status", name, "--json")[0] == 0


def test_answers_alone_give_no_best_model_and_nothing_to_estimate(lab, sentlab_here):
    items = lines_of(sentlab_here("items", "ordering.yaml")[1])
    write_answers(lab.folder / "answers.jsonl", [{"id": items[0]["id"], "order": [0]}])
    plan = Planned(lab.folder / "ordering.yaml", ANSWERS)
    assert "llm" not in str(remaining(plan.grid, plan.experiment))
    plan.grid.answers[0].store(plan.experiment.storage)
    assert best_by_dataset(plan.experiment, plan.experiment.records()) == {}


def test_answers_may_be_the_reference_of_a_sweep_and_of_its_searchs_final_spec(lab, sentlab_here):
    items = lines_of(sentlab_here("items", "ordering.yaml")[1])
    write_answers(lab.folder / "answers.jsonl", [{"id": items[0]["id"], "order": [0]}])
    overrides = [ANSWERS, "reference=llm", "sweep={limit.train: [10, 20]}", "search={remove: [25]}"]
    experiment = Planned(lab.folder / "ordering.yaml", f"storage={lab.storage}", *overrides).experiment
    for trial in experiment.trials:
        finish(JobFiles(experiment.storage, trial.id), {"dev": {"acc": 50}})
    (final := lab.folder / "final.yaml").write_bytes(final_spec(experiment, experiment.records(), TUNABLE))
    again = Planned(final).experiment
    assert again.spec["reference"] == "llm"
    assert [trial.id for trial in again.trials] == [trial.id for trial in experiment.trials]


def test_a_file_that_holds_no_answers_to_these_items_is_refused(lab, sentlab_here):
    key = lines_of(sentlab_here("items", "ordering.yaml")[1])[0]["id"]
    for answers, message in [
        ([{"id": "1", "order": [0, 1]}], "answers no item of the test split of day"),
        ([{"id": key, "answer": [0, 1]}], "need the columns id and order"),
        ([{"id": key, "order": [0, 1]}, {"id": key, "order": [1, 0]}], "line 2: .* second, different answer"),
    ]:
        write_answers(lab.folder / "answers.jsonl", answers)
        with pytest.raises(InputError, match=message):
            Planned(lab.folder / "ordering.yaml", ANSWERS)


def test_indices_may_be_saved_as_floats_or_texts_and_nan_is_a_missing_answer(lab, sentlab_here):
    items = lines_of(sentlab_here("items", "ordering.yaml")[1])
    answers = right_orders(items, [own.sentences for own in learnable_documents(40, 2)])
    answers[0]["order"] = list(map(float, answers[0]["order"]))
    answers[1]["order"] = str(list(map(str, answers[1]["order"])))
    answers[2]["order"] = float("nan")
    write_answers(lab.folder / "answers.jsonl", answers)
    (answered,) = Planned(lab.folder / "ordering.yaml", ANSWERS).grid.answers
    assert "1 missing, 0 invalid" in answered.trial.label
    assert sum(prediction["exact"] for prediction in answered.scored.predictions) == 39


@pytest.mark.parametrize(
    "content", [b"id,order\nia,[0, 1, 2]\nib,[2, 1, 0]", b"i1 first\ni2 second\n", b"id,order\n\xc3\xa9,\x81\xff\n"]
)
def test_an_unreadable_file_gets_no_advice_on_options_that_answers_lack(lab, content):
    (lab.folder / "answers.jsonl").write_bytes(content)
    with pytest.raises(InputError, match=r"answers\.jsonl") as raised:
        Planned(lab.folder / "ordering.yaml", ANSWERS)
    assert " --" not in str(raised.value)


def test_a_plug_in_task_refuses_items(command_line):
    status, _, err = command_line("items", ROOT / "examples" / "own_task" / "topics.yaml")
    assert (status, "takes no answers from elsewhere" in err) == (2, True), err
