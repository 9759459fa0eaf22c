"""Python's operators, on any mixture of staged values, containers and the user's objects."""

from __future__ import annotations

import collections
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from tostatic.runtime import functions
from tostatic.runtime.staging.values import COMPARISONS, Array, Deferred, Scalar, Staged
from tostatic.runtime.tensor.tensor import Tensor, apply
from tostatic.translator.tracing import facades, nested_inputs
from tostatic.translator.tracing.branches import dispatch
from tostatic.translator.tracing.lazy_dicts import LazyDict
from tostatic.translator.tracing.trace import current_trace
from tostatic.translator.tracing.user_code import is_user_class

from . import (
    characters,
    dictionaries,
    entries,
    hash_tables,
    identities,
    operand_types,
    picked_objects,
    text,
)
from .array_calls import array_operand, call_array_function
from .conditions import Truth, convert_all, convert_any, convert_not, negation, truth
from .operand_types import CONTAINERS, SEQUENCES
from .protocols import adopt, as_key, concretely, python_type, require_understood, user_method
from .ranges import StagedRange

_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
_UFUNCS = {
    word: getattr(np, name)
    for word, name in (
        pair.split(":")
        for pair in """add:add sub:subtract mul:multiply truediv:divide floordiv:floor_divide
        mod:remainder pow:power matmul:matmul lshift:left_shift rshift:right_shift and:bitwise_and
        or:bitwise_or xor:bitwise_xor divmod:divmod lt:less le:less_equal gt:greater
        ge:greater_equal eq:equal ne:not_equal""".split()
    )
}


_PLAIN_NUMBERS = frozenset((bool, int, float))


def binary(name: str, left: Any, right: Any) -> Any:
    """Apply a binary operator or a comparison, by its name in the `operator` module."""
    if type(left) in _PLAIN_NUMBERS and type(right) in _PLAIN_NUMBERS:
        # Loops that run as plain Python while tracing spend their time here.
        return getattr(operator, name, divmod)(left, right)
    if name in ("eq", "ne") and picked_objects.are_comparable(left, right):
        if not picked_objects.overrides(left, "__eq__", "__ne__"):
            return picked_objects.identical(left, right, name == "eq")
    return dispatch(_binary, name, left, right)


def _binary(name: str, left: Any, right: Any) -> Any:
    """Follow Python's rules for the operands' special methods, where neither is a `Variant`."""
    if isinstance(left, Staged | Tensor) and type(right) in facades.TIME_SCALARS:
        right = facades.lifted(right)
    if isinstance(right, Staged | Tensor) and type(left) in facades.TIME_SCALARS:
        left = facades.lifted(left)
    if name == "mul" and {type(left), type(right)} == {bytes, Scalar}:
        trace = current_trace()
        if trace.strategy.stages_constants and not trace.exporting:
            left, right = facades.lifted(left), facades.lifted(right)
    word = name.rstrip("_")
    attempts = [(left, f"__{word}__", right)]
    if type(left) is not type(right) or name in COMPARISONS:
        attempts.append((right, f"__{_MIRRORED.get(name, 'r' + word)}__", left))
        if type(left) is not type(right) and isinstance(right, type(left)):
            attempts.reverse()
    declined = []
    for owner, method_name, other in attempts:
        if isinstance(owner, Array | Tensor) and not _defers_to(other):
            if user_method(other, "__array_ufunc__"):
                return call_array_function(_UFUNCS[word], (left, right), {})
            return _builtin_binary(name, left, right)
        if method := user_method(owner, method_name):
            result = method(other)
            if result is not NotImplemented:
                return result
            declined.append(owner)
        elif name == "ne" and user_method(owner, "__eq__"):
            return convert_not(_binary("eq", left, right))
    if not declined:
        return _builtin_binary(name, left, right)
    for owner, method_name, other in attempts:
        if any(owner is each for each in declined):
            continue
        if issubclass(python_type(owner), np.generic) and not _defers_to(other):
            # NumPy asks the other operand again, with a Python number in place of its own.
            return _binary(name, *(x.item() if x is owner else x for x in (left, right)))
        is_container = all(issubclass(python_type(x), CONTAINERS) for x in (owner, other))
        if is_container and hasattr(python_type(owner), method_name):
            return _builtin_binary(name, left, right)
    if name in ("eq", "ne"):
        return identical(left, right, name == "eq")
    raise operand_types.unsupported(name, left, right)


def _defers_to(other: Any) -> bool:
    """Whether an array's operator gives way to the reflected one of `other`."""
    kind = type(other)
    if hasattr(kind, "__array_ufunc__"):
        return kind.__array_ufunc__ is None
    return is_user_class(kind) and getattr(kind, "__array_priority__", 0) > 0


