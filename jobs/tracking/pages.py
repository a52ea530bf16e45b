"""MLflow answers a search a page at a time, and leaves out what is deleted unless it is asked for."""

from collections.abc import Callable, Iterator
from typing import Any


def every(search: Callable[..., Any], *arguments: Any) -> Iterator[Any]:
    page = search(*arguments)
    yield from page
    while page.token:
        page = search(*arguments, page_token=page.token)
        yield from page


def any_stage() -> int:
    from mlflow.entities import ViewType

    return int(ViewType.ALL)


def is_active(entity: Any) -> bool:
    return bool(entity.lifecycle_stage == "active")
