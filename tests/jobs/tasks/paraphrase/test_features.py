"""Real Ray. Tests of faults give their actors a stand-in model."""

import os
import pickle
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from corpora.errors import InputError, SentlabError
from corpora.pretrained import Pretrained
from corpora.values import Pair
from jobs.cluster.session import ray_session
from jobs.store.location import Location
from jobs.tasks.paraphrase.cache import NotCached, StepCache, load_features
from jobs.tasks.paraphrase.features import Pool, StepWorker, computing
from paraphrase.features.extraction import InProcess, extract
from paraphrase.features.extractor import Extractor, resolve_extractor
from paraphrase.features.steps import Output, Step
from paraphrase.settings import TranslationSettings
from tests.tiny_paraphrase import FEATURES, build_models, make_pairs

MODEL = Pretrained("stand-in", "1", folder=False)
SCORER = Extractor(("cross_encoder",), (Step("cross_encoder", MODEL),))
TRANSLATOR = Extractor((), (Step("translator", MODEL, TranslationSettings(prefix="")),))
NUMBERS = [Pair(str(number), f"{number:03}", f"{number:03}") for number in range(128)]  # four batches, in this order
ON_ONE_CPU = """
import pickle, sys
from jobs.cluster.session import ray_session
from jobs.tasks.paraphrase.features import Pool, computing
from paraphrase.features.extraction import extract
with ray_session(cpus=1):
    pairs, extractor, storage = pickle.load(sys.stdin.buffer)
    extract(pairs, extractor, computing(storage, lambda: Pool(1), None))
"""


@pytest.fixture(scope="module", autouse=True)
def ray_in_this_process(warm_python):
    """With two CPUs and a declared GPU."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in warm_python.items():
            patch.setenv(name, value)
        patch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        with ray_session(cpus=2, gpus=1):
            yield


@pytest.fixture
def storage(tmp_path):
    return Location(str(tmp_path / "runs"))


@pytest.fixture
def stand_in(monkeypatch):
    """Makes the actors answer each text with `answer(int(text))`. Local classes reach them by value."""

    def use(answer):
        class Actor(StepWorker):
            def _loaded(self):
                return lambda inputs: [answer(int(texts[0])) for texts in inputs]

        monkeypatch.setattr("jobs.tasks.paraphrase.features.StepWorker", Actor)

    return use


def ensure_features(pairs, extractor, storage, pool, on_progress=None):
    return extract(pairs, extractor, computing(storage, lambda: pool, on_progress))


def cached(storage):
    return len(StepCache(storage, SCORER.steps[0]).read([(pair.text1, pair.text2) for pair in NUMBERS]))


def test_features_equal_an_in_process_runs_and_a_second_run_loads_no_model(tmp_path, storage, monkeypatch):
    extractor = resolve_extractor(FEATURES, build_models(tmp_path), TranslationSettings())
    pairs = make_pairs(60) + make_pairs(60)[::-7]
    with pytest.raises(NotCached):
        load_features(pairs, extractor, storage)
    expected = extract(pairs, extractor, InProcess())
    computed = ensure_features(pairs, extractor, storage, Pool(2))

    monkeypatch.setattr("jobs.tasks.paraphrase.features.run_pool", None)
    again = ensure_features(pairs, extractor, storage, Pool(2))
    for features in (computed, again, load_features(pairs, extractor, storage)):
        assert features.counts == expected.counts
        for name in FEATURES:
            np.testing.assert_allclose(features.values[name], expected.values[name], atol=1e-5)


def test_batches_that_finish_out_of_order_join_the_right_rows(storage, stand_in):
    def answer(number):
        # The first batch waits until the other actor's has been cached.
        deadline = time.monotonic() + 120
        while number == 0 and not list(Path(storage.path).rglob("*.parquet")):
            assert time.monotonic() < deadline
            time.sleep(0.05)
        return Output(float(number))

    stand_in(answer)
    pairs = NUMBERS[::-1] + NUMBERS[:5]
    features = ensure_features(pairs, SCORER, storage, Pool(2))
    assert features.values["cross_encoder"][:, 0].tolist() == [int(pair.id) for pair in pairs]


def test_an_interrupted_run_keeps_its_batches_and_the_next_does_only_the_rest(storage, stand_in):
    def interrupt(title, done, total):
        if done:
            raise KeyboardInterrupt

    stand_in(lambda number: Output(float(number)))
    with pytest.raises(KeyboardInterrupt):
        ensure_features(NUMBERS, SCORER, storage, Pool(1), interrupt)
    with pytest.raises(NotCached, match="96 of 128"):
        load_features(NUMBERS, SCORER, storage)
    progress = []
    ensure_features(NUMBERS, SCORER, storage, Pool(1), lambda *event: progress.append(event))
    assert progress == [("cross-encoder scores", done, 96) for done in (0, 32, 64, 96)]


def test_a_gpu_actor_is_given_the_gpu(storage, stand_in):
    stand_in(lambda number: Output(float(os.environ["CUDA_VISIBLE_DEVICES"] == "0")))
    assert ensure_features(NUMBERS, SCORER, storage, Pool(1, gpus=1)).values["cross_encoder"].all()


def test_a_batch_that_always_kills_its_actor_ends_the_run(storage, stand_in):
    stand_in(lambda number: os._exit(1) if number == 100 else Output(1.0))
    with pytest.raises(SentlabError, match="stand-in, a worker died 3 times"):
        ensure_features(NUMBERS, SCORER, storage, Pool(1))
    assert 0 < cached(storage) <= 96


def test_an_actor_that_dies_once_is_replaced(tmp_path, storage, stand_in):
    def answer(number):
        if number == 40 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        return Output(1.0)

    stand_in(answer)
    ensure_features(NUMBERS, SCORER, storage, Pool(1))
    assert cached(storage) == 128


@pytest.mark.parametrize(("raised", "reported"), [(ValueError, SentlabError), (InputError, InputError)])
def test_an_error_in_an_actor_comes_back_as_one_line(storage, stand_in, raised, reported):
    def answer(number):
        raise raised("no good")

    stand_in(answer)
    with pytest.raises(SentlabError, match=r"\A[^\n]*no good\Z") as caught:
        ensure_features(NUMBERS, SCORER, storage, Pool(1))
    assert caught.type is reported


def test_a_translator_that_turns_bad_is_named_and_none_of_its_work_stays(tmp_path, storage, stand_in):
    stand_in(lambda number: Output("words", "looping" if number >= 96 else ""))
    with pytest.raises(InputError, match="stand-in gave 0 empty and 32 looping"):
        ensure_features(NUMBERS, TRANSLATOR, storage, Pool(1))
    assert not list(tmp_path.rglob("*.parquet"))


def test_a_few_suspect_translations_are_kept_and_reported(storage, stand_in):
    stand_in(lambda number: Output("words", "empty" if number < 6 else ""))
    assert "6 of 128" in ensure_features(NUMBERS, TRANSLATOR, storage, Pool(1)).notes[0]


def test_one_pool_follows_another_on_a_single_cpu(tmp_path, storage):
    english = TranslationSettings(source_language="en")
    extractor = resolve_extractor(["source_cosine", "cross_encoder"], build_models(tmp_path), english)
    work = (make_pairs(), extractor, storage)
    done = subprocess.run([sys.executable, "-c", ON_ONE_CPU], input=pickle.dumps(work), stdout=subprocess.PIPE)
    assert (done.returncode, done.stdout) == (0, b"")
    assert load_features(*work).counts
