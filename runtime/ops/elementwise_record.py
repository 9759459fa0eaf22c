"""The record of an elementwise op, and the functions that define one."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from tostatic.kernels.ir import DType, FastPath, ScalarFunction
from tostatic.kernels.scalar import DTYPES, suffix
from tostatic.runtime.ir.program import BOOL, FLOAT32, Type

from .table import Primitive, require

Loops: TypeAlias = Mapping[tuple[DType, ...], DType]
"""The result dtype for each tuple of operand dtypes, like the loops of a ufunc."""
Code: TypeAlias = str | Callable[..., str]
"""The C and CUDA code of an op: a template, a helper's name, or a function.

A template is an expression over `{0}`, `{1}`..., in which `$T` is the suffix of the first operand's
dtype and `$R` that of its real part. A bare name `f` stands for the helper call `ts_f_$T({0},
...)`. A function gives the finished expression from the operand dtypes and the attributes.
"""

ELEMENTWISE: dict[str, Elementwise] = {}


@dataclass(frozen=True, eq=False, repr=False)
class Elementwise(Primitive):
    """An op on operands that each have the result's shape or are scalars.

    loops
        The result dtype for each tuple of operand dtypes. Nothing is promoted: operands arrive
        cast to one of these. An op with a `dtype` attribute has that dtype instead.
    code
        By the kind of the first operand: "bool", "integer", "half", "real" or "complex".
        Without "half", float16 is computed as float32 and rounded, as NumPy does.
    cost
        Rough time for one real element, in additions.
    samples
        The interval of each operand in which the op is most interesting and well defined.
    ulps
        How far a real result on the CPU may lie from the true one, in last places; 0 if it is
        exactly NumPy's. On a GPU, the bounds of CUDA's maths library apply instead.
    fast_paths
        By kind, like `code`: the `code` and `excluded` of a `FastPath`.
    vector_code
        Gives `ScalarFunction.vector_code` from the operand dtypes and the attributes.
    """

    loops: Loops = field(default_factory=dict)
    code: Mapping[str, Code] = field(default_factory=dict)
    cost: int = 1
    samples: tuple[tuple[float, float], ...] = ()
    ulps: int = 0
    fast_paths: Mapping[str, tuple[Code, Code]] = field(default_factory=dict)
    vector_code: Callable[..., str | None] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        ELEMENTWISE[self.name] = self

    def supports(self, *operand_dtypes: DType) -> bool:
        return operand_dtypes in self.loops

    def scalar_function(self, *operand_dtypes: DType, **attributes: Any) -> ScalarFunction:
        """The loop IR's function for this op on operands of these dtypes."""
        result = self.infer(*map(Type, operand_dtypes), **attributes).dtype
        first = operand_dtypes[0]
        kind = _kind(first)
        widened = kind == "half" and kind not in self.code
        if widened:
            kind, first = "real", FLOAT32

        def spelled(code: Code, dtype: DType = result) -> str:
            if callable(code):
                text = code(*operand_dtypes, **attributes)
            else:
                text = _expand(code, first, len(operand_dtypes))
            is_rounded = widened and dtype == np.float16
            return _as_operand(f"ts_f32_to_f16({text})" if is_rounded else text)

        cost = self.cost * (4 if kind == "complex" else 1) + (4 if widened else 0)
        vector = self.vector_code(*operand_dtypes, **attributes) if self.vector_code else None
        fast = self.fast_paths.get(kind)
        return ScalarFunction(
            self.name,
            operand_dtypes,
            result,
            spelled(self.code[kind]),
            cost,
            vector and spelled(vector),
            fast and FastPath(spelled(fast[0]), spelled(fast[1], BOOL)),
        )


def _kind(dtype: DType) -> str:
    kinds = {"b": "bool", "i": "integer", "u": "integer", "f": "real", "c": "complex"}
    return "half" if dtype == np.float16 else kinds[dtype.kind]


def part_dtype(dtype: DType) -> DType:
    """The dtype of a value's real part."""
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype


def _expand(code: str, dtype: DType, count: int) -> str:
    """A `Code` template or helper name, spelled for `count` operands of `dtype`."""
    if code.isidentifier():
        code = f"ts_{code}_$T({', '.join(f'{{{position}}}' for position in range(count))})"
    return code.replace("$T", suffix(dtype)).replace("$R", suffix(part_dtype(dtype)))


def _as_operand(text: str) -> str:
    """A C expression in parentheses, unless it is one call, one operand or has them already."""
    outermost, removed = text, 1
    while removed:
        outermost, removed = re.subn(r"\([^()]*\)", "@", outermost)
    return text if re.fullmatch(r"\w*@|\{\d\}", outermost) else f"({text})"


def loops_of(ufunc: np.ufunc, output: int = 0) -> Loops:
    """NumPy's own loops for a ufunc, on the dtypes that generated code can hold."""
    loops: dict[tuple[DType, ...], DType] = {}
    for signature in ufunc.types:
        operands, results = (tuple(map(np.dtype, side)) for side in signature.split("->"))
        if all(dtype in DTYPES for dtype in operands + results):
            loops.setdefault(operands, results[output])  # `longlong` equals the earlier int64
    return loops


def define(
    name: str,
    evaluate: Callable[..., Any],
    loops: Loops,
    *,
    every: Code | None = None,
    cost: int = 1,
    samples: tuple[tuple[float, float], ...] = (),
    ulps: int = 0,
    fast_paths: Mapping[str, tuple[Code, Code]] = {},
    vector_code: Callable[..., str | None] | None = None,
    **code: Code,
) -> Elementwise:
    """Defines an elementwise op. `code` is by kind, and `every` covers all others but "half"."""
    if every is not None:
        code = dict.fromkeys(("bool", "integer", "real", "complex"), every) | code
    kinds = {*code, "half"} if "real" in code else set(code)
    served = {operands: result for operands, result in loops.items() if _kind(operands[0]) in kinds}

    def infer(*operands: Type, dtype: DType | None = None) -> Type:
        dtypes = tuple(operand.dtype for operand in operands)
        if dtypes not in served:
            raise TypeError(f"{name} is not defined on ({', '.join(map(str, dtypes))})")
        if dtype is not None and dtype not in DTYPES:
            raise TypeError(f"{name} is not defined into {dtype}")
        shapes = {operand.shape for operand in operands} - {()}
        require(len(shapes) <= 1, "operands are scalars or have one shape")
        return Type(served[dtypes] if dtype is None else dtype, shapes.pop() if shapes else ())

    samples = samples or ((-10.0, 10.0),) * len(next(iter(served)))
    return Elementwise(
        name,
        infer,
        evaluate,
        loops=served,
        code=code,
        cost=cost,
        samples=samples,
        ulps=ulps,
        fast_paths=fast_paths,
        vector_code=vector_code,
    )


def from_ufunc(ufunc: np.ufunc, **fields: Any) -> Elementwise:
    """Defines the op that has the name, the meaning and the dtype rules of a ufunc."""
    return define(ufunc.__name__, ufunc, loops_of(ufunc), **fields)
