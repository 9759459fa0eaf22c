"""Small examples of every primitive that has one result and no effect, and Programs of them."""

import itertools
from typing import NamedTuple

import numpy as np

from tostatic.kernels.index import maximum, minimum
from tostatic.runtime.base.nests import Slot
from tostatic.runtime.ir.builder import Builder
from tostatic.runtime.ir.program import AXES, COMPLEX128, FLOAT64, Program, Type
from tostatic.runtime.ops.elementwise import ELEMENTWISE
from tostatic.runtime.ops.table import TABLE
from tostatic.runtime.saving.model import Model

from .samples import DTYPES, numbers

NAMES = sorted(set(TABLE) - {"check", "host", "call", "cond", "while", "engine"})
_SPECIAL = [0.0, 1.0, -1.0, 0.5, -2.5, 3.0, 1e-9, np.inf, -np.inf, np.nan]


class Sample(NamedTuple):
    name: str
    inputs: list
    attributes: dict


def samples(name, special=False):
    """Those on float32 or int64 come first. With `special`, also on extreme values."""
    found = _elementwise(name, special) if name in ELEMENTWISE else _structural(name, special)
    found = [Sample(name, [*map(np.array, inputs)], attributes) for inputs, attributes in found]
    usual = {np.dtype(np.float32): 0, np.dtype(np.int64): 1}
    return sorted(found, key=lambda x: min((usual.get(a.dtype, 2) for a in x.inputs), default=0))


def _ordinary(interval, dtype, seed):
    values = np.random.default_rng(seed).uniform(*interval, 6)
    if dtype.kind == "c":
        return (values + 1j * values[::-1]).astype(dtype)
    return (
        (values > np.median(values) if dtype.kind == "b" else values)
        .astype(np.int64 if dtype.kind in "iu" else dtype)
        .astype(dtype)
    )


