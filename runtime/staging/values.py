"""Staged arrays and scalars. `runtime.functions` implements their operators and methods."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from tostatic.kernels.index import Index, Shape, dot, substitute
from tostatic.kernels.ir import DType
from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.base.nests import Each, Nest, Opaque, Slot, Template
from tostatic.runtime.ir.program import AXES, INT64, Variable
from tostatic.runtime.ir.view import View
from tostatic.runtime.ops import elementwise, structure

from .context import StagingContext, active_context, current_context
from .storage import Storage

if TYPE_CHECKING:
    from .packing import Packer

BINARY = "add sub mul truediv floordiv mod pow matmul lshift rshift and_ or_ xor divmod".split()
COMPARISONS = "lt le gt ge eq ne".split()
UNARY = "neg pos invert abs".split()


def _functions() -> Any:
    # The functions are built from these classes, so they cannot be imported first.
    from tostatic.runtime import functions

    return functions


class Staged:
    """A value that exists only when the Program runs.

    Users reach NumPy's attributes through `__getattr__`, so an attribute defined here must either
    have a name that no ndarray has, or mean the same as NumPy's.
    """

    __array_priority__ = 1000
    dtype: DType
    context: StagingContext
    born: int

    @property
    def sizes(self) -> Shape:
        """The shape as indices. `shape` is what the user sees: ints and staged Python ints."""
        raise NotImplementedError

    def read(self) -> Variable:
        """The Variable that holds the current contents."""
        raise NotImplementedError

    @property
    def python_type(self) -> type:
        """The class that the value has in the plain function."""
        raise NotImplementedError

    @property
    def ndim(self) -> int:
        return len(self.sizes)

    @property
    def shape(self) -> tuple[Any, ...]:
        if (
            active_context() is None
            and self.context.is_by_hand
            and self.context is not StagingContext.default
        ):
            # Outside its `program_guard` no op can be appended, so a run-time size shows as -1.
            return tuple(size if isinstance(size, int) else -1 for size in self.sizes)
        return tuple(from_index(size) for size in self.sizes)

    @property
    def stop_gradient(self) -> bool:
        """Whether `minimize` takes this variable of a hand-built Program for a constant."""
        if not self.context.is_by_hand:
            raise AttributeError("stop_gradient")
        return self._stops_gradient()

    @stop_gradient.setter
    def stop_gradient(self, stops: bool) -> None:
        if not self.context.is_by_hand:
            raise AttributeError("stop_gradient")
        self._set_stop_gradient(stops)

    def _stops_gradient(self) -> bool:
        with self.context.active():
            producer = self.read().producer
        return producer is None or producer.primitive is elementwise.stop_gradient

    def _set_stop_gradient(self, stops: bool) -> None:
        # As with a Tensor, the ops that have used the value already keep their gradient.
        if stops and self.dtype.kind == "f" and not self._stops_gradient():
            with self.context.active():
                self._rebind(self.context.emit(elementwise.stop_gradient, self.read()))

    def _rebind(self, variable: Variable) -> None:
        """Makes this object stand for `variable`, which has the same type."""
        raise NotImplementedError

    @property
    def name(self) -> str:
        """The name by which an Executor feeds or fetches the value."""
        with self.context.active():
            return self.read().name

    def concrete(self, purpose: str, fix: str = "") -> Any:
        """The real value. Raises `NeedsValueError` if it cannot be computed while tracing."""
        return self.present(current_context().evaluator.concrete(self.read(), purpose, fix))

    def present(self, value: Any) -> Any:
        """A NumPy value of this dtype and shape, as the plain function would hold it."""
        raise NotImplementedError

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return _functions().attribute(self, name)

    def __getitem__(self, key: Any) -> Any:
        return _functions().get_item(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        _functions().set_item(self, key, value)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return _functions().call(function, inputs, options)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return _functions().call(function, args, kwargs)

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        raise TranslationError(
            "a staged array was handed to code that needs its contents while tracing",
            "wrap that call in `tostatic.py_func`, or use a NumPy function in its place",
        )

    def __bool__(self) -> bool:
        truth = _functions().truth(self)
        if isinstance(truth, Staged):
            fix = "branch in a function whose source file can be read, outside any generator"
            if truth.context.is_by_hand:
                fix = "branch in a function, and call `to_static(function)` on the variables"
            truth = truth.concrete("a branch in code that is not translated", fix)
        return bool(truth)

    def __index__(self) -> int:
        index = _functions().to_index(self)
        if isinstance(index, int):
            return index
        return int(Scalar(index, weak=True).concrete("using this as a Python int"))

    def __int__(self) -> int:
        return int(self.concrete("converting this to a Python int"))

    def __float__(self) -> float:
        return float(self.concrete("converting this to a Python float"))

    def __complex__(self) -> complex:
        return complex(self.concrete("converting this to a Python complex"))

    def __format__(self, specification: str) -> str:
        if active_context() is None:
            return format(repr(self), specification)
        return format(self.concrete("formatting this as text"), specification)

    def __hash__(self) -> int:
        return hash(self.concrete("using this as a key"))

    def __repr__(self) -> str:
        return f"<staged {self.dtype}[{', '.join(map(str, self.sizes))}]>"


def _forward(function: str, name: str, reflected: bool = False) -> Callable[..., Any]:
    def method(self: Staged, *others: Any) -> Any:
        operands = (*others, self) if reflected else (self, *others)
        return getattr(_functions(), function)(name, *operands)

    return method


for _name in BINARY:
    setattr(Staged, f"__{_name.rstrip('_')}__", _forward("binary", _name))
    setattr(Staged, f"__r{_name.rstrip('_')}__", _forward("binary", _name, reflected=True))
    setattr(Staged, f"__i{_name.rstrip('_')}__", _forward("in_place", _name))
for _name in COMPARISONS:
    setattr(Staged, f"__{_name}__", _forward("binary", _name))
for _name in UNARY:
    setattr(Staged, f"__{_name}__", _forward("unary", _name))


class Scalar(Staged):
    """An immutable number: a NumPy scalar or, if `weak`, a Python bool, int, float or complex.

    An int64 is kept as an `Index`, so that `(i + 3) - i` is seen to be 3.
    """

    def __init__(self, value: Index, weak: bool = False) -> None:
        self.weak = weak
        self.dtype = value.dtype if isinstance(value, Variable) else INT64
        self.expression = value
        """A Variable or, for an int64, any index."""
        self.context = current_context()
        self.born = self.context.tick()

    def _rebind(self, variable: Variable) -> None:
        self.expression = variable

    @property
    def sizes(self) -> Shape:
        return ()

    def read(self) -> Variable:
        return self.context.builder.index(self.expression)

    @property
    def python_type(self) -> type:
        return type(self.present(np.zeros((), self.dtype)))

    def present(self, value: Any) -> Any:
        return value.item() if self.weak else value[()]


def from_index(index: Index) -> Any:
    """An index as the Python int, staged or not, that the user sees."""
    return index if isinstance(index, int) else Scalar(index, weak=True)


class Array(Staged):
    """A staged ndarray, 0-d included: a view (`window`) of a `Storage`."""

    item_of: object = None
    """If it was read from `Rows`, which makes a new view for each read, their `origin`."""

    def __init__(self, storage: Storage, window: View, writeable: bool = True) -> None:
        self.storage = storage
        self.window = window
        self.writeable = writeable
        self.dtype = storage.type.dtype
        self.context = storage.context
        self.born = self.context.tick()

    @staticmethod
    def new(variable: Variable, order: Sequence[int] | None = None) -> Array:
        """A fresh array. With `order`, axis `k` of `variable` is axis `order[k]` of the array."""
        return Array(Storage(variable), View.whole(variable.shape, order))

    @property
    def sizes(self) -> Shape:
        return self.window.shape

    @property
    def python_type(self) -> type:
        return np.ndarray

    def present(self, value: Any) -> Any:
        return np.asarray(value)

    def _rebind(self, variable: Variable) -> None:
        self.storage, self.window = Storage(variable), View.whole(variable.shape)

    def _is_whole(self) -> bool:
        return self.window.order(self.storage.type.shape) == tuple(range(self.ndim))

    def read(self) -> Variable:
        base = self.storage.read()
        if self._is_whole():
            return base
        return self.context.emit(structure.view, base, map=self.window.map, shape=self.sizes)

    def write(self, value: Variable) -> None:
        """Store `value`, which has this dtype, and this shape or none."""
        if not self.writeable:
            raise ValueError("assignment destination is read-only")
        context, base = self.context, self.storage.read()
        if value.type == base.type and base.home is None and self._is_whole():
            # A version of the caller's array stands for its memory, so it cannot be kept here.
            self.storage.write(snapshot(value))
        elif not base.shape:
            if 0 not in self.sizes:
                origin = (0,) * value.ndim
                self.storage.write(context.emit(structure.view, value, map=origin, shape=()))
        else:
            map, shape = self.window.map, self.sizes
            self.storage.write(context.emit(structure.write, base, value, map=map, shape=shape))

    def offset(self) -> Index:
        """The offset of the first element in NumPy's buffer, in elements."""
        origin = dict.fromkeys(AXES[: self.ndim], 0)
        return dot([substitute(index, origin) for index in self.window.map], self.storage.strides)

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("len() of unsized object")
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Any]:
        if not self.ndim:
            raise TypeError("iteration over a 0-d array")
        return (self[position] for position in range(len(self)))

    __hash__ = None  # type: ignore[assignment]


