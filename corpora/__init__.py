"""Users' files as Document and Pair values. The names in `__all__` are the whole public surface."""

from corpora.documents import read_documents
from corpora.errors import InputError, SentlabError
from corpora.pairs import read_pairs
from corpora.values import Corpus, Document, Pair

__all__ = ["Corpus", "Document", "InputError", "Pair", "SentlabError", "read_documents", "read_pairs"]
