"""A user's features and estimators, from the spec to the saved model. Nothing here starts Ray."""

import json
import pickle
import re
import sys
from dataclasses import replace

import pyarrow.parquet as pq
import pytest

import paraphrase
from corpora import InputError
from corpora.errors import Unreadable
from corpora.user_code import PREFIX
from jobs.tasks.paraphrase.task import TASK
from paraphrase.classifiers import stack_width
from paraphrase.saved import read_model
from tests.jobs.lab import write_lines
from tests.tiny_paraphrase import make_pairs

IDEAS = """\
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

def marked(pairs):
    assert not hasattr(pairs[0], "label")
    return [pair.text2.endswith("!") for pair in pairs]

def lengths(pairs):
    return [[len(first), len(second)] for first, second in pairs]

class Mine(LogisticRegression):
    pass

def like_the_stack():
    return make_pipeline(StandardScaler(), Mine(solver="newton-cholesky", tol=1e-10))
"""
BOTH = ("ideas", "settings")


@pytest.fixture(autouse=True)
def ideas(lab):
    (lab.folder / "ideas.py").write_text(IDEAS)
    return lab.folder / "ideas.py"


def forget_user_modules(monkeypatch):
    """As in a new process, where only the model's own folder can supply the classes that its pickle names."""
    for name in [name for name in sys.modules if name.startswith(PREFIX)]:
        monkeypatch.delitem(sys.modules, name)
    others = [finder for finder in sys.meta_path if type(finder).__module__ != "corpora.user_code"]
    monkeypatch.setattr(sys, "meta_path", others)


def probabilities(done, split):
    return pq.read_table(done.model.parent / f"predictions-{split}.parquet")["probability"].to_pylist()


def test_a_feature_that_gives_the_label_away_reaches_every_kind_of_system(run_here, lab, computed):
    # To the encoders, "!" and "?" are the same unknown token.
    pairs = [replace(p, text2=p.text2 + "?!"[row % 2], label=row % 2) for row, p in enumerate(make_pairs(90))]
    write_lines(lab.folder / "pairs.jsonl", pairs)
    variants = "variants={plain: {}, mine: {features: ['ideas:marked']}}"
    for done in run_here("models=[es-cosine, cascade-all, stack, 'sklearn.tree:DecisionTreeClassifier']", variants):
        assert (done.metrics["cv"]["accuracy"] > 0.9) == (done.trial.variant == "mine"), done.trial.label
        has_code = done.trial.variant == "mine" or ":" in done.trial.model
        assert bool(json.loads((done.model / "model.json").read_text())["code"]) == has_code
        if done.trial.row == "es-cosine / mine":
            assert done.metrics["weights"]["marked"] > 1
    assert [asked for asked in computed if "marked" in asked[0]] == [("the feature marked", 90 + 12 + 9)]


def test_the_stacks_regression_as_an_estimator_gives_the_stacks_results(run_here):
    ours, theirs = run_here(
        "models=[stack, 'ideas:like_the_stack']", "evaluate.curve_step=40", "features=ideas:lengths"
    )
    assert theirs.metrics.keys() == ours.metrics.keys() and theirs.metrics["cv"] == ours.metrics["cv"]
    assert theirs.metrics["threshold"] == pytest.approx(ours.metrics["threshold"], abs=1e-3)
    assert probabilities(theirs, "cv") == pytest.approx(probabilities(ours, "cv"), abs=0.02)
    model = read_model(theirs.model, trust_code=True)
    assert model.classifier.first.fitted.n_features_in_ == stack_width(model.extractor) == 25 + 11 + 7 + 2


def test_an_edit_makes_new_trials_and_features_and_a_runner_keeps_the_code_it_was_planned_with(
    planned, ideas, storage, computed
):
    specs = [["features=[ideas:lengths]"], ["models=[ideas:Mine]"], []]
    before = [planned(*spec) for spec in specs]
    ideas.write_text(ideas.read_text().replace("len(first)", "-len(first)"))
    after = [planned(*spec) for spec in specs]
    for old, new, is_same in zip(before, after, (False, False, True), strict=True):
        assert (old.trials[0].id == new.trials[0].id) == (old.trials[0].settings == new.trials[0].settings) == is_same
    ideas.unlink()
    for plan in (after[0], before[0], before[0]):
        (runner,) = plan.runners(storage).values()
    assert [title for title, _ in computed].count("the feature lengths") == 2
    assert pickle.loads(pickle.dumps(runner)).config.extractor.custom[0].code.load()([("ab", "c")]) == [[2, 1]]


