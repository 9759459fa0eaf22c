"""`Wrapper`, the base class through which the layers below `Tensor` recognise one."""

from __future__ import annotations

from typing import Any


class Wrapper:
    """The base class of `Tensor`: an object around one array, real or staged."""

    __slots__ = ("_data",)
    _data: Any

    @staticmethod
    def _wrap(data: Any) -> Wrapper:
        """A plain Tensor around `data`, with no copy and no gradient."""
        raise NotImplementedError