def snapshot(variable: Variable) -> Variable:
    """A Variable with the same contents, which later writes to an input do not change."""
    if variable.home is None:
        return variable
    shape = variable.shape
    return current_context().emit(structure.view, variable, map=AXES[: len(shape)], shape=shape)


@dataclass(frozen=True, eq=False)
class Rows:
    """A run of items in a Python list, appended under staged control flow and kept as an array.

    Item `k` is row `k` of `array`: an ndarray, a NumPy scalar or a Python number, by `kind`.
    """

    array: Array
    kind: str
    repeats: bool = False
    """Whether two of the items may be one and the same array."""
    origin: object = field(default=(), compare=False)
    """Tells apart lists of one array's rows, such as two of `list(x)`, which share no item."""

    @property
    def count(self) -> Index:
        return self.array.sizes[0]

    @property
    def columns(self) -> tuple[Rows, ...]:
        """The runs of numbers or arrays that hold the items' parts."""
        return (self,)

    def map(self, function: Callable[[Array], Array]) -> Rows:
        """The items that `function` selects or copies, along the first axis of each column."""
        return Rows(function(self.array), self.kind, self.repeats, self.origin)

    def item(self, position: Any) -> Any:
        if self.kind != "array":
            return Scalar(self.array[position].read(), weak=self.kind == "python")
        row = self.array[position, ...]
        if not self.repeats:
            row.item_of = self.origin
            return row
        # A write to it would have to reach the other rows that are the same array.
        detached = Array.new(snapshot(row.read()))
        detached.storage.may_alias(row.storage)
        return detached

    def nest(self, packer: Packer) -> Each:
        position = packer.position(self.array.read())
        return Each((position,), Slot(position, self.kind))


