"""SciPy's and CuPy's CSR and CSC matrices, as facades over their three arrays and their shape."""

from __future__ import annotations

import functools
import sys
from collections.abc import Sequence
from types import MethodType
from typing import Any, NoReturn

import numpy as np

from tostatic.runtime import functions
from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.base.nests import External, Nest, Opaque
from tostatic.runtime.functions.conversion import to_index
from tostatic.runtime.functions.library.host_calls import Expected, run_on_host
from tostatic.runtime.functions.sparse_matrices import Compressed
from tostatic.runtime.ops.sparse_product import INDEX_DTYPES
from tostatic.runtime.staging.values import Array, from_index
from tostatic.runtime.tensor import tensor
from tostatic.runtime.tensor.tensor import Tensor
from tostatic.translator.input_spec import InputSpec, is_supported
from tostatic.translator.operators.array_calls import array_operand
from tostatic.translator.operators.callee_table import Handler, on_each_option, rule
from tostatic.translator.operators.calls import convert_call
from tostatic.translator.operators.protocols import concretely, python_type
from tostatic.translator.tracing import facades
from tostatic.translator.tracing.facades import Facade
from tostatic.translator.tracing.guards import Source
from tostatic.translator.tracing.results import TracePacker
from tostatic.translator.tracing.trace import Trace, current_trace

_MODULES = ("scipy.sparse", "cupyx.scipy.sparse")
_CLASSES = ("csr_array", "csc_array", "csr_matrix", "csc_matrix")
_ARRAYS = ("data", "indices", "indptr")
_METHODS = "conj conjugate copy diagonal dot sum toarray tocsc tocsr transpose".split()
_TYPE_TESTS = "issparse isspmatrix isspmatrix_csr isspmatrix_csc".split()


def _module_of(kind: type) -> Any:
    """The module of a CSR or CSC class, or None for any other. Neither module is imported here."""
    if kind.__name__ not in _CLASSES:
        return None
    modules = map(sys.modules.get, _MODULES)
    return next((x for x in modules if getattr(x, kind.__name__, None) is kind), None)


