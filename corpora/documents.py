"""A table understood as documents, or as single sentences."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from corpora import limits
from corpora.copyright_notices import with_notice_blanked
from corpora.corpus import Corpus
from corpora.options import Column, Layout, Options
from corpora.reading import read
from corpora.running_text import clean_sentence, guess_language, split_sentences
from corpora.sentence_columns import find_sentences
from corpora.table import Table
from corpora.values import Document


def read_documents(
    path: str | Path,
    *,
    columns: Sequence[Column] = (),
    id_column: Column | None = None,
    layout: Layout | None = None,
    language: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
) -> Corpus[Document]:
    """Read a file, a folder, a glob, hf://… or "-" for standard input. Raises InputError if it holds no documents."""
    options = Options(columns, id_column, layout=layout, language=language, sheet=sheet, encoding=encoding)
    return read(path, options, as_documents)


def read_as_given(source: str | Path, options: Options) -> Corpus[Document]:
    """For answers that must line up with the input: a document for each record, and each sentence in its place."""
    return read(source, options, _as_given, empty_text_file=lambda name: Document(name, ()))


def as_documents(table: Table, options: Options) -> Corpus[Document]:
    return _without_gaps(_as_given(replace(table, empty_records=frozenset()), options))


def _without_gaps(corpus: Corpus[Document]) -> Corpus[Document]:
    documents = tuple(
        document if all(document.sentences) else Document(document.id, tuple(filter(None, document.sentences)))
        for document in corpus.items
        if document.sentences
    )
    empty = Counter({"empty document": len(corpus.items) - len(documents)})
    return replace(corpus, items=documents, skipped=dict(Counter(corpus.skipped) + empty))


def _as_given(table: Table, options: Options, *, split: bool = True) -> Corpus[Document]:
    """An empty record has no sentences, and a sentence that is left out is an empty string."""
    options.refuse("documents or sentences", "label_column", "threshold", "label_map")
    table, id_column, contents, notes = find_sentences(table, options)
    language = options.language or guess_language(text for text in contents if isinstance(text, str))
    table, filled = table.with_empty_records(), iter(contents)
    contents = [() if row.line in table.empty_records else next(filled) for row in table.rows]
    documents, skipped = [], table.skipped.copy()
    for row, identifier, content in zip(table.rows, table.ids(id_column), contents, strict=True):
        if isinstance(content, str):
            texts = split_sentences(content, language) if split else [clean_sentence(content)]
        else:
            texts = [clean_sentence(table.raw_text(row, value)) for value in content]
        # Empty cells at the end only pad a short document to the width of the table.
        while texts and not texts[-1]:
            texts.pop()
        if split and len(texts) > limits.SENTENCES:
            raise table.error(row, f"the document has {len(texts):,} sentences. The limit is {limits.SENTENCES:,}.")
        skipped["empty sentence"] += texts.count("")
        if split:
            sentences = list(filter(None, texts))
            if (blanked := with_notice_blanked(sentences)) != sentences:
                skipped["copyright notice"] += 1
                remaining = iter(blanked)
                texts = [next(remaining) if text else "" for text in texts]
        documents.append(Document(identifier, tuple(texts)))
    return Corpus(tuple(documents), table.form, dict(+skipped), notes)


def read_sentences(source: str | Path, options: Options) -> Corpus[Document]:
    """Each line, cell or listed sentence as a document of its own. Nothing is split."""
    return read(source, options, _as_sentences, plain_layout="lines")


def _as_sentences(table: Table, options: Options) -> Corpus[Document]:
    corpus = _as_given(table, options, split=False)
    sentences = [
        Document(document.id if len(document.sentences) == 1 else f"{document.id}.{place}", (sentence,))
        for document in corpus.items
        for place, sentence in enumerate(document.sentences, 1)
        if sentence
    ]
    return replace(_without_gaps(corpus), items=tuple(sentences))