class Deferred:
    """A Python object that can be made only at run time, such as the text of an f-string.

    It is `template`, filled with the run-time values of `variables`.
    """

    def __init__(self, template: Template, variables: Sequence[Variable]) -> None:
        self.python_type = template.python_type
        self.template = template
        self.variables = [snapshot(variable) for variable in variables]
        self.born = current_context().tick()

    @staticmethod
    def described(python_type: type, describe: Callable[..., Nest], *parts: Any) -> Deferred:
        """The value whose nest `describe` gives, when called with the nest of each of `parts`."""
        packer = current_context().packer()
        body = describe(*map(packer.pack, parts))
        return Deferred(Template(python_type, body), packer.variables)

    @staticmethod
    def call(python_type: type, function: Callable[..., Any], *arguments: Any) -> Deferred:
        """`function(*arguments)`, once the staged values among the arguments are real."""
        return Deferred.described(python_type, lambda *nests: Opaque(function, nests), *arguments)

    def concrete(self, purpose: str) -> Any:
        evaluator = current_context().evaluator
        return self.template.make([evaluator.concrete(x, purpose)[()] for x in self.variables])

    def __eq__(self, other: object) -> bool:
        return bool(self.concrete("comparing this text") == other)

    def __hash__(self) -> int:
        return hash(self.concrete("using this text as a key"))

    def __bool__(self) -> bool:
        return bool(self.concrete("testing this text"))

    def __str__(self) -> str:
        return str(self.concrete("using this text"))
