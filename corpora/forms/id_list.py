"""The folders of Logeswaran et al.: split/NAME lists ids, and txt_tokenized/ has a file for each, a sentence a line."""

from collections import Counter
from pathlib import Path

from corpora.forms.decoding import decode
from corpora.sources import File
from corpora.table import Row, Table, error_at, filled_lines


def parse(file: File, text: str, encoding: str | None) -> Table | None:
    if file.path is None or (parent := file.path.absolute().parent).name != "split":
        return None
    if not (folder := parent.parent / "txt_tokenized").is_dir():
        return None
    rows = []
    notes: list[str] = []
    for number, line in filled_lines(text).items():
        identifier = line.strip()
        names = (f"a{identifier}.txt", identifier, f"{identifier}.txt")  # the first is NIPS's
        path = next((folder / name for name in names if (folder / name).is_file()), None)
        if path is None or Path(identifier).name != identifier:
            raise error_at(file.name, number, f"{folder} has no file for the id {identifier!r}.")
        content, file_notes = decode(str(path), File(str(path), path).read(), encoding)
        notes += [f"{path.name}: {note}" for note in file_notes]
        rows.append(Row(number, (identifier, list(filled_lines(content).values()))))
    return Table(file.name, "id list", ("id", "sentences"), rows, Counter(), tuple(notes))
