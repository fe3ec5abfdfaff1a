"""Lets the scalar functions take their arguments by the names that they have in TileLang."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from tilec.frontend.source import error


def taking(names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Gives a function of positional arguments those names, such as `"x y"`.

    It then ignores a `span`, which is TVM's source location, and the result's `dtype`, which older
    programs state.
    """
    parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names.split()]
    signature = inspect.Signature(parameters)

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def apply(*arguments: Any, span: Any = None, dtype: Any = None, **keywords: Any) -> Any:
            if (count := len(arguments) + len(keywords)) != len(parameters):
                wanted = f"{len(parameters)} argument{'s' * (len(parameters) > 1)}"
                raise error(f"{apply.__name__} takes {wanted}, but got {count}")
            return function(*(signature.bind(*arguments, **keywords).args if keywords else arguments))

        return apply

    return decorate