class SparseMatrix(Facade):
    """The facade of a CSR or CSC matrix. Its parts are `data`, `indices`, `indptr` and its sizes.

    Its real class and its form are attributes of a subclass, since a branch or a loop rebuilds a
    facade from only its class and its parts.
    """

    by_rows: bool
    """Whether the parts are in CSR form. `tocsr` and `tocsc` change only the `python_type`."""

    @property
    def _stored(self) -> Compressed:
        data, indices, indptr, rows, columns = self.parts
        return Compressed(data, indices, indptr, to_index(rows), to_index(columns), self.by_rows)

    @property
    def _is_cupy(self) -> bool:
        return self.python_type.__module__.startswith("cupyx.")

    @property
    def _is_matrix(self) -> bool:
        return self.python_type.__name__.endswith("_matrix")

    @property
    def _format(self) -> str:
        return self.python_type.__name__[:3]

    def _derived(self, stored: Compressed, format: str | None = None) -> SparseMatrix:
        kind = _facade_class(_in_format(self.python_type, format or self._format), stored.by_rows)
        sizes = from_index(stored.rows), from_index(stored.columns)
        return kind(stored.data.dtype, (*stored[:3], *sizes))

    def _with_data(self, data: Any, format: str | None = None) -> SparseMatrix:
        """A matrix that shares no array with this one."""
        stored = self._stored
        indices, indptr = stored.indices.copy(), stored.indptr.copy()
        return self._derived(stored._replace(data=data, indices=indices, indptr=indptr), format)

    def describe(self) -> str:
        return f"a {self.python_type.__name__}"

    def __repr__(self) -> str:
        return f"<staged {self.python_type.__name__}>"

    @classmethod
    def assemble(cls, dtype: np.dtype[Any], *parts: Any) -> Any:
        stored = _in_format(cls.python_type, "csr" if cls.by_rows else "csc")
        return stored(parts[:3], shape=parts[3:]).asformat(cls.python_type.__name__[:3])

    def nest(self, packer: TracePacker) -> Nest:
        return Opaque(self.assemble, (self.dtype, *map(packer.pack, self.parts)), self.describe())

    def attribute(self, name: str) -> Any:
        if name in _METHODS:
            return getattr(self, name)
        if name == "T":
            return self.transpose()
        known = {"shape": self.parts[3:], "dtype": self.dtype, "ndim": 2, "format": self._format}
        if name in known:
            return known[name]
        captures = current_trace().captures
        found = captures.find(self)
        if callable(getattr(self.python_type, name, None)):
            return functools.partial(_refuse_method, self, name)
        if found and name not in ("real", "imag", "mT", "H"):
            if hasattr(found.real, name):
                return captures.member(found.real, found.source, name)
            absent = f"not {captures.guards.constant(hasattr)}({found.source}, {name!r})"
            captures.guards.require(absent, f"{found.source.shown} has no `{name}`")
        elif name in ("nnz", "size"):
            return from_index(to_index(self.parts[2][-1]))
        elif name in (*_ARRAYS, "maxprint"):
            self.refuse(f"asked for `{name}`, once it is transposed, scaled or converted,")
        return super().attribute(name)

    def transpose(self, axes: Any = None, copy: Any = False) -> SparseMatrix:
        if axes is not None:
            self.refuse("transposed with `axes`")
        owner = self.copy() if concretely(copy, "`copy`") else self
        return self._derived(owner._stored.transposed(), "csc" if self._format == "csr" else "csr")

    def copy(self) -> SparseMatrix:
        return self._with_data(self.parts[0].copy())

    def _as_format(self, format: str, copy: Any = False) -> SparseMatrix:
        is_kept = format == self._format and not concretely(copy, "`copy`")
        return self if is_kept else self._with_data(self.parts[0].copy(), format)

    def tocsr(self, copy: Any = False) -> SparseMatrix:
        return self._as_format("csr", copy)

    def tocsc(self, copy: Any = False) -> SparseMatrix:
        return self._as_format("csc", copy)

    def conjugate(self, copy: Any = True) -> SparseMatrix:
        if self.dtype.kind == "c":
            return self._with_data(self.parts[0].conj())
        return self._as_format(self._format, copy)

    conj = conjugate

    def diagonal(self, k: Any = 0) -> Any:
        return self._stored.diagonal(to_index(k))

    def sum(self, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
        axis = concretely(axis, "`axis`")
        # Along an axis, a `_matrix` gives an `np.matrix`. Narrow duplicates would wrap around.
        is_plain = self.dtype.char in "lfdFD" if axis is None else not self._is_matrix
        if not is_plain or axis not in (None, 0, 1, -1, -2) or not (dtype is out is None):
            self.refuse("summed in this way")
        stored = self._stored.transposed() if axis in (0, -2) else self._stored
        total = np.zeros(0, self.dtype).sum().dtype
        sums = stored.product(functions.call(np.ones, (from_index(stored.columns), total), {}))
        return sums.sum() if axis is None else sums

    def toarray(self, order: Any = None, out: Any = None) -> Any:
        if out is not None or order not in (None, "C", "F"):
            self.refuse("made dense with these options")
        is_by_columns = self._format == "csc" and not self._is_cupy
        return self._stored.dense(order or "CF"[is_by_columns])

    def _operand(self, value: Any) -> Any:
        """A dense operand: a number, a staged array or a Tensor."""
        if isinstance(value, Facade):
            self.refuse(f"combined with {value.describe()}")
        value = array_operand(value)
        if isinstance(value, list | tuple | range | np.ndarray):
            return functions.as_array(value)
        if not issubclass(python_type(value), int | float | complex | np.generic | np.ndarray):
            if not isinstance(value, Tensor):
                self.refuse(f"combined with a {python_type(value).__name__}")
        return value

    def _product(self, other: Any, is_reflected: bool) -> Any:
        other = self._operand(other)
        if not _rank(other):
            raise ValueError("Scalar operands are not allowed, use '*' instead")

        def multiply(x: Any) -> Any:
            stored = self._stored.transposed() if is_reflected else self._stored
            result = stored.product(x.T if is_reflected else x)
            result = result.copy("F") if self._is_cupy else result
            return result.T if is_reflected and result.ndim == 2 else result

        return tensor.apply(multiply, other) if isinstance(other, Tensor) else multiply(other)

    def __matmul__(self, other: Any) -> Any:
        return self._product(other, False)

    def __rmatmul__(self, other: Any) -> Any:
        return self._product(other, True)

    def dot(self, other: Any) -> Any:
        other = self._operand(other)
        return self @ other if isinstance(other, Array | Tensor) else self * other

    def _times(self, other: Any, is_reflected: bool) -> Any:
        other = self._operand(other)
        if _rank(other) and self._is_matrix:
            return self._product(other, is_reflected)
        if _rank(other) or isinstance(other, Tensor):
            self.refuse("multiplied item by item, except by a number,")
        data = functions.binary("mul", self.parts[0], other)
        if data.dtype == np.float16 or (self._is_cupy and data.dtype != self.dtype):
            self.refuse("multiplied by a number of this type")
        return self._with_data(data)

    def __mul__(self, other: Any) -> Any:
        return self._times(other, False)

    def __rmul__(self, other: Any) -> Any:
        return self._times(other, True)

    def __truediv__(self, other: Any) -> Any:
        # SciPy converts a narrower matrix first, which also sums its duplicates.
        if _rank(other := self._operand(other)) or self.dtype.char not in "dFD" or self._is_cupy:
            self.refuse("divided in this way")
        return self * (1 / other)

    def __neg__(self) -> SparseMatrix:
        if self.dtype == bool:
            self.refuse("negated")
        return self._with_data(-self.parts[0])

    def __len__(self) -> int:
        raise TypeError("sparse array length is ambiguous; use getnnz() or shape[0]")

    def extent(self) -> NoReturn:
        self.refuse("iterated over")


def _refuse_operator(self: SparseMatrix, *other: Any) -> NoReturn:
    self.refuse("used with this operator")


for _name in """add radd sub rsub rtruediv pow abs lt le gt ge eq ne imul itruediv getitem setitem
        contains bool""".split():
    setattr(SparseMatrix, f"__{_name}__", _refuse_operator)


def _refuse_method(matrix: SparseMatrix, name: str, /, *args: Any, **kwargs: Any) -> NoReturn:
    matrix.refuse(f"asked for `{name}`")


def _rank(operand: Any) -> int:
    return operand.ndim if isinstance(operand, Array | Tensor) else 0


def _in_format(kind: type, format: str) -> Any:
    return getattr(_module_of(kind), format + kind.__name__[3:])


@functools.cache
def _facade_class(kind: type, by_rows: bool) -> type[SparseMatrix]:
    members = {"python_type": kind, "by_rows": by_rows, "__module__": __name__}
    return type(kind.__name__, (SparseMatrix,), members)


class _CallersMatrix(SparseMatrix):
    """One of the caller's matrices. Like any object's, its arrays are captured when first used."""

    is_rebuilt = False

    def __init__(self, trace: Trace, real: Any, source: Source) -> None:
        self._trace, self._real, self._source = trace, real, source
        self.python_type, self.by_rows = type(real), real.format == "csr"

    def __getattr__(self, name: str) -> Any:
        if name not in ("dtype", "parts"):
            raise AttributeError(name)
        trace, real, source = self._trace, self._real, self._source
        for each in _ARRAYS:  # the number of entries is never a constant
            spec = InputSpec([None], getattr(real, each).dtype)
            trace.captures.specs.setdefault(f"{source.path}.{each}", spec)
        arrays = [trace.captures.member(real, source, each) for each in _ARRAYS]
        shape = real.shape if trace.exporting else trace.inputs.shape(real, source, None)
        self.dtype, self.parts = real.dtype, (*arrays, *map(from_index, shape))
        return getattr(self, name)

    def nest(self, packer: TracePacker) -> Nest:
        return External(self._trace.captures.fetcher(self._source, self._real))


def _capture(trace: Trace, value: Any, source: Source, constant: bool) -> Any:
    if _module_of(type(value)) is None or value.ndim != 2 or not is_supported(value.dtype):
        return NotImplemented
    if value.indices.dtype not in INDEX_DTYPES or value.indptr.dtype not in INDEX_DTYPES:
        return NotImplemented
    if any(getattr(value, name).ndim != 1 for name in _ARRAYS):
        return NotImplemented
    trace.guards.require(f"{source}.ndim == 2", f"{source.shown} is a matrix")
    return _CallersMatrix(trace, value, source)


facades.FAMILIES.append(
    facades.Family(_capture, lambda value: NotImplemented, lambda *call: NotImplemented)
)


def _is_member(callee: Any, module: str, names: Sequence[str]) -> bool:
    members = getattr(sys.modules.get(module), "__dict__", {})
    return any(members.get(name, members) is callee for name in names)


@rule
def _sparse_function(callee: Any) -> Handler | None:
    if isinstance(callee, MethodType) and isinstance(callee.__self__, SparseMatrix):
        if callee.__module__.startswith(_MODULES):  # it was bound before the call
            return convert_call(callee.__self__.attribute(callee.__name__))
    if any(_is_member(callee, module, _TYPE_TESTS) for module in _MODULES):
        return on_each_option(lambda x: callee(object.__new__(_tested_type(x))))
    if _is_member(callee, "scipy.sparse.linalg", ["spsolve"]):
        return on_each_option(functools.partial(_solve, callee))
    return None


def _tested_type(value: Any) -> type:
    """A class that the type tests of `scipy.sparse` cannot tell from that of `value`."""
    kind = python_type(value)
    is_sparse = any(base.__module__.startswith(_MODULES) for base in kind.__mro__)
    return kind if is_sparse else object


def _solve(spsolve: Any, /, A: Any, b: Any, *args: Any, **kwargs: Any) -> Any:
    """Stage `spsolve` as a host op, on a copy of the matrix that is rebuilt from its parts."""
    if not isinstance(A, SparseMatrix) or A._is_cupy:
        raise TranslationError(
            f"`spsolve` cannot be compiled for a {python_type(A).__name__}",
            "convert the matrix with `tocsr()` or `tocsc()` before the call",
        )
    b = functions.as_array(array_operand(A._operand(b), tensors=False))
    if b.ndim not in (1, 2):
        A.refuse(f"solved for a right-hand side of {b.ndim} dimensions")
    stored, assemble, dtype = A._stored, _facade_class(A.python_type, A.by_rows).assemble, A.dtype
    stored.check()
    sizes = stored.columns, *b.sizes[1:]
    if b.ndim == 2 and b.shape[1] == 1:  # SciPy returns a vector for one column
        sizes = sizes[:1]
    identity = assemble(dtype, np.ones(2, dtype), np.arange(2), np.arange(3), 2, 2)
    model = spsolve(identity, np.ones((2,) * len(sizes), b.dtype))

    def solve(parts: Any, b: Any, /, *args: Any, **kwargs: Any) -> list[Any]:
        # It sorts the matrix's arrays in place.
        return [spsolve(assemble(dtype, *parts).copy(), b, *args, **kwargs)]

    title, expected = "scipy.sparse.linalg.spsolve", [Expected(model, sizes)]
    return run_on_host(title, solve, (A.parts, b, *args), kwargs, expected)[0]
