import numpy as np
import pytest

from corpora.errors import InputError
from corpora.pretrained import Pretrained
from jobs.store.location import Location
from jobs.tasks.paraphrase.cache import StepCache
from paraphrase.features.steps import Output, Step
from paraphrase.settings import TranslationSettings

MODEL = Pretrained("/models/a", "1", folder=True)
SETTINGS = TranslationSettings(prefix="")
STEP = Step("translator", MODEL, SETTINGS)
ONE = {("uno",): Output("one", "looping")}


@pytest.fixture
def storage(tmp_path):
    storage = Location(str(tmp_path))
    StepCache(storage, STEP).add(ONE)
    return storage


@pytest.mark.parametrize("change", [{"prefix": "a"}, {"beams": 2}, {"source_language": "fr"}, {"max_length_ratio": 3}])
def test_a_changed_setting_misses(storage, change):
    assert StepCache(storage, Step("translator", MODEL, SETTINGS.model_copy(update=change))).read(ONE) == {}


def test_a_changed_model_misses_and_a_moved_one_hits(storage):
    assert StepCache(storage, Step("translator", Pretrained("/models/a", "2", True), SETTINGS)).read(ONE) == {}
    assert StepCache(storage, Step("translator", Pretrained("/models/b", "1", True), SETTINGS)).read(ONE) == ONE


def test_of_two_drivers_the_first_wins_and_each_discards_only_its_own(storage):
    second = StepCache(storage, STEP)
    second.add({("uno",): Output("1"), ("dos",): Output("two")})
    assert second.read([("uno",), ("dos",)]) == ONE | {("dos",): Output("two")}
    second.discard_added()
    assert second.read([("uno",), ("dos",)]) == ONE


def test_a_reader_finds_everything_while_another_driver_merges(tmp_path, monkeypatch):
    storage, step = Location(str(tmp_path)), Step("source_encoder", MODEL)
    writer, vectors = StepCache(storage, step), {(str(n),): np.full(4, n / 3, np.float32) for n in range(3)}
    for texts, vector in vectors.items():
        writer.add({texts: Output(vector)})
    children = Location.children

    def list_then_merge(folder):
        listed = children(folder)
        writer.merge_added()
        return listed

    monkeypatch.setattr(Location, "children", list_then_merge)
    np.testing.assert_equal({k: output.value for k, output in StepCache(storage, step).read(vectors).items()}, vectors)
    assert len(list(tmp_path.rglob("*.parquet"))) == 1


def test_a_damaged_file_is_named_and_makes_way_where_it_can_be_computed_again(storage, tmp_path):
    (part,) = tmp_path.rglob("*.parquet")
    part.write_bytes(part.read_bytes()[:50])
    with pytest.raises(InputError, match=f"{part.name} is damaged"):
        StepCache(storage, STEP).read(ONE)
    notes = []
    assert StepCache(storage, STEP, notes.append).read(ONE) == {}
    assert not part.exists() and f"{part} is damaged" in notes[0]


def test_large_batches_are_merged_a_few_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr("jobs.tasks.paraphrase.cache._MERGED_BYTES", 10_000)
    cache, inputs = StepCache(Location(str(tmp_path)), Step("source_encoder", MODEL)), [(str(n),) for n in range(5)]
    for texts in inputs:
        cache.add({texts: Output(np.ones(1000, np.float32))})
    cache.merge_added()
    assert len(list(tmp_path.rglob("*.parquet"))) == 3 and set(cache.read(inputs)) == set(inputs)
