"""`evaluate`."""

from corpora.options import Options
from jobs.terminal.arguments import (
    Columns,
    Device,
    Encoding,
    File,
    IdColumn,
    LabelColumn,
    LabelNames,
    Language,
    Model,
    Sheet,
    Storage,
    TextLayout,
    Threshold,
    TrustCode,
    label_map_of,
)
from jobs.terminal.output import print_lines


def evaluate(
    model: Model,
    file: File = "-",
    device: Device = Device.cpu,
    storage: Storage = "runs",
    trust_code: TrustCode = False,
    columns: Columns = None,
    id_column: IdColumn = None,
    label_column: LabelColumn = None,
    threshold: Threshold = None,
    layout: TextLayout = None,
    language: Language = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    label_map: LabelNames = None,
) -> None:
    """Print a model's figures on a file as one JSON object, with the keys of a trial's `test`."""
    from jobs.run.evaluate import MetricsFailed, evaluate
    from jobs.store.location import Location

    options = Options(
        columns or (), id_column, label_column, threshold, layout, language, sheet, encoding, label_map_of(label_map)
    )
    try:
        print_lines([evaluate(model, file, options, Location.parse(storage), device.value, trust_code=trust_code)])
    except MetricsFailed as error:
        print_lines([error.figures])
        raise
