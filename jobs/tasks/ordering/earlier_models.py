"""The models that a trial builds on: that of its pretraining, or an ensemble's seeds."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from coherence.saved import check_model
from corpora.errors import InputError, SentlabError, Unreadable
from jobs.store.job_files import JobFiles, Result


@contextmanager
def earlier_model(files: JobFiles, what: str) -> Iterator[tuple[Result, Path]]:
    """The result and, on this machine, the whole model. `what` names it in a message, as in "Its pretraining"."""
    if not (result := files.result()):
        failure = files.failure()
        raise SentlabError(f"{what} failed: {failure.error}" if failure else f"{what} has not finished.")
    again = f"To train it again, delete {files.folder}."
    if not result.model.exists():
        raise SentlabError(f"{what} has lost its model. {again}")
    with result.model.reading() as folder:
        try:
            check_model(folder)
        except Unreadable:
            raise
        except InputError as error:
            raise SentlabError(f"{what} has a damaged model. {error} {again}") from error
        yield result, folder
