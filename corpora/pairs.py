"""A table understood as pairs of texts, with labels that say "paraphrase" or "not a paraphrase"."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from corpora import columns
from corpora.columns import LABEL_WORDS, NAMES_AN_ID, number_of
from corpora.errors import InputError
from corpora.options import Column, LabelMap, Options, option
from corpora.reading import read
from corpora.table import ABSENT, Row, Table
from corpora.text import normalise, word_count
from corpora.values import Corpus, Pair

_TRIPLET = (
    ("anchor", "query", "question", "sent0"),
    ("positive", "pos", "sent1"),
    ("negative", "neg", "hardneg", "hardnegative"),
)
_NO_PAIRS = {
    "xml": "is XML, from which no pairs are read. Save them as a table, such as CSV.",
    "eos": "holds documents (sentences joined by <eos>), not pairs.",
    "conllu": "is CoNLL-U, which holds documents, not pairs.",
    **dict.fromkeys(
        ("text", "id list", "labelled lines"),
        "is plain text. Pairs need two columns, separated by tabs, commas or semicolons. "
        f"If every line has them, give {option('no_header')}.",
    ),
}
_AS_TRIPLETS = "Three are read as an anchor, its paraphrase and a text that is none."

_CLASS = re.compile(r"(not?|non)?(?:paraphrase|duplicate|equivalent|similar|same|match)")
_OTHER_CLASSES = {"accept": 1, "reject": 0, "different": 0, "differentmeaning": 0}
_LONGEST_LABEL = 30  # characters
_WITHHELD = -1  # so the hub's data sets mark a label that they keep back
_FLOAT32_ERROR = 1e-7  # stored as float32, 3.8 comes back as 3.79999995, also in the CSV or JSON made from it


class _Layout(NamedTuple):
    id: int | None
    texts: list[int]  # two, or the three of a triplet
    label: int | None


def read_pairs(
    path: str | Path,
    *,
    columns: Sequence[Column] = (),
    id_column: Column | None = None,
    label_column: Column | None = None,
    threshold: float | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    label_map: LabelMap | None = None,
    header: bool | None = None,
) -> Corpus[Pair]:
    """Reads a file, a folder, a glob, hf://… or "-" for standard input. Raises InputError if it holds no pairs."""
    options = Options(
        columns, id_column, label_column, threshold, sheet=sheet, encoding=encoding, label_map=label_map, header=header
    )
    return read(path, options, as_pairs)


def as_unlabelled_pairs(table: Table, options: Options) -> Corpus[Pair]:
    """Returns the pairs to predict, also those with an empty text. Labels play no part, and so are no fault."""
    return as_pairs(table, options, labelled=False)


def as_pairs(table: Table, options: Options, *, labelled: bool = True) -> Corpus[Pair]:
    options.refuse("pairs", "layout", "language")
    if table.format in _NO_PAIRS:
        raise InputError(f"{table.path}: {_NO_PAIRS[table.format]}")
    if len(options.columns) not in (0, 2, 3):
        raise InputError(f"A pair has 2 columns of text, but {option('columns')} names {len(options.columns)}.")
    if len(options.columns) == 3:
        options.refuse("triplets", "label_column", "threshold", "label_map")
    layout = _layout(table, options, labelled)
    notes = _unread(table, layout, options, labelled)
    if not labelled:
        table = table.with_empty_records()
    is_triplet = len(layout.texts) == 3
    rows, pairs, skipped = [], [], table.skipped.copy()
    for row, identifier in zip(table.rows, table.ids(layout.id), strict=True):
        first, *others = (_text(table, row, column, place) for place, column in enumerate(layout.texts))
        for place, other in enumerate(others, 1):
            if (first and other) or not labelled:
                rows.append(row)
                pairs.append((f"{identifier}.{place}" if is_triplet else identifier, first, other, place))
            else:
                skipped["empty text"] += 1
    labels: Sequence[int | None] = [None] * len(pairs)
    if labelled and is_triplet:
        labels = [int(place == 1) for *_, place in pairs]
    elif labelled and layout.label is not None and pairs:
        # A row that is left out has no say in what the labels mean.
        labels = _read_labels(replace(table, rows=rows), layout.label, options)
        notes += _notes_on(labels, options.threshold)
    items = tuple(Pair(*parts[:3], label) for parts, label in zip(pairs, labels, strict=True))
    return Corpus(items, table.format, dict(skipped), notes)


