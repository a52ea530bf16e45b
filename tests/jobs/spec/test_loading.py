import pytest

from corpora import InputError
from jobs.registry import load_spec
from jobs.spec.loading import BUNDLED, find_spec

MINIMAL = "task: ordering\nmodels: [bert]\ndatasets:\n  mine: {file: mine.txt}\n"


@pytest.fixture
def load(tmp_path):
    def load(*overrides, text=MINIMAL):
        (tmp_path / "study.yaml").write_text(text)
        return load_spec(tmp_path / "study.yaml", overrides)

    return load


def test_a_minimal_spec_takes_its_name_from_its_file_and_the_fast_recipe(load):
    spec = load()
    assert (spec.name, spec.storage, spec.seeds, spec.network.readout) == ("study", "runs", [0], "mean")


def test_the_variable_overrides_the_default_storage_but_not_the_specs(load, monkeypatch):
    monkeypatch.setenv("SENTLAB_STORAGE", "/shared")
    assert (load().storage, load("storage=mine").storage) == ("/shared", "mine")


def test_a_partial_section_keeps_the_rest_of_its_recipe(load):
    spec = load("recipe=paper", "train.max_epochs=3", "augment={remove: 50}")
    assert (spec.train.max_epochs, spec.train.learning_rate, spec.train.clip) == (3, 2e-6, None)
    assert (spec.augment.reshuffle, spec.augment.remove, spec.network.readout) == (100, 50, "marker")


def test_each_task_has_its_own_recipes(load):
    assert load("recipe=best").network.head == "pairs"
    assert load_spec(find_spec("parmex-best")).pretrained.source_encoder.endswith("LaBSE")
    for name in ("mrpc", "paws"):
        spec = load_spec(find_spec(f"{name}-best"))
        assert list(spec.datasets) == [name] and spec.fine_tuning_models == ["stack"]
    with pytest.raises(InputError, match="'paper', 'fast' or 'best'"):
        load_spec(find_spec("parmex"), ["recipe=finest"])


def test_values_mean_what_their_author_meant(load):
    assert load("train.learning_rate=3e-5").train.learning_rate == 3e-5
    assert load("train.clip=null").train.clip is None
    assert load("name=2026-01-31").name == "2026-01-31"
    assert load("models=roberta").models == ["roberta"]
    assert load("datasets.mine.file=a=b c.txt").datasets["mine"].file == ["a=b c.txt"]
    assert load_spec(find_spec("parmex"), ["translation.source_language=no"]).translation.source_language == "no"


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("seed=[1]", "unknown key seed. Did you mean seeds?"),
        ("learning_rate=1", "Did you mean train.learning_rate?"),
        ("train.epochs=1", "Did you mean max_epochs?"),
        ("datasets.mine.tset=x", "unknown key datasets.mine.tset. Did you mean test?"),
        ("datasets.mine.test=x", "give either `file`"),
        ("task=order", "Did you mean ordering?"),
        ("seeds=3", "should be a list"),
        ("seeds=[1, 1]", "1 is listed twice"),
        ("seeds=[]", "at least 1 item"),
        ("train.batch_size=true", "valid integer"),
        ("augment.remove=-5", "augment.remove is -5"),
        ("name=../elsewhere", "can't name a folder"),
        ("name=draft.unfinished-2", "it holds .unfinished-"),
        ("models.x=1", "models has no keys"),
        ("train.max_epochs", "not KEY=VALUE"),
        ("seeds=[0,", "not valid YAML"),
        ("seeds=[!!int x]", "can't be read as its type"),
        ("datasets.mien=null", "there is no data set mien. Did you mean mine?"),
        ("datasets.mine=null", "at least 1 item"),
        ('models=["a\\e[31m"]', "has a control character"),
        pytest.param("a." * 3000 + "b=1", "not KEY=VALUE", id="a long key"),
    ],
)
def test_a_mistake_is_named(load, override, message):
    with pytest.raises(InputError) as error:
        load(override)
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [(MINIMAL + "models: [roberta]\n", "line 5 is not valid YAML: models is given twice"), ("", "is not a spec")],
)
def test_a_broken_file_is_named(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text=text)


def aliases(first, wrap, count):
    return f"a0: &a0 {first}\n" + "".join(f"a{n + 1}: &a{n + 1} {wrap(f'*a{n}')}\n" for n in range(count))


PAST_A_LIMIT = {
    "lists of aliases": (aliases("[x]", lambda alias: f"[{', '.join([alias] * 10)}]", 10), "over 100,000 values"),
    "merged aliases": (aliases("{x: 1}", lambda alias: f"{{<<: [{', '.join([alias] * 9)}]}}", 9), "100,000 values"),
    "aliases of a long text": (aliases("x" * 10**5, lambda alias: f"[{', '.join([alias] * 99)}]", 2), "100,000"),
    "a chain of aliases": (aliases("[x]", lambda alias: f"[{alias}]", 2000), "nested over 20 deep"),
    "its own alias": ("seeds: &own [*own]", "line 5 has an alias inside what it refers to"),
    "brackets": ("seeds: " + "[" * 2000 + "]" * 2000, "nested over 20 deep"),
    "bytes": ("#" * 2**20, "over 1 MiB"),
}


@pytest.mark.parametrize("case", PAST_A_LIMIT)
def test_a_spec_past_a_limit_is_refused(load, case):
    text, message = PAST_A_LIMIT[case]
    with pytest.raises(InputError, match=message):
        load(text=MINIMAL + text)


def test_aliases_within_the_limits_work_and_null_removes_a_data_set(load):
    text = MINIMAL.replace("mine: ", "mine: &own ") + "  same: *own\n  more: {<<: *own, read: {layout: null}}\n"
    datasets = load("published={same: aan}", "datasets.same=null", text=text).datasets
    assert {name: dataset.file for name, dataset in datasets.items()} == {"mine": ["mine.txt"], "more": ["mine.txt"]}


def test_all_mistakes_are_named_at_once(load):
    with pytest.raises(InputError) as error:
        load(
            "seeds=3",
            "train.epochs=1",
            "augment.remove=-5",
            "datasets.mine.read={encoding: x}",
            text=MINIMAL.replace("models", "model"),
        )
    heading, *lines = str(error.value).splitlines()
    assert heading.endswith("5 problems:") and len(lines) == 5
    for part in (
        "Did you mean models?",
        "Did you mean max_epochs?",
        "seeds is 3",
        "augment.remove is -5",
        "encoding must be",
    ):
        assert sum(part in line for line in lines) == 1


@pytest.mark.parametrize("path", sorted(BUNDLED.glob("*.yaml")), ids=lambda path: path.stem)
def test_a_bundled_spec_is_valid_and_has_its_own_name(path):
    assert load_spec(find_spec(path.stem)).name == path.stem
