"""`order` and `score`."""

from corpora.documents import read_as_given
from corpora.options import Options
from jobs.arguments import (
    Columns,
    Device,
    Encoding,
    File,
    Header,
    IdColumn,
    Language,
    Model,
    Precision,
    PrecisionOption,
    Sheet,
    Storage,
    TextLayout,
    TrustCode,
)
from jobs.terminal import note, noted_items, print_lines


def order(
    model: Model,
    file: File = "-",
    device: Device = Device.cpu,
    precision: PrecisionOption = Precision.auto,
    storage: Storage = "runs",
    columns: Columns = None,
    id_column: IdColumn = None,
    layout: TextLayout = None,
    language: Language = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    header: Header = None,
    trust_code: TrustCode = False,
) -> None:
    """Put each document's sentences in order, with a confidence."""
    from jobs.tasks.ordering import inference

    options = Options(
        columns or (), id_column, layout=layout, language=language, sheet=sheet, encoding=encoding, header=header
    )
    loaded = inference.load(model, storage, device.value, trust_code=trust_code)
    documents = noted_items(read_as_given(file, options))
    print_lines(inference.ordered(loaded, documents, note, exact=precision is Precision.fp32))


def score(
    model: Model,
    file: File = "-",
    device: Device = Device.cpu,
    precision: PrecisionOption = Precision.auto,
    storage: Storage = "runs",
    columns: Columns = None,
    id_column: IdColumn = None,
    layout: TextLayout = None,
    language: Language = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    header: Header = None,
    trust_code: TrustCode = False,
) -> None:
    """Rate each document's coherence as written, and point to the sentence most out of place."""
    from jobs.tasks.ordering import inference

    options = Options(
        columns or (), id_column, layout=layout, language=language, sheet=sheet, encoding=encoding, header=header
    )
    loaded = inference.load(model, storage, device.value, trust_code=trust_code)
    documents = noted_items(read_as_given(file, options))
    print_lines(inference.rated(loaded, documents, note, exact=precision is Precision.fp32))
