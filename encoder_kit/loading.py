"""The one place where pretrained models are loaded, so that no load fetches or runs code that came with a model.

transformers is imported at the first load, as that takes seconds.
"""

import inspect
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError

from corpora.errors import InputError, first_line
from encoder_kit import layouts

_HUB_KERNELS = "USE_HUB_KERNELS"
# A config.json may name a repository of the hub as a part's code. With None, transformers takes one of torch's.
_BUILT_IN_CODE = {"use_kernels": False, "attn_implementation": None, "experts_implementation": None}
# Architectures and kinds of quantisation that fetch their kernels on a GPU, and have no switch against it.
_NEED_HUB_KERNELS = ("mra", "yoso", "rwkv", "eetq", "fbgemm_fp8", "fp8", "metal", "mxfp4")


def load_config(source: str | Path, revision: str | None = None) -> Any:
    from transformers import AutoConfig

    config = AutoConfig.from_pretrained(source, revision=revision, trust_remote_code=False)
    quantization = getattr(config, "quantization_config", None) or {}
    for kind in (config.model_type, quantization.get("quant_method")):
        if kind in _NEED_HUB_KERNELS:
            raise InputError(f"{source} ({kind}) needs compiled code from the hub, which sentlab doesn't run.")
    return config


def load_generation_config(source: str | Path, revision: str | None = None) -> Any:
    from transformers import GenerationConfig

    return GenerationConfig.from_pretrained(source, revision=revision)


def load_tokenizer(source: str | Path, revision: str | None = None) -> Any:
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(source, revision=revision, trust_remote_code=False)


def load_weights(kind: Any, source: str | Path, revision: str | None = None, **options: Any) -> Any:
    """Returns what `kind.from_pretrained` does, for a model class of transformers: a model in fp32, on the CPU."""
    options |= {"dtype": torch.float32, "trust_remote_code": False, **_BUILT_IN_CODE}
    with _without_hub_kernels():
        return kind.from_pretrained(source, revision=revision, **options)


def load_sentence_model(kind: Any, source: str, revision: str | None = None, *, device: str, dtype: torch.dtype) -> Any:
    """Returns a SentenceTransformer or a CrossEncoder. Given no device, either would look for a GPU and take it."""
    load_config(source, revision)  # for its refusals
    options = {"dtype": dtype, **_BUILT_IN_CODE}
    with _without_hub_kernels():
        model = kind(source, revision=revision, device=device, trust_remote_code=False, model_kwargs=options)
    allow_padding(model.tokenizer, model.transformers_model.config, source)
    return model


def load_pipeline(folder: Path, device: str) -> Any:
    """Returns a pipeline around a saved classifier of texts or tokens, or None if the folder holds no such model."""
    if not (folder / "config.json").is_file() or not (folder / "tokenizer_config.json").is_file():
        return None
    import transformers

    config = load_config(folder)
    for kind, task in (("SequenceClassification", "text-classification"), ("TokenClassification", "ner")):
        if any(name.endswith(kind) for name in config.architectures or ()):
            with quiet():
                model = load_weights(getattr(transformers, f"AutoModelFor{kind}"), folder)
                return transformers.pipeline(task, model=model, tokenizer=load_tokenizer(folder), device=device)
    return None


def allow_padding(tokenizer: Any, config: Any, source: str) -> None:
    """Gives GPT-2 and its kin a padding token. Padding is masked, so another special token serves as well."""
    if tokenizer.pad_token is None:
        if (token := tokenizer.eos_token or tokenizer.sep_token or tokenizer.unk_token) is None:
            raise InputError(f"The tokenizer of {source} has no padding token, nor one to stand in. Use another model.")
        tokenizer.pad_token = token
        tokenizer.padding_side = "right"  # so that a token's position doesn't depend on the rest of its batch
    if getattr(config, "pad_token_id", None) is None:  # by this a decoder's classifier finds a text's last token
        config.pad_token_id = tokenizer.pad_token_id


@contextmanager
def _without_hub_kernels() -> Iterator[None]:
    """Some architectures fetch compiled kernels as they are built, whatever `use_kernels` says."""
    before = os.environ.get(_HUB_KERNELS)
    os.environ[_HUB_KERNELS] = "0"
    try:
        yield
    finally:
        if before is None:
            del os.environ[_HUB_KERNELS]
        else:
            os.environ[_HUB_KERNELS] = before


