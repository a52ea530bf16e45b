"""On a GPU, transformers fetches compiled kernels from the hub as a model changes mode, unless it was told not to."""

import pytest
import transformers

from coherence.loading import build, load
from coherence.settings import NetworkSettings
from corpora.pretrained import resolve
from paraphrase.features.extraction import load_model
from paraphrase.features.steps import Step
from paraphrase.network import Network, start_from
from paraphrase.settings import FineTuningSettings, TranslationSettings
from tests.tiny_encoders import tiny_encoder
from tests.tiny_paraphrase import build_models


class Fetched(BaseException):
    """Not an Exception, so that no fallback of a library hides it."""


@pytest.fixture(autouse=True)
def refuse_kernels(monkeypatch):
    def refuse(*arguments, **options):
        raise Fetched(arguments)

    kernels = pytest.importorskip("kernels")
    monkeypatch.delenv("USE_HUB_KERNELS", raising=False)
    monkeypatch.setattr(kernels.LayerRepository, "load", refuse)
    monkeypatch.setattr(kernels.FuncRepository, "load", refuse)
    monkeypatch.setattr("transformers.integrations.hub_kernels.get_kernel", refuse)


@pytest.fixture(scope="module")
def names(tmp_path_factory):
    return build_models(tmp_path_factory.mktemp("models"))


def assert_changes_mode_on_a_gpu(model):
    assert next(model.parameters()).is_cuda
    for training in (True, False, True):
        assert model.train(training).training == training


def test_a_model_that_asks_for_kernels_is_found_out(names, stand_in):
    with pytest.raises(Fetched):
        model = transformers.AutoModel.from_pretrained(names.source_encoder, use_kernels=True)
        assert_changes_mode_on_a_gpu(model.to(stand_in))


@pytest.mark.parametrize(("family", "method"), [("bert", "marker"), ("modernbert", "marker"), ("bart", "re-bart")])
def test_an_ordering_model_fetches_none_new_or_saved(tmp_path, gpu, family, method):
    model = build(str(tiny_encoder(tmp_path / "encoder", family)), NetworkSettings(), seed=0, method=method)
    model.save(tmp_path / "saved")
    assert_changes_mode_on_a_gpu(model.to(gpu))
    assert_changes_mode_on_a_gpu(load(tmp_path / "saved", gpu))


def test_a_fine_tuned_network_fetches_none_new_or_saved(names, tmp_path, gpu):
    network = start_from(resolve(names.source_encoder), FineTuningSettings(), 0, gpu)
    assert_changes_mode_on_a_gpu(network)
    network.save(tmp_path / "saved")
    assert_changes_mode_on_a_gpu(Network.load(tmp_path / "saved", gpu))


@pytest.mark.parametrize(
    ("role", "options", "texts"),
    [
        ("source_encoder", {}, ("el gato",)),
        ("source_encoder", {"aligns": True}, ("el gato", "un perro")),
        ("cross_encoder", {}, ("el gato", "un perro")),
        ("translator", {"translation": TranslationSettings(engine="transformers", prefix="")}, ("el gato",)),
    ],
    ids=["embedding", "alignment", "cross-encoding", "translation"],
)
def test_a_feature_fetches_none(names, gpu, monkeypatch, role, options, texts):
    loaded, from_pretrained = [], transformers.PreTrainedModel.from_pretrained.__func__

    def noting(kind, *arguments, **options):
        loaded.append(from_pretrained(kind, *arguments, **options))
        return loaded[-1]

    monkeypatch.setattr(transformers.PreTrainedModel, "from_pretrained", classmethod(noting))
    assert len(load_model(Step(role, resolve(getattr(names, role)), **options), gpu)([texts])) == 1
    assert_changes_mode_on_a_gpu(*loaded)
