"""`order` and `score`."""

from corpora.documents import read_as_given
from corpora.options import Options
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
from jobs.terminal import note, noted_items, print_lines


@reading_options(without=LABEL_OPTIONS)
def order(
    model: Model,
    file: File = "-",
    device: Device = Device.cpu,
    precision: PrecisionOption = Precision.auto,
    storage: Storage = "runs",
    trust_code: TrustCode = False,
    *,
    options: Options,
) -> None:
    """Put each document's sentences in order, with a confidence."""
    from jobs.tasks.ordering import inference

    loaded = inference.load(model, storage, device.value, trust_code=trust_code)
    documents = noted_items(read_as_given(file, options))
    print_lines(inference.ordered(loaded, documents, note, exact=precision is Precision.fp32))


@reading_options(without=LABEL_OPTIONS)
def score(
    model: Model,
    file: File = "-",
    device: Device = Device.cpu,
    precision: PrecisionOption = Precision.auto,
    storage: Storage = "runs",
    trust_code: TrustCode = False,
    *,
    options: Options,
) -> None:
    """Rate each document's coherence as written, and point to a sentence that is out of place or doesn't belong."""
    from jobs.tasks.ordering import inference

    loaded = inference.load(model, storage, device.value, trust_code=trust_code)
    documents = noted_items(read_as_given(file, options))
    print_lines(inference.rated(loaded, documents, note, exact=precision is Precision.fp32))
