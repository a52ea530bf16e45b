"""A table understood as documents, or as single sentences."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from corpora import limits
from corpora.copyright_notices import without_notice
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


def as_documents(table: Table, options: Options, *, split: bool = True) -> Corpus[Document]:
    options.refuse("documents or sentences", "label_column", "threshold", "label_map")
    table, id_column, contents, notes = find_sentences(table, options)
    language = options.language or guess_language(text for text in contents if isinstance(text, str))
    documents, skipped = [], table.skipped.copy()
    for row, identifier, content in zip(table.rows, table.ids(id_column), contents, strict=True):
        if isinstance(content, str):
            texts = split_sentences(content, language) if split else [clean_sentence(content)]
        else:
            texts = [clean_sentence(table.raw_text(row, value)) for value in content]
        # Empty cells at the end only pad a short document to the width of the table.
        while texts and not texts[-1]:
            texts.pop()
        if not texts:
            skipped["empty document"] += 1
            continue
        if split and len(texts) > limits.SENTENCES:
            raise table.error(row, f"the document has {len(texts):,} sentences. The limit is {limits.SENTENCES:,}.")
        skipped["empty sentence"] += texts.count("")
        sentences = list(filter(None, texts))
        kept = without_notice(sentences) if split else sentences
        skipped["copyright notice"] += 0 if kept == sentences else 1
        documents.append(Document(identifier, tuple(kept)))
    return Corpus(tuple(documents), table.form, dict(+skipped), notes)


def read_sentences(source: str | Path, options: Options) -> Corpus[Document]:
    """Each line, cell or listed sentence as a document of its own. Nothing is split."""
    return read(source, options, _as_sentences, plain_layout="lines")


def _as_sentences(table: Table, options: Options) -> Corpus[Document]:
    corpus = as_documents(table, options, split=False)
    sentences = [
        Document(document.id if len(document.sentences) == 1 else f"{document.id}.{place}", (sentence,))
        for document in corpus.items
        for place, sentence in enumerate(document.sentences, 1)
    ]
    return replace(corpus, items=tuple(sentences))
