"""Cross-validates a system in a test."""

from paraphrase.cross_validation import evaluate
from paraphrase.features.extractor import Extractor
from paraphrase.folds import make_folds
from paraphrase.settings import EvaluationSettings
from paraphrase.systems import SYSTEMS, TrialConfig

QUICK = EvaluationSettings(folds=2, grouped=False, curve_step=None)


def config_of(name, extractor=None, evaluation=QUICK, **settings):
    """Without an extractor, the config suits only a source that needs no pretrained model."""
    features = SYSTEMS[name].features
    extractor = extractor.only(features) if extractor else Extractor(features, ())
    return TrialConfig(SYSTEMS[name], extractor, evaluation=evaluation, **settings)


def folds_of(config, pairs, augmenter=None):
    return make_folds(pairs, config.evaluation, config.seed, augmenter=augmenter, inner=config.needs_inner_folds)


def evaluated(config, pairs, source, *on_progress):
    return evaluate(config, folds_of(config, pairs), source, *on_progress)
