"""Builds a model of any method to train, or loads a saved one."""

from os import PathLike
from pathlib import Path

import torch
from safetensors.torch import load_file

from coherence.network import MarkerModel
from coherence.orderer import Orderer
from coherence.rivals import RIVALS
from coherence.saved import (
    HEAD_FILE,
    RECORD_FILE,
    Record,
    check_model,
    check_network,
    is_trained,
    read_record,
)
from coherence.settings import (
    ENCODERS,
    METHODS,
    OURS,
    MethodName,
    NetworkSettings,
    RivalSettings,
    Settings,
    TrialConfig,
)
from corpora.errors import InputError
from corpora.pretrained import Pretrained
from corpora.user_code import Code, is_code, stored_code
from encoder_kit.bare import read_bare
from encoder_kit.devices import usable_device
from encoder_kit.loading import read_encoder


def build(
    encoder: str,
    network: NetworkSettings,
    *,
    seed: int,
    revision: str | None = None,
    head: Code | None = None,
    method: MethodName = OURS,
    rival: RivalSettings = Settings.rival,
) -> Orderer:
    """Returns a model to train, on the CPU, around an alias from `ENCODERS`, a hub id or a folder.

    The folder of a trained model gives all of its weights. Otherwise `seed` draws those of the heads.
    `head` is the code that `network.head` names, if it names any. Code in the folder is never run.
    """
    source = ENCODERS.get(encoder, str(encoder))
    trained = is_trained(Path(source))
    if trained:
        check_model(Path(source))
        check_network(Path(source), network, method, rival)
    model = _with_new_heads(source, Record(network, None, method=method, rival=rival), seed, revision, head)
    if trained:
        record = read_record(Path(source))
        model.had_extra_data = record.had_extra_data
        gains_matches = network.has_matches and not record.network.has_matches
        _load_head(model, Path(source, HEAD_FILE), _silent_matches(model) if gains_matches else {})
    return model


def build_for(config: TrialConfig, encoder: Pretrained) -> Orderer:
    """Returns the model that a trial starts from."""
    settings = config.settings
    return build(
        encoder.name,
        settings.network,
        seed=config.seed,
        head=config.code.head,
        method=settings.method,
        rival=settings.rival,
        **encoder.load_arguments,
    )


def load(path: str | PathLike[str], device: str = "cpu", *, trust_code: bool = False, bare: bool = False) -> Orderer:
    """Returns a saved model. With `bare` it does without transformers if it can: same answers, but no saving."""
    folder = Path(path).expanduser().absolute()
    target = usable_device(device)
    record = read_record(folder)
    network = record.network
    head = stored_code(network.head, folder, trust_code=trust_code) if is_code(network.head) else None
    check_model(folder)
    # Without checksums, only transformers would find what is wrong with the files.
    bare = bare and record.method == OURS and record.members == 1 and record.checksums is not None
    model, *others = (_with_new_heads(str(folder), record, 0, None, head, bare) for _ in range(record.members))
    if others and isinstance(model, MarkerModel):
        model.joined_by(others)
    _load_head(model, folder / HEAD_FILE, {})
    model.calibration, model.inference = record.calibration, record.inference
    model.had_extra_data = record.had_extra_data
    return model.to(target)


def _with_new_heads(
    source: str, design: Record, seed: int, revision: str | None, head: Code | None, bare: bool = False
) -> Orderer:
    network, needs_bart = design.network, METHODS[design.method].needs_bart
    with torch.random.fork_rng(devices=[]):
        found = read_bare(Path(source)) if bare else None
        pretrained, tokenizer = found or read_encoder(source, network.attention_dropout, revision, bart=needs_bart)
        if head:
            head.load()  # before the seed is set, as a module may draw numbers at its first import
        torch.default_generator.manual_seed(seed)
        if design.method != OURS:
            return RIVALS[design.method](pretrained, tokenizer, network, design.rival).eval()
        return MarkerModel(pretrained, tokenizer, network, head).eval()


def _silent_matches(model: Orderer) -> dict[str, torch.Tensor]:
    """Returns new weights for token matches, which leave a trained model's scores as they are until it trains on."""
    new = {name: weight for name, weight in model.head_weights().items() if name.startswith("pair_head.matches.")}
    return {name: torch.zeros_like(weight) if ".output." in name else weight for name, weight in new.items()}


def _load_head(model: Orderer, file: Path, added: dict[str, torch.Tensor]) -> None:
    head = load_file(file) | added
    expected = {name: weight.shape for name, weight in model.head_weights().items()}
    if {name: weight.shape for name, weight in head.items()} != expected:
        name = model.network.head
        maker = f"{name} as it is now" if is_code(name) else f"the settings in {RECORD_FILE}"
        raise InputError(f"{file} doesn't fit {maker}.")
    model.load_state_dict(head, strict=False)