def test_an_export_has_the_data_that_a_feature_reads_and_no_module_that_only_a_script_imports(
    run_here, ideas, lab, sentlab_here, monkeypatch
):
    reader = "def listed(pairs):\n    words = Path(__file__).with_name('words.txt').read_text().split()\n"
    reader += "    return [pair.text1.split()[0] in words for pair in pairs]\n"
    ideas.write_text(f"from pathlib import Path\n{IDEAS}{reader}if __name__ == '__main__':\n    import settings\n")
    (lab.folder / "settings.py").write_text("")
    (lab.folder / "words.txt").write_text("el")
    with monkeypatch.context() as patch:  # as earlier releases saved it
        patch.setattr("corpora.user_sources.needed_modules", lambda _, find: {own: find(own) for own in BOTH})
        (done,) = run_here("models=[ideas:Mine]", "features=[ideas:listed]", "code_files={'ideas:listed': words.txt}")
    for name in ("ideas.py", "settings.py", "words.txt"):
        (lab.folder / name).unlink()

    status, _, notes = sentlab_here("export", done.model, "exported")
    assert status == 0 and "needs: code/ideas.py, code/words.txt, estimator.pickle\n" in notes
    assert "does not need: code/settings.py\n" in notes and not (lab.folder / "exported/code/settings.py").exists()
    for folder in (lab.folder / "exported", done.model):
        forget_user_modules(monkeypatch)
        answers = paraphrase.load(folder, trust_code=True).predict(make_pairs(12, seed=1))
        assert [own.probability for own in answers] == pytest.approx(probabilities(done, "dev"), abs=1e-4)


@pytest.mark.parametrize("override", ["features=[ideas:lengths]", "models=[ideas:Mine]", "models=[sklearn.svm:SVC]"])
def test_a_model_with_code_runs_none_of_it_unless_trusted(
    run_here, override, ideas, lab, storage, sentlab_here, monkeypatch
):
    (done,), pairs = run_here(override), make_pairs(12, seed=1)
    ideas.unlink()
    forget_user_modules(monkeypatch)
    with monkeypatch.context() as patch:
        patch.setattr("corpora.user_code.Code.load", lambda code: pytest.fail("its code ran"))
        patch.setattr("paraphrase.estimator.pickle", None)
        TASK.manifest(done.model).check()
        for use in (
            lambda: paraphrase.load(done.model),
            lambda: TASK.serve(done.model, trust_code=False),
            lambda: TASK.scorer().score(done.model, pairs, {}, "cpu", storage, trust_code=False),
        ):
            with pytest.raises(Unreadable, match="--trust-code"):
                use()
        for command, file in (("predict", "dev pairs.jsonl"), ("mine", "list.txt")):
            (lab.folder / "list.txt").write_text("el gato\nla sopa\n")
            status, _, error = sentlab_here(command, done.model, file)
            assert status == 2 and "--trust-code" in error

    expected = pytest.approx(probabilities(done, "dev"), abs=1e-3)
    assert [one.probability for one in paraphrase.load(done.model, trust_code=True).predict(pairs)] == expected
    _, out, _ = sentlab_here("predict", done.model, "dev pairs.jsonl", "--trust-code")
    assert [json.loads(line)["probability"] for line in out.splitlines()] == expected
    assert not sentlab_here("mine", done.model, "list.txt", "--trust-code")[0]


def test_another_version_of_scikit_learn_gets_one_line(run_here, sentlab_here, monkeypatch, recwarn):
    with monkeypatch.context() as patch:
        patch.setattr("sklearn.base.__version__", "1.0.2")
        (done,) = run_here("models=[ideas:like_the_stack]")
    status, _, notes = sentlab_here("predict", done.model, "dev pairs.jsonl", "--trust-code")
    assert not status and notes.count("was saved with scikit-learn 1.0.2, and this is") == 1
    assert not any("unpickle" in str(own.message) for own in recwarn)


