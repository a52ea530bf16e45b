"""The exceptions that sentlab raises on purpose."""


class SentlabError(Exception):
    """A failure whose message is complete: the command line prints it without a traceback."""


class InputError(SentlabError):
    """A file, setting or model that the user must correct. The command line exits with status 2."""


class Unreadable(InputError):
    """A stored model that may be whole, but is of a newer format or closed to this user."""


def first_line(error: BaseException) -> str:
    """The part of a library's error that fits into a message of ours."""
    return str(error).strip().partition("\n")[0] or type(error).__name__
