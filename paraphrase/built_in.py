"""The model `entailment`, which needs no training."""

from typing import Final

from corpora.errors import InputError
from corpora.pretrained import Pretrained, resolve
from paraphrase.features.entailment import THRESHOLD
from paraphrase.features.extractor import resolve_extractor
from paraphrase.saved import Inference, SavedModel
from paraphrase.settings import NLI_MODEL, SECOND_NLI_MODEL, SMALL_ENCODER, PretrainedNames, TranslationSettings
from paraphrase.systems.classifiers import Classifier

NAME: Final = "entailment"
_PINNED = {
    NLI_MODEL: "8adb042d524ecd5c26d3e3ba0e3fbcf7e2d0864c",
    SECOND_NLI_MODEL: "b5113eb38ab63efdd7f280f8c144ea8b13f978ce",
    SMALL_ENCODER: "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
}


def is_built_in(name: str) -> bool:
    return name.partition(":")[0] == NAME


def built_in_model(name: str) -> SavedModel:
    """`name` is entailment, entailment:NLI or entailment:NLI,ENCODER. Either may be empty. A given NLI works alone."""
    nli, _, encoder = (part.strip() for part in name.partition(":")[2].partition(","))
    if "," in encoder:
        raise InputError(f"{name} names more than two models. Write {NAME}:NLI or {NAME}:NLI,ENCODER.")

    def pinned(model: str) -> Pretrained:
        return Pretrained(model, _PINNED[model], folder=False) if model in _PINNED else resolve(model)

    names = PretrainedNames(
        nli=nli or NLI_MODEL, second_nli=None if nli else SECOND_NLI_MODEL, source_encoder=encoder or SMALL_ENCODER
    )
    extractor = resolve_extractor([NAME], names, TranslationSettings(), pinned)
    return SavedModel(NAME, extractor, Classifier(NAME, {}, THRESHOLD), inference=Inference())
