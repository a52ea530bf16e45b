"""A model of sentlab's on the Hugging Face hub, by OWNER/NAME[@REVISION]."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from corpora.errors import InputError, Unreadable, first_line
from jobs.registry import tasks
from jobs.task import Task

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*(@\w[\w./-]*)?", re.ASCII)


class NotOnTheHub(InputError):
    """The hub or its cache does not give what was asked for."""


def is_hub_id(name: str) -> bool:
    return _HUB_ID.fullmatch(name) is not None and ".." not in name


def hub_folder(name: str) -> Path:
    """The model's folder in the hub's cache. Nothing but its record is fetched until that is known to be ours."""
    from huggingface_hub import snapshot_download

    repository, _, revision = name.partition("@")
    with _asking_the_hub():
        task, folder = _fetch_record(repository, revision or None)
    try:
        task.describe(folder)
    except Unreadable:
        raise
    except InputError as error:
        cause = str(error).replace(str(folder), name)
        raise InputError(f"{name} on the hub is not a model of sentlab's: {cause}") from error
    with _asking_the_hub():
        # The folder is named by the record's commit, which a branch may have moved on from by now.
        return Path(snapshot_download(repository, revision=folder.name))


def _fetch_record(repository: str, revision: str | None) -> tuple[Task, Path]:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    unanswered = None
    for task in tasks().values():
        try:
            return task, Path(hf_hub_download(repository, task.model_record, revision=revision)).parent
        except LocalEntryNotFoundError as error:  # the cache may still have another task's record
            unanswered = error
        except EntryNotFoundError:
            continue
    if unanswered:
        cause = first_line(unanswered.__cause__ or unanswered)
        raise NotOnTheHub(f"The hub can't be asked, and its cache has no such model of sentlab's ({cause}).")
    records = " or ".join(task.model_record for task in tasks().values())
    raise InputError(
        f"{repository} on the hub is not a model of sentlab's: it has no {records}. "
        "Give one that `sentlab export` wrote, or train from this one in a spec."
    )


@contextmanager
def _asking_the_hub() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # the hub's client and its HTTP library share no exception
        if isinstance(error, OSError) and error.filename:
            raise  # the cache's disk is at fault
        raise NotOnTheHub(
            f"The hub does not give it ({first_line(error)}). A private or gated model needs `hf auth login`."
        ) from error
