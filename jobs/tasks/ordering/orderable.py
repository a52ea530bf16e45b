"""The documents that a model can be trained or judged on."""

from dataclasses import replace

from corpora import Corpus, Document
from corpora.documents import as_documents
from corpora.options import Options
from corpora.table import Table


def as_orderable(table: Table, options: Options) -> Corpus[Document]:
    corpus = as_documents(table, options)
    kept = tuple(document for document in corpus.items if len(document.sentences) > 1)
    if len(kept) == len(corpus.items):
        return corpus
    return replace(corpus, items=kept, skipped={**corpus.skipped, "only one sentence": len(corpus.items) - len(kept)})