def _text(table: Table, row: Row, column: int, place: int) -> str:
    value = row.cell(column)
    if value is ABSENT:
        raise table.error(row, f"the {('first', 'second', 'third')[place]} text is missing.")
    return table.text(row, value[0] if isinstance(value, list) and len(value) == 1 else value)


# Which columns hold the pairs


def _layout(table: Table, options: Options, labelled: bool) -> _Layout:
    # Texts seldom hold tabs, so past the columns that the user has numbered, rows may differ.
    is_ragged = table.format == "tsv" and bool(options.columns)
    if table.header is None and not is_ragged:
        _check_widths(table, Counter(len(row.cells) for row in table.rows).most_common(1)[0][0])
    layout = _by_content(table, options, labelled) if table.header is None else _by_name(table, options)
    if table.delimited:
        _check_used_columns(table, layout)
    return layout


def _check_widths(table: Table, width: int) -> None:
    for row in table.rows:
        if len(row.cells) < width or any(table.scalar(row, column) for column in range(width, len(row.cells))):
            raise _wrong_width(table, row, width)


def _check_used_columns(table: Table, layout: _Layout) -> None:
    """Refuses a row that lacks a column in use. Only a label after the texts shows that no lost cell shifted them."""
    used = [column for column in (layout.id, layout.label, *layout.texts) if column is not None]
    is_checked = layout.label is not None and layout.label > max(layout.texts)
    width = table.width if table.header and not is_checked else max(used) + 1
    for row in table.rows:
        if len(row.cells) < width:
            raise _wrong_width(table, row, width)


def _wrong_width(table: Table, row: Row, width: int) -> InputError:
    advice = "A text that holds the separator or a line break must be in double quotes."
    if table.format == "tsv" and table.header is None:
        advice += f" If only unused columns differ, number the others with {option('columns')} and --label-column."
    return table.error(row, f"expected {width} values, as in a table of pairs, but found {len(row.cells)}. {advice}")


def _by_name(table: Table, options: Options) -> _Layout:
    id_column = columns.given(table, options.id_column, columns.ID)
    texts = [columns.locate(table, column) for column in options.columns]
    if len(texts) == 3:
        return _Layout(id_column, texts, None)
    label = columns.given(table, options.label_column, columns.LABEL)
    triplet = [column for names in _TRIPLET if (column := columns.find(table, names)) is not None]
    if len(triplet) == 3 and not texts and label is None:
        return _Layout(id_column, triplet, None)
    texts = texts or columns.numbered_texts(table)
    if len(texts) > 2:
        raise InputError(
            f"{table.path}: has {len(texts)} columns of sentences, so it holds documents, not pairs. "
            f"To make pairs of them, name two with {option('columns')}. {_AS_TRIPLETS}"
        )
    if len(texts) < 2:
        raise InputError(
            f"{table.path}: no pair of texts found in its columns ({columns.listed(table)}). "
            f"Call them text1 and text2, or name both with {option('columns')}."
        )
    if options.label_column is None and label in texts:  # as in a pair of columns "original" and "paraphrase"
        label = columns.find(table, [name for name in columns.LABEL if columns.find(table, [name]) not in texts])
    return _Layout(id_column, texts, label)


def _unread(table: Table, layout: _Layout, options: Options, labelled: bool) -> tuple[str, ...]:
    """Returns a note that names the other columns which could be a text or the label.

    They are refused instead where the pairs would otherwise lose their labels, or take the wrong ones.
    """
    lacks_labels = labelled and layout.label is None and len(layout.texts) == 2
    rows = table.rows if lacks_labels else columns.sample_rows(table)
    others = columns.values_by_path(table, rows, [layout.id, layout.label, *layout.texts])
    texts = (
        [] if options.columns else [path for path, values in others.items() if columns.look_like_texts(values[:200])]
    )
    seeks_labels = labelled and options.label_column is None
    kinds = {path: set(values) for path, values in others.items() if seeks_labels and not NAMES_AN_ID.search(path)}
    likely = [path for path, values in kinds.items() if _are_labels(values, options)]
    if likely and (lacks_labels or (layout.label is not None and _is_a_question(table, layout.label))):
        raise InputError(
            f"{table.path}: {columns.quoted(likely)} looks like labels. "
            f"Name the column of the labels with {option('label_column')}, or remove one that holds none."
        )
    possible = [path for path, values in kinds.items() if _could_be_labels(values)]
    if not (names := list(dict.fromkeys([*texts, *likely, *possible]))):
        return ()
    if lacks_labels and not options.columns:
        raise InputError(
            f"{table.path}: has no column with a usual name for labels, and {columns.quoted(names)} could hold them or "
            f"a further text. Name the labels with {option('label_column')}, or the texts with --column. {_AS_TRIPLETS}"
        )
    return (f"did not read {columns.quoted(names)}. To choose, give {option('columns')} or --label-column.",)


