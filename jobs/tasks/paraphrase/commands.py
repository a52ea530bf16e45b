"""`predict` and `mine`."""

from contextlib import closing
from dataclasses import asdict
from enum import StrEnum
from typing import Annotated

import typer

from corpora import reading
from corpora.documents import read_sentences
from corpora.errors import InputError
from corpora.options import Options
from corpora.pairs import as_unlabelled_pairs
from corpora.sources import STDIN
from jobs.arguments import (
    LABEL_OPTIONS,
    Device,
    File,
    Model,
    Precision,
    PrecisionOption,
    Storage,
    TrustCode,
    reading_options,
)
from jobs.terminal import noted_items, print_lines


class Form(StrEnum):
    jsonl = "jsonl"
    parmex = "parmex"


@reading_options(without=(*LABEL_OPTIONS, "layout", "language"))
def predict(
    model: Model,
    file: File = "-",
    form: Annotated[Form, typer.Option("--format", help="parmex: the shared task's submission file.")] = Form.jsonl,
    device: Device = Device.cpu,
    precision: PrecisionOption = Precision.auto,
    storage: Storage = "runs",
    trust_code: TrustCode = False,
    *,
    options: Options,
) -> None:
    """Say for each pair in a file whether it is a paraphrase. A large file's features are cached in the storage."""
    from jobs.tasks.paraphrase import inference

    pairs = noted_items(reading.read(file, options, as_unlabelled_pairs))
    exact = precision is Precision.fp32
    with closing(inference.predict(model, pairs, storage, device.value, trust_code=trust_code, exact=exact)) as answers:
        if form is Form.parmex:
            inference.print_submission(pairs, answers)
        else:
            print_lines({"id": pair.id, **asdict(answer)} for pair, answer in zip(pairs, answers, strict=True))


@reading_options(without=(*LABEL_OPTIONS, "language"))
def mine(
    model: Model,
    file: File = "-",
    against: Annotated[
        str | None, typer.Option(metavar="OTHER", help="Match each sentence with those of this list, and no others.")
    ] = None,
    neighbours: Annotated[int, typer.Option(min=1, max=1000, help="Candidates for each sentence.")] = 5,
    encoder: Annotated[str | None, typer.Option(help="Finds the candidates. Default: the model's own.")] = None,
    encoder_prefix: Annotated[
        str | None, typer.Option(help="Goes before each text for --encoder. Default: the prompt in its config.")
    ] = None,
    min_probability: Annotated[
        float | None, typer.Option(help="The lowest probability of a paraphrase. Default: the model's threshold.")
    ] = None,
    clusters: Annotated[bool, typer.Option("--clusters", help="Print kept sentences with their paraphrases.")] = False,
    deduplicate: Annotated[bool, typer.Option("--deduplicate", help="Print the list without its paraphrases.")] = False,
    device: Device = Device.cpu,
    precision: PrecisionOption = Precision.auto,
    storage: Storage = "runs",
    trust_code: TrustCode = False,
    *,
    options: Options,
) -> None:
    """Find the paraphrases in a list of sentences, or between two. A large list's features are cached."""
    from jobs.tasks.paraphrase import inference
    from paraphrase.mining import MiningSettings

    if clusters and deduplicate:
        raise InputError("--clusters and --deduplicate print different things. Give one of them.")
    if encoder_prefix is not None and not encoder:
        raise InputError("--encoder-prefix is for --encoder. The model's own encoder keeps the prefix of its training.")
    if min_probability is not None and not 0 <= min_probability <= 1:  # typer's own range would let nan pass
        raise InputError(f"--min-probability must be from 0 to 1, not {min_probability:g}.")
    if file == against == STDIN:
        raise InputError("Only one list can come from standard input. Name a file as FILE or after --against.")
    if against == "":  # such as a variable that is not set, which would name the current folder
        raise InputError("--against is empty. Name the other list's file.")
    sentences = noted_items(read_sentences(file, options))
    lines = inference.mine(
        model,
        sentences,
        None if against is None else noted_items(read_sentences(against, options)),
        MiningSettings(neighbours, min_probability),
        encoder,
        storage,
        device.value,
        trust_code=trust_code,
        exact=precision is Precision.fp32,
        prefix=encoder_prefix,
        wanted="clusters" if clusters else "kept" if deduplicate else "pairs",
    )
    print_lines(lines)
