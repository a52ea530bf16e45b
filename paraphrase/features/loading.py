"""Loads a step's model. torch and transformers are imported only then, as the driver imports this module too."""

from functools import partial

from corpora.errors import InputError, SentlabError
from paraphrase.features.own import own_outputs
from paraphrase.features.steps import AnyStep, Model, OwnStep


def load_model(step: AnyStep, device: str) -> Model:
    if isinstance(step, OwnStep):
        return partial(own_outputs, step)
    from encoder_kit.model.loading import quiet
    from paraphrase.features.alignment import Aligner
    from paraphrase.features.encoders import Encoder
    from paraphrase.features.translation import Translator

    step.check_device(device)
    try:
        with quiet():
            if step.translation:
                return Translator(step.pretrained, step.translation, device, step.int8)
            return Aligner(step, device) if step.aligns else Encoder(step, device)
    except (SentlabError, MemoryError):
        raise
    except Exception as error:  # the loaders have no common exception for a wrong or damaged model
        raise InputError(f"Cannot load {step.pretrained.name} as the {step.role} on {device}: {error}") from error
