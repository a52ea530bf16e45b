"""Loads a step's model. Each library is imported only when a model needs it, as that takes seconds."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from corpora.errors import InputError, SentlabError
from paraphrase.features.own import own_outputs
from paraphrase.features.steps import AnyStep, Model, OwnStep, Step


def load_model(step: AnyStep, device: str) -> Model:
    if isinstance(step, OwnStep):
        return partial(own_outputs, step)
    step.check_device(device)
    with loading(step, device):
        return _pretrained(step, device)


@contextmanager
def loading(step: Step, device: str) -> Iterator[None]:
    try:
        yield
    except (SentlabError, MemoryError):
        raise
    except Exception as error:  # the loaders have no common exception for a wrong or damaged model
        raise InputError(f"Cannot load {step.pretrained.name} as the {step.role} on {device}: {error}") from error


def _pretrained(step: Step, device: str) -> Model:
    from paraphrase.features.alignment import Aligner
    from paraphrase.features.packed_states import packed_states

    if packed := packed_states(step, device):
        return Aligner(step, packed) if step.aligns else packed
    from encoder_kit.model.loading import quiet

    if step.kind == "entailment":
        from paraphrase.features.nli import Nli

        with quiet():
            return Nli(step, device)
    from paraphrase.features.encoders import Encoder, TokenStates
    from paraphrase.features.translation import Translator

    with quiet(warns=True):
        if step.translation:
            return Translator(step, device)
        return Aligner(step, TokenStates(step, device)) if step.aligns else Encoder(step, device)
