"""The assertions of `np.testing`, as host ops that have no result."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .host_calls import plain_arguments, run_on_host

SUPPORTED = """assert_allclose assert_almost_equal assert_approx_equal assert_array_almost_equal
    assert_array_equal assert_array_less assert_equal""".split()


def is_assertion(function: Any) -> bool:
    name = getattr(function, "__name__", "")
    return name in SUPPORTED and getattr(sys.modules.get("numpy.testing"), name, None) is function


def call_assertion(
    function: Callable[..., None], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> None:
    def run(*real_args: Any, **real_kwargs: Any) -> tuple[()]:
        function(*real_args, **real_kwargs)
        return ()

    name = f"numpy.testing.{function.__name__}"
    args, kwargs = plain_arguments(name, (tuple(args), dict(kwargs)))
    run_on_host(name, run, args, kwargs, (), raises=(AssertionError,))
