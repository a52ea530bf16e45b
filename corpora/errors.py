"""The exceptions that sentlab raises on purpose."""

import errno


class SentlabError(Exception):
    """A failure whose message is complete: the command line prints it without a traceback."""


class InputError(SentlabError):
    """A file, setting or model that the user must correct. The command line exits with status 2."""


class Unreadable(InputError):
    """A stored model that may be whole, but is of a newer format or closed to this user."""


def first_line(error: BaseException) -> str:
    """Returns the part of a library's error that fits into a message of ours."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


def is_disk_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)