def _builtin_binary(name: str, left: Any, right: Any) -> Any:
    """Apply an operator for which no method of the user's gave a result."""
    function = getattr(operator, name, divmod)
    kinds = python_type(left), python_type(right)
    is_format = name == "mod" and issubclass(kinds[0], str | bytes)
    if any(issubclass(kind, (str, bytes, *CONTAINERS)) for kind in kinds) and not is_format:
        from . import container_operators

        has_numpy = any(issubclass(kind, np.ndarray | np.generic) for kind in kinds)
        # As an array, a sequence has the dtype of its items, which no sample has.
        if not (has_numpy and any(issubclass(kind, SEQUENCES) for kind in kinds)):
            operand_types.check(function, left, right)
        for operand in (left, right):
            if issubclass(python_type(operand), CONTAINERS):
                require_understood(operand, "an operand")
        if (result := container_operators.binary(name, left, right)) is not NotImplemented:
            return result
    if any(issubclass(kind, str) for kind in kinds):
        if (result := _on_text(name, left, right)) is not NotImplemented:
            return result
    if is_format and issubclass(kinds[0], bytes):
        return left % concretely(right, "formatting bytes")
    if isinstance(left, Tensor) or isinstance(right, Tensor):
        return function(array_operand(left), array_operand(right))
    if (
        isinstance(left, Staged)
        or isinstance(right, Staged)
        or _is_numpy_with_sequence(left, right)
    ):
        return _on_numbers(name, left, right)
    for operand in (left, right):
        if _stands_for_container(operand):
            if name in ("eq", "ne") and not any(issubclass(kind, np.generic) for kind in kinds):
                return identical(left, right, name == "eq")
            operand_types.check(function, left, right)
            raise operand_types.refusal(name, left, right)
    equality: Any = type(left).__eq__
    by_identity = equality is object.__eq__ and not hasattr(left, "__len__")
    # Python asks the right operand next, and a dtype equals the type that it stands for.
    if name in ("eq", "ne") and by_identity and not isinstance(right, np.dtype | np.generic):
        return identical(left, right, name == "eq")
    for operand in (left, right):
        require_understood(operand, "an operand")
    with np.errstate(all="ignore"):
        return hash_tables.track(adopt(function(left, right)))


def _stands_for_container(value: Any) -> bool:
    return python_type(value) is not type(value) and issubclass(python_type(value), CONTAINERS)


def _on_text(name: str, left: Any, right: Any) -> Any:
    """Apply an operator to text, or return NotImplemented if it needs no special care."""
    function = getattr(operator, name, divmod)
    if name == "add" and python_type(left) is python_type(right) is str:
        return text.concatenated(left, right)
    is_format = name == "mod" and issubclass(python_type(left), str)
    has_array = isinstance(left, Array | Tensor) or isinstance(right, Array | Tensor)
    if (is_format or (name in ("add", "mul") and not has_array)) and text.may_vary((left, right)):
        return text.make_text(function, left, right)
    if not isinstance(left, Deferred) and not isinstance(right, Deferred):
        return NotImplemented
    codes = [characters.code_of(each) for each in (left, right)]
    if name in COMPARISONS and all(code is not None for code in codes):
        return functions.binary(name, *codes)
    return _builtin_binary(name, *concretely((left, right), "comparing this text"))


def _on_numbers(name: str, left: Any, right: Any) -> Any:
    """Apply an operator where an operand is a staged number or array, or becomes one."""
    is_weak = any(isinstance(each, Scalar) and each.weak for each in (left, right))
    if is_weak and any(issubclass(python_type(each), CONTAINERS) for each in (left, right)):
        result = NotImplemented
    else:
        result = functions.binary(name, array_operand(left), array_operand(right))
    if isinstance(result, np.generic):
        return current_trace().inputs.devices.placed_like(result, (left, right))
    if result is not NotImplemented:
        return result
    if name in ("eq", "ne"):
        return name == "ne"
    if operand_types.check(getattr(operator, name, divmod), left, right):
        raise operand_types.refusal(name, left, right)
    raise operand_types.unsupported(name, left, right)


def _is_numpy_with_sequence(left: Any, right: Any) -> bool:
    return any(
        isinstance(a, np.number | np.bool_) and issubclass(python_type(b), SEQUENCES)
        for a, b in ((left, right), (right, left))
    )