def _are_labels(values: set[str], options: Options) -> bool:
    """Says whether the distinct values are labels, or are what the user's label map or threshold is for."""
    if options.threshold is not None and all(number_of(value) is not None for value in values):
        return True
    if options.label_map and not _by_key(options.label_map).keys().isdisjoint(map(_key_of, values)):
        return True
    return None not in map(label_of, values - {"ignore"})  # Prodigy's third answer


def _could_be_labels(values: set[str]) -> bool:
    """Says whether the distinct values are a few classes, or grades."""
    numbers = [number for value in values if (number := number_of(value)) is not None]
    if len(numbers) == len(values):
        return 1 < len(values) <= 11 or not all(number.is_integer() for number in numbers)
    return 1 < len(values) <= 5 and all(word_count(value) <= 3 for value in values)


def _is_a_question(table: Table, column: int) -> bool:
    """Says whether a column names what was asked, as Prodigy's `label` does, and leaves the answer to another."""
    values = set(table.values(column))
    has_answers = "answer" in map(columns.fold, table.header or ())
    return has_answers or (len(values) == 1 and not any(map(columns.is_label_or_number, values)))


def _by_content(table: Table, options: Options, labelled: bool) -> _Layout:
    filled = {column: values for column in range(table.width) if (values := table.values(column))}
    mapped = _by_key(options.label_map)
    worded = [
        column
        for column, values in filled.items()
        if not _look_like_labels(values)
        and any(number_of(value) is None and _key_of(value) not in mapped for value in values)
    ]
    # Ids and unknown labels may be words too, but only texts have several.
    spaced = [column for column in worded if any(word_count(value) > 1 for value in filled[column])]
    texts = [columns.locate(table, column) for column in options.columns] or (spaced if len(spaced) >= 2 else worded)
    if len(texts) != 2 and not options.columns:
        advice = f"Give their numbers with {option('columns')}. {_AS_TRIPLETS}"
        raise table.error(table.rows[0], f"pairs have 2 columns of text, but this file has {len(texts)}. {advice}")

    id_column, label = columns.given(table, options.id_column), columns.given(table, options.label_column)
    rest = [column for column in filled if column not in (*texts, id_column, label)]
    if id_column is None and rest and rest[0] < texts[0] and columns.look_like_ids(filled[rest[0]]):
        could_be_labels = all(label_of(value) is not None for value in filled[rest[0]])
        if label is not None or not could_be_labels or any(_look_like_labels(filled[column]) for column in rest[1:]):
            id_column = rest.pop(0)
    if label is not None or len(texts) == 3 or not labelled:
        return _Layout(id_column, texts, label)
    candidates = [column for column in rest if any(_key_of(value) in mapped for value in filled[column])]
    candidates = candidates or [column for column in rest if _look_like_labels(filled[column])] or rest
    if len(candidates) > 1:
        numbers = " and ".join(str(column + 1) for column in candidates)
        advice = f"Give its number with {option('label_column')}."
        raise table.error(table.rows[0], f"cannot tell which of columns {numbers} is the label. {advice}")
    return _Layout(id_column, texts, candidates[0] if candidates else None)


# Labels


def label_of(value: str) -> int | None:
    """Returns what a usual spelling or a usual name of a class means."""
    if len(value) > _LONGEST_LABEL:
        return None
    if (key := _key_of(value)) in (0, 1):
        return int(key)
    if named := _CLASS.fullmatch(name := columns.fold(value)):
        return 0 if named[1] else 1
    return _OTHER_CLASSES.get(name)


def _look_like_labels(values: Sequence[str]) -> bool:
    """Says whether half are labels, so that a mistyped one is reported instead of hiding its column."""
    return bool(values) and 2 * sum(label_of(value) is not None for value in values) >= len(values)


def _key_of(value: str) -> str | float:
    """Returns what the spellings of a label share. YAML makes 1 of a spec's `yes`, so such words count as numbers."""
    number = number_of(value)
    return LABEL_WORDS.get(value.casefold(), value.casefold()) if number is None else number


def _by_key(label_map: LabelMap | None) -> dict[str | float, int | None]:
    mapped: dict[str | float, int | None] = {}
    for name, label in (label_map or {}).items():
        if mapped.setdefault(_key_of(normalise(str(name))), label) != label:
            raise InputError(f"{option('label_map')} gives {name!r} and another spelling of it different labels.")
    return mapped