def _extreme(dtype):
    if dtype.kind in "fc":
        return np.array(_SPECIAL, dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    limits = np.iinfo(dtype)
    return np.array(
        [0, 1, 2, 7, limits.max, limits.max - 1, limits.min, max(limits.min, -1)], dtype
    )


def _elementwise(name, special):
    primitive = ELEMENTWISE[name]
    for dtypes in primitive.loops:
        operands = [*map(_ordinary, primitive.samples, dtypes, itertools.count())]
        if name == "cast":
            yield from (
                ([abs(operands[0]) % 9], {"dtype": x}) for x in DTYPES if dtypes[0].kind != "c"
            )
            continue
        if name == "power" and dtypes[1].kind == "i":
            operands[1] = abs(operands[1])
        elif special:
            grid = np.meshgrid(*map(_extreme, dtypes))
            operands = [np.concatenate([x, y.ravel()]) for x, y in zip(operands, grid, strict=True)]
        yield operands, {}


def _structural(name, special):
    for dtype in DTYPES:
        x = numbers(3, 4, dtype=dtype)
        if special:
            x[0] = np.resize(_extreme(dtype)[::-1], 4)
            x[1, 2] = _extreme(dtype)[-1]
        yield from _STRUCTURAL[name](x)


def _combining(x, names):
    found = (ELEMENTWISE[name] for name in names.split())
    return [each for each in found if each.loops.get((x.dtype, x.dtype), object) == x.dtype]


def _on_matrices(x, *others):
    """A positive definite matrix that needs pivoting, alone and in a stack, in the dtype of `x`."""
    if x.dtype not in (FLOAT64, COMPLEX128):
        return []
    z = 2 + 1j if x.dtype == COMPLEX128 else 2
    a = np.array([[1, np.conj(z), 0], [z, 9, -1], [0, -1, 3]], x.dtype)
    operands = [a, *(numbers(*shape, dtype=x.dtype) for shape in others)]
    return [(operands, {}), ([np.stack([each, 2 * each]) for each in operands], {})]


def _on_images(dtype, shapes, *settings):
    """Small whole numbers, so that no order of addition rounds."""
    if dtype not in (np.float32, np.float64):
        return []
    arrays = [(np.arange(np.prod(x)) * 5 % 11 - 4).astype(dtype).reshape(x) for x in shapes]
    return [(arrays, {"strides": (2, 1), "padding": (1, 0), **each}) for each in settings]


def _convolving(*shapes):
    *operands, result = shapes
    settings = {"dilations": (1, 2), "groups": 2, "size": result[2:]}
    return lambda x: _on_images(x.dtype, operands, settings)


def _pooling(flag):
    settings = [{"window": (3, 2), "size": (2, 4), flag: each} for each in (False, True)]
    return lambda x: _on_images(x.dtype, [_IMAGES], *settings)


def _views(x):
    i, j, k = AXES[:3]
    for shape, *indices in [
        ((4, 3), j, i),
        ((2, 2), i + 1, 2 * j),
        ((3,), i, 2),
        ((), 1, 2),
        ((3, 4), 2 - i, j),
        ((3,), i, i),
        ((5, 3, 4), j, k),
        ((3, 2, 1), i, 0),
        ((2, 6), (6 * i + j) // 4, (6 * i + j) % 4),
        ((12,), i % 3, i // 3),
        ((2, 3, 2), j, 2 * i + k),
        ((2, 3), 1, i + j),
        ((5,), minimum(i, 2), maximum(i - 2, 0)),
        ((0, 4), i, j),
    ]:
        yield [x], {"map": tuple(indices), "shape": shape}


_ROWS, _COLUMNS = np.array([2, 0, 2, 1]), np.array([3, 3, 3, 0])
_STARTS, _ENDS = np.array([0, 1, 1]), np.array([1, 1, 3])
_INDICES, _INDPTR = np.array([2, 0, 2, 1], np.int32), np.array([0, 2, 2, 4])
_IMAGES, _FILTERS, _FEATURES = (2, 4, 4, 5), (6, 2, 3, 2), (2, 6, 2, 3)
_STRUCTURAL = {
    "constant": lambda x: [([], {"value": x})],
    "empty": lambda x: [([], {"dtype": x.dtype, "shape": (0, 2)})],
    "index": lambda x: [([], {"expression": (AXES[0] - 2) // 2 * AXES[1] + 1, "shape": (4, 2)})],
    "bounded": lambda x: [([np.int64(3)], {"lower": 0, "upper": None})],
    "view": _views,
    "write": lambda x: [
        ([x, x[:2, 2:]], {"map": (AXES[1] + 1, 2 * AXES[0]), "shape": (2, 2)}),
        ([x, x[0, 0]], {"map": (1, AXES[0]), "shape": (4,)}),
    ],
    "gather": lambda x: [([x, _ROWS, _COLUMNS], {}), ([x, 1, _COLUMNS], {}), ([x[0], 3], {})],
    "scatter": lambda x: [
        ([x, x[0], _ROWS, _COLUMNS], {"combine": combine})
        for combine in (None, *_combining(x, "add subtract multiply maximum minimum"))
    ],
    "append": lambda x: [([x, x[1]], {}), ([x[0, :0], x[1, 1]], {})],
    "reduce": lambda x: [
        ([operand], {"axes": axes, "combine": combine})
        for combine in _combining(x, "add multiply maximum minimum logical_or logical_xor")
        for operand, axes in [(x, (1,)), (x[2:], (0, 1)), (x[:0], (0,))]
    ],
    "arg_reduce": lambda x: [
        ([x], {"axis": axis, "combine": combine})
        for axis, combine in enumerate(_combining(x, "maximum minimum"))
    ],
    "scan": lambda x: [
        ([x], {"axis": 1, "combine": each}) for each in _combining(x, "add maximum")
    ],
    "matmul": lambda x: [([x, x[2:].T], {}), ([x[None, :, :0], x[None, :0]], {})],
    **dict.fromkeys(["det", "det_sign", "log_abs_det", "cholesky"], _on_matrices),
    "solve": lambda x: _on_matrices(x, (3, 2)),
    "sort": lambda x: [([x], {"positions": flag}) for flag in (False, True)],
    "nonzero": lambda x: [([x[2] != x[2, 0]], {"count": int(np.sum(x[2] != x[2, 0]))})],
    "segment_reduce": lambda x: [
        ([x, _STARTS, _ENDS], {"combine": each}) for each in _combining(x, "add maximum")
    ],
    "segment_spread": lambda x: [([x, _STARTS, _ENDS], {"count": 4})],
    "convolution": _convolving(_IMAGES, _FILTERS, _FEATURES),
    "convolution_transpose": _convolving(_FEATURES, _FILTERS, _IMAGES),
    "convolution_filters": _convolving(_IMAGES, _FEATURES, _FILTERS),
    "max_pool": _pooling("positions"),
    "average_pool": _pooling("exclusive"),
    "sparse_product": lambda x: [
        ([x[0], _INDICES[: x.shape[1]], _INDPTR, x], {"rows": 4, "by_rows": flag})
        for flag in (True, False)
    ],
}


def model_of(chosen, persistable=()):
    """A model that gives each sample's result, and the arrays to call it with.

    The inputs at the positions in `persistable` are weights.
    """
    program, weights, fed = Program(), {}, {}
    block, builder = program.global_block(), Builder(program)
    for name, arrays, attributes in chosen:
        inputs = [builder.variable(Type(x.dtype, x.shape), "x") for x in arrays]
        for position, (variable, array) in enumerate(zip(inputs, arrays, strict=True)):
            variable.persistable = position in persistable
            if variable.persistable:
                weights[variable.name] = np.array(array, order="C")
            else:
                fed[variable] = np.array(array, order="C")
        block.parameters += inputs
        block.results.append(builder.emit(TABLE[name], *inputs, **attributes))
    arguments = {"arrays": [*map(Slot, range(len(fed)))]}
    result = [*map(Slot, range(len(chosen)))]
    return Model("samples", program, weights, [*fed], arguments, result), [*fed.values()]


def assert_close(actual, expected, message="", near_zero=False):
    """To the precision of a runtime's maths library, which `near_zero` is not relative."""
    if np.asarray(expected).dtype.kind not in "fc":
        np.testing.assert_array_equal(actual, expected, message, strict=True)
    else:
        limits = np.finfo(expected.dtype)
        tolerances = {
            "rtol": (256 if expected.dtype.kind == "c" else 32) * float(limits.eps),
            "atol": float(limits.eps) ** (2 - near_zero) * 2,
        }
        np.testing.assert_allclose(actual, expected, **tolerances, err_msg=message, strict=True)
