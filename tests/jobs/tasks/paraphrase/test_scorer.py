import pickle
import shutil
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from corpora import InputError, reading
from corpora.options import Options
from jobs.cluster.resources import Allocation
from jobs.store.location import Location
from jobs.tasks.paraphrase.runners import ParaphraseScorer
from tests.jobs.lab import write_lines
from tests.jobs.made_up import preparation
from tests.tiny_paraphrase import make_pairs

SCORER = pickle.loads(pickle.dumps(ParaphraseScorer()))


def test_figures_and_predictions_are_the_trials_with_or_without_a_cache(run_here, lab, storage):
    pairs = reading.read(lab.folder / "dev pairs.jsonl", Options(), SCORER.read).items
    for done in run_here("models=[stack, es-cosine, fine-tuned]", "fine_tuning.encoder=models/source"):
        stored = pq.read_table(done.model.parent / "predictions-dev.parquet").to_pylist()
        for cache in (storage, Location(str(lab.folder / "none"))):
            scored = SCORER.score(done.model, pairs, done.trial.settings, "cpu", cache, trust_code=False)
            assert scored.metrics == done.metrics["dev"] and tuple(scored.metrics) == SCORER.metric_names
            assert scored.predictions == [pytest.approx(row, abs=1e-4) for row in stored]
        assert SCORER.answers(pa.Table.from_pylist(stored)) == ([row["label"] for row in stored], [1, 0, 0] * 4)
    assert not (lab.folder / "none").exists()


def test_prepare_caches_each_feature_once_so_that_scoring_needs_no_pretrained_model(run_here, lab, storage, computed):
    finished, pairs = run_here("models=[cascade-all, es-cosine]", "seeds=[0, 1]"), make_pairs(9, seed=7)
    models = [Location(str(done.model)) for done in finished]
    computed.clear()
    allocations = SCORER.prepare(models, pairs, preparation(storage, gpus=0))
    assert allocations == [Allocation(1, 0, "cpu")] * 4
    titles = [title for title, _ in computed]
    assert len(titles) == len(set(titles)) and {"source embeddings", "cross-encoder scores"} <= set(titles)
    shutil.rmtree(lab.folder / "models")
    for done in finished:
        assert len(SCORER.score(done.model, pairs, {}, "cpu", storage, trust_code=False).predictions) == 9
    with pytest.raises(InputError, match="which is gone"):
        SCORER.score(finished[0].model, make_pairs(3, seed=8), {}, "cpu", storage, trust_code=False)


def test_a_partly_labelled_file_is_refused(tmp_path):
    first, *rest = make_pairs(6)
    write_lines(tmp_path / "some.jsonl", [replace(first, label=None), *rest])
    with pytest.raises(InputError, match=r"some\.jsonl has no label for 1 of its 6 pairs"):
        reading.read(tmp_path / "some.jsonl", Options(), SCORER.read)


def test_only_a_model_with_a_network_takes_a_gpu_to_be_scored(run_here, storage):
    finished = run_here("models=[es-cosine, fine-tuned]", "fine_tuning={encoder: models/source, epochs: 1}")
    models = [Location(str(done.model)) for done in finished]
    pairs = make_pairs(12, seed=1)  # the dev pairs, whose features are cached
    allocations = SCORER.prepare(models, pairs, preparation(storage, gpus=1))
    assert [allocation.device for allocation in allocations] == ["cpu", "cuda"]
