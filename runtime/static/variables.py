"""Variables with a name of the user's choice, which ops may assign more than once."""

from __future__ import annotations

import itertools
from typing import Any, NoReturn

import numpy as np

from tostatic.kernels.ir import DType
from tostatic.runtime import functions
from tostatic.runtime.ir.levels import levels_of
from tostatic.runtime.ir.program import Program, Type, Variable, VarType
from tostatic.runtime.ops import elementwise
from tostatic.runtime.staging.context import StagingContext
from tostatic.runtime.staging.values import Array, Staged
from tostatic.runtime.tensor.tensor import Tensor

from .building import context_of, program_in_progress
from .descriptions import counterpart, undescribed
from .inputs import (
    Sizes,
    add_input,
    add_persistable,
    add_table,
    input_array,
    parse_dtype,
    parse_shape,
)

_numbers = itertools.count()


class Declaration(Variable):
    """The entry in a Block for a variable with no value yet. Clones share it, so it is fixed."""

    def __init__(
        self, name: str, sizes: Sizes | None, dtype: DType, levels: int, persistable: bool
    ) -> None:
        super().__init__(name, Type(dtype, tuple(-1 if x is None else x for x in sizes or ())))
        self.sizes, self.levels, self.persistable = sizes, levels, persistable

    @property
    def lod_level(self) -> int:
        return self.levels


class NamedArray(Array):
    """A named array variable, which becomes an input if it is read before it is assigned."""

    type = VarType.LOD_TENSOR

    def __init__(self, context: StagingContext, name: str, dtype: DType, persistable: bool) -> None:
        self.context, self.dtype, self.persistable = context, dtype, persistable
        self.born, self._name = 0, name

    @property
    def _has_value(self) -> bool:
        return "storage" in vars(self)

    @property
    def _block(self) -> Any:
        return self.context.builder.program.global_block()

    @property
    def name(self) -> str:
        return super().name if self._has_value and self.storage.external is None else self._name

    @property
    def lod_level(self) -> int:
        if not self._has_value:
            return int(self._block.declared[self._name].lod_level)
        return len(levels_of(self.sizes[0], self._block)) if self.sizes else 0

    def __getattr__(self, name: str) -> Any:
        if name not in ("storage", "window", "writeable"):
            return super().__getattr__(name)
        self._become_input()
        return vars(self)[name]

    def __repr__(self) -> str:
        type = Type(self.dtype, self.sizes) if self._has_value else "no value yet"
        return f"<variable {self._name!r}: {type}>"

    def _parameter(self) -> Variable | None:
        stored = self.storage.external
        return stored if isinstance(stored, Variable) and stored.persistable else None

    def _stops_gradient(self) -> bool:
        parameter = self._parameter()
        return super()._stops_gradient() if parameter is None else not parameter.trainable

    def _set_stop_gradient(self, stops: bool) -> None:
        if (parameter := self._parameter()) is None:
            super()._set_stop_gradient(stops)
        else:
            parameter.trainable = not stops and parameter.dtype.kind == "f"

    def _stand_for(self, array: Array) -> None:
        """Makes this variable another name for `array`, on the same storage."""
        self.storage, self.window, self.writeable = array.storage, array.window, array.writeable
        self.dtype = array.dtype

    def _become_input(self) -> None:
        """Turns a declared variable that has no value yet into an input of the Program."""
        declared, name = self._block.declared[self._name], self._name
        if declared.sizes is None:
            raise ValueError(
                f"{name!r} is read before it has a value: make it the output of an op first, or "
                "give it a shape to make it an input"
            )
        del self._block.declared[name]
        self.context.builder.release(name)
        with self.context.active():
            if self.persistable:
                self._stand_for(add_persistable(self.context, name, declared.sizes, self.dtype))
            else:
                variable = add_input(
                    self.context, name, declared.sizes, self.dtype, declared.levels
                )
                self._stand_for(input_array(variable))

    def _assign(self, value: Staged, first_new_op: int) -> None:
        """Assigns `value`. Its Variable takes the name if an op from `first_new_op` on made it."""
        if self._has_value and self.storage.external is not None:
            self._overwrite(value)
            return
        builder, variable = self.context.builder, value.read()
        if variable.producer not in builder.block.ops[first_new_op:] or not variable.is_temporary:
            source, variable = variable, builder.variable(variable.type)
            builder.append(elementwise.copy, [source], [variable])
        if self._block.declared.pop(self._name, None) is None:
            earlier = self._block.defined[self._name]
            earlier.persistable = False
            builder.rename(earlier, f"{self._name}_before")
        builder.release(self._name)
        builder.rename(variable, self._name)
        variable.persistable = self.persistable
        self._stand_for(Array.new(variable))
        # Only what `append_op` assigns reaches the Scope.
        self.writeable = not self.persistable

    def _overwrite(self, value: Staged) -> None:
        """Writes an op's result into the input that this variable is."""
        if self.storage.external.home is None:
            raise ValueError(f"the input {self._name!r} has no axes, so no op can write to it")
        misfit = value.ndim != self.ndim or any(
            isinstance(old, int) and isinstance(new, int) and old != new
            for old, new in zip(self.sizes, value.sizes, strict=True)
        )
        if misfit or value.dtype != self.dtype:
            raise ValueError(
                f"{self._name!r} is {Type(self.dtype, self.sizes)}, but the op gives "
                f"{Type(value.dtype, value.sizes)}: write it to a new variable"
            )
        functions.set_item(self, ..., value)


