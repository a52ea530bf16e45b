"""Reads and writes a pretrained encoder with its tokenizer, and refuses one that can't be fine-tuned here."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from transformers import MODEL_FOR_MASKED_LM_MAPPING, MODEL_MAPPING, AutoModel

from corpora.errors import InputError, first_line
from encoder_kit.model import layouts
from encoder_kit.model.loading import load_config, load_tokenizer, load_weights, quiet


def read_encoder(
    source: str, attention_dropout: float | None, revision: str | None = None, *, bart: bool = False
) -> tuple[Any, Any]:
    """The fp32 encoder and the tokenizer of a hub id or folder. With `bart`, it is a BART with its decoder."""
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