def identical(left: Any, right: Any, expected: bool = True) -> Truth:
    """Evaluate `(left is right) == expected`, guarding on the identity of captured objects."""
    for flag, other in ((left, right), (right, left)):
        # Python and NumPy each have one True and one False.
        if (
            isinstance(flag, Scalar)
            and flag.dtype == bool
            and python_type(other) is flag.python_type
        ):
            return truth(functions.binary("eq" if expected else "ne", flag, other))
    trace = current_trace()
    trace.summaries.note_identity_test(left, right)
    if left is right:
        return expected
    one, other = (x.parts[0] if isinstance(x, facades.Facade) else x for x in (left, right))
    if isinstance(one, Array) and isinstance(other, Array) and other.storage in one.storage.aliases:
        raise identities.unknown_identity()
    if (is_one_item := identities.is_one_array(left, right)) is not False:
        return is_one_item if expected else negation(is_one_item)
    identities.require_two_records(left, right)
    if type(left) is type(right) is list:
        nested_inputs.require_no_row(trace, left)
        nested_inputs.require_no_row(trace, right)
    if id(one) in trace.frozen and id(other) in trace.frozen:
        trace.require_changeable(one)
    first, second = trace.captures.find(left), trace.captures.find(right)
    if first and second and type(first.real) is type(second.real):
        description = f"{first.source.shown} is not {second.source.shown}"
        trace.guards.require(f"{first.source} is not {second.source}", description)
    return not expected


def is_same(first: Any, second: Any) -> Truth:
    """Compare two items as a container does: they are one object, or they are equal."""
    is_one = first is second or identities.is_one_array(first, second)
    return truth(convert_any(is_one, lambda: binary("eq", first, second)))


def _contains(container: Any, item: Any) -> Truth:
    from .comprehensions import any_of, mapped

    if type(container) is bytes and isinstance(item, Scalar):
        container = facades.lifted(container)
    if method := user_method(container, "__contains__"):
        return truth(method(item))
    if isinstance(container, Array | Tensor):
        return truth(binary("eq", container, item).any())
    if isinstance(container, range | StagedRange) and isinstance(item, Scalar | int):
        if python_type(item) is int and isinstance(container.step, int) and container.step == 1:
            return truth(
                convert_all(
                    binary("le", container.start, item), lambda: binary("lt", item, container.stop)
                )
            )
    if characters.is_staged(item) and type(container) is str:
        codes = functions.as_array(np.array([*map(ord, container)], np.int64))
        return _contains(codes, characters.code_of(item))
    if isinstance(container, str | Deferred):
        return operator.contains(*concretely((container, item), "searching this text"))
    is_hashed = isinstance(container, dict | set | frozenset | type({}.keys()))
    if is_hashed and not isinstance(item, Scalar):
        hash_tables.note_key(container, item)
        return as_key(item) in container
    if isinstance(container, type | bytes) or (
        isinstance(container, range) and not isinstance(item, Staged)
    ):
        return concretely(item, "this test") in container  # type: ignore[operator]
    if not isinstance(container, Iterator):
        require_understood(container, "searched")
    exact = dictionaries.widened if is_hashed else lambda value: value
    return any_of(mapped(container, lambda x: x is item or is_same(exact(x), exact(item))))


def compare(name: str, left: Any, right: Any) -> Any:
    """Evaluate one comparison, which may also be "is_", "is_not", "in" or "not_in"."""
    if name in ("is_", "is_not"):
        if picked_objects.are_comparable(left, right):
            return picked_objects.identical(left, right, name == "is_")
        if isinstance(left, LazyDict) and right is None:
            return name == "is_not"
        return dispatch(identical, left, right, name == "is_")
    if name in ("in", "not_in"):
        is_lazy = isinstance(right, LazyDict)
        found = truth(
            entries.contains(right, left) if is_lazy else dispatch(_contains, right, left)
        )
        return found if name == "in" else negation(found)
    return binary(name, left, right)


def unary(name: str, operand: Any) -> Any:
    return dispatch(_unary, name, operand)


def _unary(name: str, operand: Any) -> Any:
    if method := user_method(operand, f"__{name}__"):
        return method()
    require_understood(operand, "an operand")
    return getattr(operator, name)(operand)


def inplace(name: str, target: Any, operand: Any) -> Any:
    """Evaluate an augmented assignment such as `+=`, and return the value to assign."""
    if type(target) in _PLAIN_NUMBERS:
        return binary(name, target, operand)
    return dispatch(_inplace, name, target, operand)


def _inplace(name: str, target: Any, operand: Any) -> Any:
    from . import container_operators

    method_name = f"__i{name.rstrip('_')}__"
    # Python asks the operand's reflected method before it extends or repeats a sequence.
    if type(target) in (list, collections.deque) and name in ("add", "mul"):
        reflected = user_method(operand, f"__r{name}__")
        if reflected and (result := reflected(target)) is not NotImplemented:
            return result
    if method := user_method(target, method_name):
        result = method(operand)
        if result is not NotImplemented:
            return result
    elif isinstance(target, Tensor):
        return getattr(target, method_name)(array_operand(operand))
    elif isinstance(target, Array) and isinstance(operand, Tensor):
        return apply(getattr(operator, method_name), target, operand)
    elif isinstance(target, Array):
        result = functions.in_place(name, target, array_operand(operand, tensors=False))
        if result is not NotImplemented:
            return result
    elif (result := container_operators.inplace(name, target, operand)) is not NotImplemented:
        return result
    return _binary(name, target, operand)