class NamedTable:
    """A SELECTED_ROWS variable, which only lookups can read."""

    type = VarType.SELECTED_ROWS
    persistable = True
    lod_level = 0

    def __init__(self, context: StagingContext, variable: Variable) -> None:
        assert variable.table is not None
        self.context, self.variable, self.name = context, variable, variable.name
        self.dtype, self.shape = variable.table

    @property
    def stop_gradient(self) -> bool:
        return not self.variable.trainable

    @stop_gradient.setter
    def stop_gradient(self, stops: bool) -> None:
        self.variable.trainable = not stops

    def __repr__(self) -> str:
        return f"<variable {self.name!r}: selected_rows {self.variable.table}>"

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        raise TypeError(f"{self.name!r} is a sparse table: read it with `lookup_sparse_table`")


def free_name(program: Program, name: Any, stem: str) -> str:
    """Validates `name`, or for None generates one from `stem`.

    Generated names differ between Programs too, since those may share a Scope.
    """
    builder = context_of(program).builder
    if name is None:
        names = (f"{stem}_{number}" for number in _numbers)
        return next(each for each in names if not builder.is_taken(each))
    if not isinstance(name, str) or not name:
        raise TypeError(f"a variable's name is a str that is not empty, not {name!r}")
    if builder.is_taken(name):
        raise ValueError(
            f"the Program already has a variable named {name!r}: choose another name, or start a "
            "new Program with `program_guard(Program(), Program())`"
        )
    return name


def create_var(
    program: Program,
    name: Any,
    shape: Any,
    dtype: Any,
    lod_level: Any,
    persistable: bool,
    type: Any,
) -> Any:
    """Implements `Block.create_var`."""
    context, name = context_of(program), free_name(program, name, "var")
    sizes = None if shape is None else parse_shape(shape, name)
    dtype = parse_dtype("float32" if dtype is None else dtype, name)
    if not isinstance(type, VarType):
        raise TypeError(f"the `type` of {name!r} is a `VarType`, not {type!r}")
    if not isinstance(lod_level, int | np.integer) or lod_level < 0:
        raise ValueError(f"the `lod_level` of {name!r} is an int of at least 0, not {lod_level!r}")
    if type is VarType.SELECTED_ROWS:
        add_table(context, name, _table_type(name, sizes, dtype))
        return variable_named(program, name)
    if lod_level and persistable:
        raise ValueError(f"{name!r} cannot be both persistable and ragged: feed it instead")
    if lod_level and sizes is not None and sizes[:1] != (None,):
        # The number of rows is never fixed, so this is the shape of one row, as in early Paddle.
        sizes = (None, *sizes)
    context.builder.reserve(name)
    declaration = Declaration(name, sizes, dtype, int(lod_level), bool(persistable))
    program.global_block().declared[name] = declaration
    return variable_named(program, name)


def _table_type(name: str, sizes: Sizes | None, dtype: DType) -> Type:
    if sizes is None or len(sizes) != 2 or not sizes[1]:
        raise ValueError(f"the table {name!r} needs the shape [first capacity, width], not {sizes}")
    if dtype.kind != "f":
        raise TypeError(f"the table {name!r} holds floats, not {dtype}")
    return Type(dtype, (sizes[0] or 0, sizes[1]))


def data(name: str, shape: Any, dtype: Any = "float32", lod_level: int = 0) -> Any:
    """An input of the current Program, to be fed as `name`. A size of None or -1 is any size.

    With a `lod_level`, it is fed a `LoDTensor` of that many levels, with any number of rows.
    """
    program = program_in_progress("data")
    sizes = parse_shape(shape, free_name(program, name or "", "data"))
    variable = create_var(program, name, sizes, dtype, lod_level, False, VarType.LOD_TENSOR)
    variable._become_input()
    return variable


def variable_named(program: Program, name: str) -> Any:
    """The staged array or table of this name, made on demand for a clone or a traced Program."""
    context, block = context_of(program), program.global_block()
    named = context.builder.named
    if name in named:
        return named[name]
    variable = block.defined.get(name)
    if variable is None:
        known = [x.name for x in block.defined.values() if not x.is_temporary]
        raise ValueError(
            f"the Program has no variable named {name!r}: make it with `create_var`, or use one "
            f"of {known!s:.200}"
        )
    if variable.table is not None:
        named[name] = NamedTable(context, variable)
        return named[name]
    array = named[name] = NamedArray(context, name, variable.dtype, variable.persistable)
    with context.active():
        if variable in block.parameters or variable.home is not None:
            array._stand_for(input_named(context, variable.home or variable))
        elif name not in block.declared:
            array._stand_for(Array.new(variable))
    return array


def input_named(context: StagingContext, parameter: Variable) -> Array:
    """The one staged array on an input, whose storage holds the input's latest version."""
    if parameter not in context.builder.named:
        versions = (
            x for op in context.builder.block.ops for x in op.outputs if x.home is parameter
        )
        input_array([parameter, *versions][-1])
    array: Array = context.builder.named[parameter]
    return array


def resolve(program: Program, given: Any, role: str) -> Any:
    """The staged value or table of `program` for a name, a description or a clone's variable.

    `role` says in an error message what the value was given as.
    """
    given = undescribed(given)
    given = given._data if isinstance(given, Tensor) and isinstance(given._data, Staged) else given
    if isinstance(given, str):
        return variable_named(program, given)
    if isinstance(given, Staged | NamedTable) and given.context is context_of(program):
        return given
    if not isinstance(given, Staged | NamedTable | Variable):
        raise TypeError(f"{role} is a variable or its name, not {type(given).__name__}")
    name = given.name
    original: Any = given
    if not isinstance(given, Variable):
        original = given.context.builder.program.global_block().defined[name]
    found = counterpart(original, program.global_block().defined)
    if found is None:
        raise ValueError(f"{role}, {name!r}, is a variable of another Program")
    return variable_named(program, found.name)