@contextmanager
def quiet(*, warns: bool = False) -> Iterator[None]:
    """Hides progress bars and, unless it `warns`, the table of missing weights, which the caller then checks."""
    from transformers.utils import logging

    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity(verbosity if warns else logging.ERROR)
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def read_encoder(
    source: str, attention_dropout: float | None, revision: str | None = None, *, bart: bool = False
) -> tuple[Any, Any]:
    """Returns the fp32 encoder and the tokenizer of a hub id or folder. With `bart`, a BART with its decoder."""
    from transformers import MODEL_MAPPING, AutoModel

    with quiet():
        with _reading("configuration", source):
            config = load_config(source, revision)
        if not bart:
            _check_architecture(config, source)
        elif config.model_type != "bart":
            raise InputError(f"{source} ({config.model_type}) is not a BART model.")
        # Some checkpoints keep this from their own training. It would slow ours, which switches it on at need.
        vars(config).pop("gradient_checkpointing", None)
        if attention_dropout is not None:
            key = layouts.attention_dropout_key(config)
            if key is None:
                raise InputError(f"{source} has no attention dropout to set. Use network.attention_dropout=null.")
            setattr(config, key, attention_dropout)

        with _reading("tokenizer", source):
            tokenizer = load_tokenizer(source, revision)
        _check_tokenizer(tokenizer, source)

        pooler_is_optional = "add_pooling_layer" in inspect.signature(MODEL_MAPPING[type(config)]).parameters
        with _reading("weights", source):
            encoder, report = load_weights(
                AutoModel,
                source,
                revision,
                config=config,
                output_loading_info=True,
                ignore_mismatched_sizes=True,  # so that they are in the report, and are refused by name below
                **({"add_pooling_layer": False} if pooler_is_optional else {}),
            )
    _check_weights(report, source)
    rows = encoder.get_input_embeddings().weight.shape[0]
    if len(tokenizer) > rows:
        raise InputError(f"The tokenizer of {source} has {len(tokenizer)} tokens, but its encoder embeds only {rows}.")
    return encoder, tokenizer


def write_encoder(encoder: Any, tokenizer: Any, folder: Path) -> None:
    with quiet():
        encoder.save_pretrained(folder)
        tokenizer.save_pretrained(folder)


def _check_architecture(config: Any, source: str) -> None:
    from transformers import MODEL_FOR_MASKED_LM_MAPPING, MODEL_MAPPING

    generates = getattr(config, "is_encoder_decoder", False) or getattr(config, "is_decoder", False)
    # An architecture with several base classes (Funnel) pools its sequence, and has no state for each token.
    if generates or type(config) not in MODEL_FOR_MASKED_LM_MAPPING or isinstance(MODEL_MAPPING[type(config)], tuple):
        raise InputError(f"{source} ({config.model_type}) is not a BERT-like encoder, with a state for each token.")


def _check_tokenizer(tokenizer: Any, source: str) -> None:
    # Without tokenizer files, transformers makes up a tokenizer that reads every word as unknown.
    if len(tokenizer) <= len(set(tokenizer.all_special_ids)):
        raise InputError(f"{source} has no tokenizer files. Save the tokenizer beside the weights.")
    missing = [name for name in ("cls_token", "sep_token", "unk_token") if getattr(tokenizer, f"{name}_id") is None]
    if missing:
        raise InputError(
            f"The tokenizer of {source} has no {' or '.join(missing)}. Fine-tuning needs a marker token "
            "such as [CLS], a separator such as [SEP], and a token for unknown text."
        )


def _check_weights(report: dict[str, Any], source: str) -> None:
    names = [*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])]
    lacking = sorted(name for name in names if not layouts.is_pooler_weight(name))
    if lacking:
        raise InputError(
            f"{len(lacking)} of the encoder's weights are missing from {source} or have the wrong shape, "
            f"such as {lacking[0]}. They would start at random."
        )


@contextmanager
def _reading(part: str, source: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, SafetensorError) as error:
        raise InputError(f"Can't read the {part} of {source}: {first_line(error)}") from error