def _read_labels(table: Table, column: int, options: Options) -> list[int | None]:
    """Returns a label for each row, or None where its cell is empty."""
    names = _class_names(table, column, options)
    mapped = _by_key(options.label_map)
    keys = {_key_of(value) for value in set(table.values(column))}
    if keys == {_WITHHELD} and _WITHHELD not in mapped:
        return [None] * len(table.rows)
    if options.threshold is not None and _WITHHELD not in mapped:
        _refuse_withheld_scores(table, column, keys)
    labels: list[int | None] = []
    for row in table.rows:
        value = table.scalar(row, column)
        value = names.get(value, value)
        if not value:
            labels.append(None)
        elif mapped and _key_of(value) in mapped:
            labels.append(mapped[_key_of(value)])
        elif options.threshold is not None:
            labels.append(_at_least(table, row, value, options.threshold))
        elif mapped:
            raise table.error(row, f"the label {value!r} is not among those of {option('label_map')}. Name them all.")
        else:
            labels.append(_usual(table, row, column, value))
    return labels


def _class_names(table: Table, column: int, options: Options) -> dict[str, str]:
    """Returns the name of each number of a ClassLabel column, unless the user's map or threshold goes by numbers."""
    classes = table.class_names.get(table.header[column], ()) if table.header else ()
    names = {str(number): name for number, name in enumerate(classes)}
    given = {str(name).casefold() for name in options.label_map or ()}
    by_numbers = not given.isdisjoint(names) and given.isdisjoint(name.casefold() for name in classes)
    if by_numbers and any(_key_of(name) == 1 - int(number) for number, name in names.items()):
        # In YAML, `yes: 1` and `1: 1` are the same.
        raise InputError(
            f"{table.path}: its classes from 0 are {columns.quoted(classes)}, so {option('label_map')} could mean "
            "their names or their numbers. Give the names, in a spec within quotes."
        )
    return {} if by_numbers or options.threshold is not None else names


def _notes_on(labels: Sequence[int | None], threshold: float | None) -> tuple[str, ...]:
    """Returns a note if a column of labels has none, or has only one class."""
    given = [label for label in labels if label is not None]
    if not given:
        return ("its labels are all empty or withheld (-1), so its pairs have none.",)
    if len(set(given)) > 1 or len(given) == 1:
        return ()
    which = "every" if given[0] else "no"
    cause = "" if threshold is None else f", as {which} score reaches the threshold of {threshold:g}"
    return (f"one class is empty: {which} pair is a paraphrase{cause}.",)


def _usual(table: Table, row: Row, column: int, value: str) -> int:
    if (label := label_of(value)) is not None:
        return label
    if number_of(value) is not None and _are_grades(table.values(column)):
        raise table.error(
            row,
            f"{value!r} is a graded score, not a label. Scores need a threshold: "
            f"give the lowest that counts as a paraphrase with {option('threshold')}.",
        )
    raise table.error(
        row,
        f"unknown label {value!r}. Labels are 1/0, P/NP, true/false, yes/no or sí/no. "
        f"For others, give each as NAME=1, NAME=0 or NAME=null with {option('label_map')}.",
    )


def _at_least(table: Table, row: Row, value: str, threshold: float) -> int:
    if (score := number_of(value)) is None:
        raise table.error(row, f"{value!r} is not a number, so the threshold can't apply to it.")
    return int(score >= threshold or math.isclose(score, threshold, rel_tol=_FLOAT32_ERROR))


def _refuse_withheld_scores(table: Table, column: int, keys: set[str | float]) -> None:
    """Refuses a -1 on a scale that goes above 1 and has no other negative score, which hardly starts there."""
    scores = [key for key in keys if not isinstance(key, str)]
    if [score for score in scores if score < 0] == [_WITHHELD] and max(scores) > 1:
        row = next(row for row in table.rows if number_of(table.scalar(row, column)) == _WITHHELD)
        raise table.error(
            row, f"-1 may be a score or a withheld label. Give -1=0 or -1=null with {option('label_map')}."
        )


def _are_grades(values: Sequence[str]) -> bool:
    """Says whether the values are a scale. A lone 2 or -1 among ones and zeros is a slip or a third class."""
    others = {number for value in values if (number := number_of(value)) not in (None, 0, 1)}
    return len(others) > 1 or any(not number.is_integer() for number in others if number is not None)
