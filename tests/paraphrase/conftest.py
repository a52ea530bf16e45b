import pytest

from paraphrase.features.extractor import ROLE_OF, resolve_extractor
from paraphrase.settings import TranslationSettings
from tests.tiny_paraphrase import build_models


@pytest.fixture(scope="session")
def names(tmp_path_factory):
    return build_models(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="session")
def extractor(names):
    return resolve_extractor(ROLE_OF, names, TranslationSettings())
