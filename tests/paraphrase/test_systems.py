import subprocess
import sys

from paraphrase.features.extractor import resolve_extractor
from paraphrase.settings import CascadeSettings, TranslationSettings
from tests.paraphrase.evaluating import config_of
from tests.tiny_paraphrase import FEATURES


def test_a_systems_identity_holds_only_what_decides_its_result(names, extractor):
    other = resolve_extractor(FEATURES, names, TranslationSettings(beams=2))
    lenient = resolve_extractor(FEATURES, names, TranslationSettings(max_suspect_rate=0.5))

    def of(system, extractor, **cascade):
        return config_of(system, extractor, cascade=CascadeSettings(**cascade)).identity

    assert of("es-cosine", extractor) == of("es-cosine", other)
    assert of("en-cosine", lenient) == of("en-cosine", extractor) != of("en-cosine", other)
    assert names.translator not in str(of("en-cosine", extractor))
    assert of("cascade", extractor, mistakes=0.5) != of("cascade", extractor)
    assert of("cascade-all", extractor, mistakes=0.5) == of("cascade-all", extractor)


def test_what_a_spec_needs_imports_nothing_heavy():
    code = (
        "import sys, paraphrase, paraphrase.systems;"
        "assert not {'torch', 'sklearn', 'numpy', 'transformers', 'ray'} & set(sys.modules);"
        "import paraphrase.metrics, paraphrase.saved;"
        "assert not {'torch', 'sklearn', 'transformers', 'ray'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
