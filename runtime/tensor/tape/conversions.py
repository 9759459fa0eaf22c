"""Warns of a gradient that is lost because NumPy converted a Tensor implicitly.

`np.asarray(x)`, `np.mean([x, y])` and `array[:] = x` do not dispatch on a Tensor. That is harmless
if the values are only looked at, so the warning waits until `backward` meets a plain array that was
used after such a conversion.
"""

from __future__ import annotations

import dis
import warnings
from types import FrameType
from typing import Any

from tostatic.runtime.base.errors import Location, user_location
from tostatic.runtime.staging.gradient_mode import mode

from .graph import Leaf, Track

_ITEM_STORES = {dis.opmap[name] for name in ("STORE_SUBSCR", "STORE_SLICE") if name in dis.opmap}
_warned: dict[Any, Any] = {}


def note(track: Track | None, caller: FrameType) -> None:
    """Records the user's line if NumPy is converting a Tensor that has a gradient."""
    node = None if track is None else track.node
    can_flow = node is not None and (isinstance(node, Leaf) or node.backward is not None)
    is_assertion = str(caller.f_globals.get("__name__")).startswith("numpy.testing")
    if can_flow and mode.recording and not is_assertion:
        mode.conversion = user_location()


def is_for_an_optimizer(track: Track | None, caller: FrameType) -> bool:
    """Whether SciPy's optimizers hold a result of `grad`. Their native code needs a plain array."""
    is_droppable = track is not None and track.is_droppable
    return is_droppable and str(caller.f_globals.get("__name__")).startswith("scipy.optimize.")


def is_storing_an_item(caller: FrameType) -> bool:
    """Whether the caller runs `array[i] = x`, and not `float(x)`. Both call `__float__`."""
    return caller.f_code.co_code[caller.f_lasti] in _ITEM_STORES


def warn(location: Location | None) -> None:
    """Warns, once for each line, that the conversion at `location` has dropped a gradient."""
    file, line, _ = location or ("<unknown>", 0, "")
    message = (
        f"line {line} makes a plain NumPy array of a Tensor, and no gradient passes through that. "
        "To keep the gradient, use Tensors throughout (`np.stack`, `tostatic.zeros`); to drop it "
        "without this warning, call `detach()` or `numpy()`"
    )
    warnings.warn_explicit(message, RuntimeWarning, file, line, registry=_warned)