def test_checksums_cover_the_code_and_the_pickle(run_here):
    (done,) = run_here("models=[ideas:Mine]")
    for name in ("estimator.pickle", "code/ideas.py"):
        with (done.model / name).open("ab") as file:
            file.write(b"\n")
        with pytest.raises(InputError, match=f"damaged: {name.partition('/')[0]}"):
            TASK.manifest(done.model).check()


@pytest.mark.parametrize(
    ("source", "line", "message"),
    [
        ("def bad(pairs):\n    return [1.0]", 2, "gave 1 for 3"),
        ("def bad(pairs):\n    return [float('nan') for _ in pairs]", 2, "gave nan for the pair"),
        ("def bad(pairs):\n    return [1e300 for _ in pairs]", 2, "gave inf for the pair"),
        ("def bad(pairs):\n    return ['1' for _ in pairs]", 2, "a number or a row of numbers"),
        ("def bad(pairs):\n    pass", 2, "gave None"),
        ("def bad(pairs):\n    return [[1] * len(pair.text1) for pair in pairs]", 2, "equally many"),
        ("def bad(pairs):\n    return [[1] * len(pairs) for _ in pairs]", 2, "3 for some and 1 for others"),
        ("def bad(pairs):\n    return [pair.label for pair in pairs]", 3, "AttributeError"),
        ("def bad(first, second):\n    pass", 2, "TypeError"),
        ("bad = 3", 2, "must be a function"),
    ],
)
def test_a_faulty_feature_is_refused_by_its_line_in_the_plan(planned, ideas, source, line, message):
    ideas.write_text(f"\n{source}\n")
    with pytest.raises(InputError, match=rf"\A{re.escape(str(ideas))}, line {line}\b.*{message}.*\Z"):
        planned("features=[ideas:bad]")


@pytest.mark.parametrize(
    ("source", "line", "message"),
    [
        ("bad = 3", 2, "must be a scikit-learn estimator"),
        ("bad = LinearRegression()", 2, "predict_proba or decision_function"),
        ("bad = LogisticRegression(C=-1)", 2, "failed in fit"),
        ("def bad():\n    return 1 / 0", 3, "ZeroDivisionError"),
        ("def bad():\n    class Local(Perceptron): pass\n    return Local()", 2, "can't be pickled"),
        ("class bad(Perceptron):\n    def decision_function(self, x): return x[:, 0] * float('nan')", 2, "finite"),
        ("class bad(Perceptron):\n    def decision_function(self, x): return [0]", 2, "the shape"),
    ],
)
def test_a_faulty_estimator_is_refused_by_its_line_in_the_plan(planned, ideas, source, line, message):
    ideas.write_text(f"from sklearn.linear_model import *\n{source}\n")
    with pytest.raises(InputError, match=rf"\A{re.escape(str(ideas))}, line {line}\b.*{message}.*\Z"):
        planned("models=[ideas:bad]")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["features=[ideas:marked]", "models=[stack, fine-tuned]"], "can't take features"),
        (["features=[ideas:marked, others:marked]"], "two that are called marked"),
        (["features=[ideas:source_cosine]"], "built in"),
    ],
)
def test_features_that_would_be_lost_are_refused(planned, overrides, message):
    with pytest.raises(InputError, match=message):
        planned(*overrides)


def test_an_export_carries_the_features_and_the_estimator(run_here, lab, ideas, command_line, monkeypatch):
    (done,) = run_here("models=['ideas:like_the_stack']", "features=['ideas:lengths']")
    ideas.unlink()
    forget_user_modules(monkeypatch)
    assert command_line("export", done.model, lab.folder / "exported")[0] == 0
    assert not any(name.startswith(PREFIX) for name in sys.modules)
    (lab.folder / "models").rename(lab.folder / "gone")
    arguments = ("predict", lab.folder / "exported", lab.folder / "test pairs.jsonl")
    assert "loading a pickle can run any code" in command_line(*arguments)[2]
    lines = command_line(*arguments, "--trust-code")[1].splitlines()
    assert [json.loads(line)["probability"] for line in lines] == pytest.approx(probabilities(done, "test"), abs=1e-4)
