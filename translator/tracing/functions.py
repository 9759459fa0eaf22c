"""Stages a recursive function as a function of the Program.

Its body is traced until what passes in and out reaches a fixed point: the abstract values of the
arguments, of the result and of the Python places that it writes, and the set of arrays that it
writes. While the result is unknown, a recursive call counts as a path that never returns.
"""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import FunctionType
from typing import Any

import numpy as np

from tostatic.runtime import functions
from tostatic.runtime.base.errors import TranslationError, user_location
from tostatic.runtime.ir.lifting import captured_by, lifted
from tostatic.runtime.ir.program import BOOL, INT64, Block, Function, Type, Variable
from tostatic.runtime.ops import elementwise, structure
from tostatic.runtime.ops.structure import Failure
from tostatic.runtime.staging.storage import Clobbered, Storage
from tostatic.runtime.staging.values import Array

from . import abstract_values
from .abstract_values import NOTHING, AbstractArray, Choice
from .handlers import Cleanup
from .merging import Merger, require_no_choice
from .passing import Channel, PassingMerger
from .paths import Diverged, Path, Variables, store, trace_path
from .places import PythonPlace
from .sharing import Incoming, Position, Sharing
from .trace import LimitError, Trace

_MOST_ATTEMPTS = 16
"""The most traces of a function's body before its types are said never to settle."""
_MOST_OPTIONS = 6
"""The most types or constants that one argument, result or written place may have."""
_TOO_DEEP = Failure.with_message(RecursionError, "maximum recursion depth exceeded")
_ON_ENTRY = "on entry"
"""The prefix of a position that names the value on entry to the function, and not on exit."""


class RecursionRefusal(TranslationError):
    """A recursive function does something that a function of the Program cannot."""


class StagedFunction:
    """The fixed-point iteration that stages one outermost call of a recursive function.

    `frames` is the number of calls of the user's functions in progress, with this one.
    """

    def __init__(self, trace: Trace, converted: FunctionType, frames: int) -> None:
        self.trace, self.converted, self.frames = trace, converted, frames
        self.signature = inspect.signature(converted, follow_wrapped=False)
        self.merger = Merger(trace)
        self._mergers = PassingMerger(trace, by_value=False), PassingMerger(trace, by_value=True)
        self.arguments: dict[int | str, Channel] = {}
        self.places: dict[PythonPlace, Channel] = {}
        self.result = Channel("its result", *self._mergers)
        self.entry, self.exit = Sharing(), Sharing()
        self.storages: list[Storage] = []
        """The older arrays that it writes."""
        self.written: dict[Position, None] = {}
        """The positions of the arrays that it receives by value and writes."""
        self.captured: list[Variable] = []
        """The Variables of the enclosing blocks that it reads."""
        self.is_called_by_another = False
        """Whether a function that is staged inside this one calls it."""
        self._may_write_inputs = False

        # The rest is the state of one attempt.
        self.function = Function(converted.__name__)
        self._is_settled = True
        self._mark = trace.journal.mark()
        self._depth = trace.builder.variable(Type(INT64), "depth")
        self._received = Incoming()
        self._in_place: dict[int, Position] = {}
        """The written arguments, by their places among the flattened arguments."""
        self._found_places: list[tuple[PythonPlace, abstract_values.AbstractValue]] = []

    def refusal(self, reason: str) -> RecursionRefusal:
        return RecursionRefusal(
            f"the recursion of `{self.converted.__name__}` cannot be compiled: {reason}",
            "write it as a `while` loop, with a list as its stack",
        )

    def call_first(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Stage the function, and then its outermost call."""
        trace = self.trace
        trace.builder.about_to_append()
        self._require_no_handler()
        given = self._bind(args, kwargs)
        names = [*self.signature.parameters]
        for key, value in given.items():
            name = names[min(key, len(names) - 1)] if isinstance(key, int) else key
            self.arguments[key] = Channel(f"`{name}`", *self._mergers)
            self.arguments[key].widen(value)
        for _ in range(_MOST_ATTEMPTS):
            site = self._survey(self._incoming(), self._values(given))
            self.entry.add(site, self.merger.start)
            self._may_write_inputs = any(
                x.external for at in self.written for x in site.storages[at]
            )
            if self._attempt():
                break
        else:
            raise self.refusal("the types of its arguments or its result never settle")
        return self._call(given, trace.builder.index(self.frames))

    def call_again(self, args: Sequence[Any], kwargs: Mapping[str, Any], frames: int) -> Any:
        """Stage a call from inside the function."""
        trace, builder = self.trace, self.trace.builder
        builder.about_to_append()
        self._require_no_handler()
        given = self._bind(args, kwargs)
        if given.keys() != self.arguments.keys():
            raise self.refusal("its calls differ in their number of arguments")
        for key, channel in self.arguments.items():
            if self._widen(channel, given[key]) and channel.holds(AbstractArray):
                # What was an older array may now be received by value.
                self.storages = []
        changed = trace.journal.originals(self._mark)
        self._widen_places({x: x.traced() for x in changed if isinstance(x, PythonPlace)})
        depth = builder.index(self._depth + (frames - self.frames))
        limit = builder.index(trace.recursion_limit())
        trace.check(trace.emit(elementwise.less, depth, limit), _TOO_DEEP)
        return self._call(given, depth)

    def _bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[int | str, Any]:
        bound = self.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return {**dict(enumerate(bound.args)), **bound.kwargs}  # type: ignore[dict-item]

    def _require_no_handler(self) -> None:
        """Refuses a call inside a `try`, or inside a `with` whose exit has an effect.

        An exception leaves all the function's frames at once, so no handler between them could run.
        """
        builder, unwinder, probe = self.trace.builder, self.trace.unwinder, Block()
        if all(isinstance(handler, Cleanup) for handler in unwinder.handlers):
            with builder.inside(probe):
                unwinder.intercept(builder.variable(Type(BOOL)), _TOO_DEEP, ())
            if not probe.ops:
                return
        raise self.refusal("this call is in a `try`, or in a `with` whose exit has an effect")

    def _incoming(self) -> dict[Position, Channel]:
        """The channels into the function: its arguments, and the places that it writes."""
        return {(key,): x for key, x in (*self.arguments.items(), *self.places.items())}

    def _outgoing(self) -> dict[Position, Channel]:
        """The channels out of the function: its result, and the places that it writes."""
        return {(None,): self.result, **{(place,): x for place, x in self.places.items()}}

    def _values(self, given: Mapping[int | str, Any]) -> list[Any]:
        """The value that passes through each incoming channel, as of now."""
        return [*(given[key] for key in self.arguments), *(x.traced() for x in self.places)]

    def _flatten(
        self, channels: Mapping[Position, Channel], values: Sequence[Any], incoming: Incoming
    ) -> list[Variable]:
        return [
            variable
            for (at, channel), value in zip(channels.items(), values, strict=True)
            for variable in channel.merger.flatten(channel.abstract, value, at, incoming)
        ]

    def _survey(self, channels: Mapping[Position, Channel], values: Sequence[Any]) -> Incoming:
        """The arrays and objects at each position of some values. It adds no op to the Program."""
        incoming = Incoming()
        with self.trace.builder.inside(Block()):
            self._flatten(channels, values, incoming)
        return incoming

    def _declare(self, channels: Mapping[Position, Channel]) -> list[Variable]:
        return self.merger.declare_all(channel.abstract for channel in channels.values())

    def _rebuild(
        self, channels: Mapping[Position, Channel], variables: Sequence[Variable], sharing: Sharing
    ) -> list[Any]:
        """The values of the channels, of which those of the places are also stored there."""
        roots = {at: channel.abstract for at, channel in channels.items()}
        values = self.merger.rebuild(roots, variables, sharing, prune=False)
        for channel, value in zip(channels.values(), values, strict=True):
            if channel.place is not None:
                store(self.trace, channel.place, value)
        return values

    def _widen(self, channel: Channel, value: Any) -> bool:
        """Have a channel cover `value`, and return whether that calls for another attempt."""
        merger = channel.merger
        if not channel.widen(value):
            return False
        self._is_settled = False
        if channel.merger is not merger:
            self.entry, self.exit = Sharing(), Sharing()
        require_no_choice(channel.place, channel.abstract)
        if abstract_values.count_options(channel.abstract) > _MOST_OPTIONS:
            raise self.refusal(f"{channel.name} has another type or Python value at each level")
        return True

    def _widen_places(self, contents: Mapping[PythonPlace, Any]) -> None:
        for place, content in contents.items():
            if place in self.places:
                self._widen(self.places[place], content)
            elif place.born < self.merger.start:
                self._found_places.append((place, self.merger.describe_place(place, content)))

    def _adopt_places(self) -> None:
        """Give the newly found places channels. Call once the attempt's writes are undone."""
        for place, abstract in self._found_places:
            name = f"`{place.name}`" if hasattr(place, "name") else "a value that it changes"
            channel = self.places.setdefault(place, Channel(name, self.merger, place=place))
            channel.widen(place.traced())
            channel.abstract = abstract_values.join(channel.abstract, abstract)
            channel.widen(place.traced())
            require_no_choice(place, channel.abstract)
            self._is_settled = False

    def _attempt(self) -> bool:
        """Trace the body once, and return whether that has found nothing new."""
        trace, builder = self.trace, self.trace.builder
        self.function, self._is_settled = Function(self.function.name), True
        self._found_places, self._received = [], Incoming()
        self._mark, first_write = trace.journal.mark(), len(trace.written)
        by_channel = {at: self._declare({at: x}) for at, x in self._incoming().items()}
        declared, known = [x for each in by_channel.values() for x in each], self.storages
        block = Block([self._depth])
        try:
            with builder.isolated():
                path = trace_path(trace, lambda: self._body(block, declared), Variables(), block)
                if not path.raised:
                    self._leave(path)
        except TranslationError as error:
            # The refusal may come of an assumption that this attempt has proved wrong.
            is_premature = self._find_written(first_write) or not self._is_settled
            if isinstance(error, RecursionRefusal | LimitError) or not is_premature:
                raise
            return False
        written = dict.fromkeys(x for x in trace.written[first_write:] if self._is_older(x))
        self._adopt_places()
        if self._find_written(first_write) or self.storages is not known:
            return False
        if written.keys() - {*known}:
            self.storages = [*dict.fromkeys([*known, *written])]
            return False
        # A call replaces what a place holds, so the callee may take that memory over.
        held = {x for at, each in by_channel.items() if not self._is_argument(at) for x in each}
        parameters = enumerate(block.parameters)
        self.function.consumed = tuple(k for k, x in parameters if x.shape and x in held)
        return self._is_settled and self._finish(path)

    def _is_older(self, storage: Storage) -> bool:
        return storage.born < self.merger.start

    def _find_written(self, first_write: int) -> bool:
        """Note which of the received arrays have been written, and return whether any is new."""
        written, known = {*self.trace.written[first_write:]}, len(self.written)
        for at, storages in self._received.storages.items():
            if not written.isdisjoint(storages):
                self.written[at] = None
        return len(self.written) > known

    def _is_argument(self, at: Position) -> bool:
        return not isinstance(at[0], PythonPlace)

    def _body(self, block: Block, declared: list[Variable]) -> Any:
        """Trace the function on the `declared` Variables, which become the block's parameters."""
        trace, channels = self.trace, self._incoming()
        in_place = [at for at in self.written if self._is_argument(at)]
        if any(not pair.isdisjoint(in_place) for pair in self.entry.pairs):
            raise self.refusal("it writes to an argument that may share memory with another")
        older = {(at, storage) for at, storage in self.entry.older if at not in in_place}
        values = self._rebuild(channels, declared, replace(self.entry, older=older))
        self._received = received = self._survey(channels, values)
        for things in received.objects.values():  # a change to a copy would not reach the caller
            trace.frozen.update((id(x), x) for x in things if not isinstance(x, Array))

        self._in_place = {}
        for at in in_place:
            arrays = [x for x in received.objects[at] if isinstance(x, Array) and x.ndim]
            if not arrays or channels[at[:1]].holds(Choice):
                raise self.refusal(f"it writes to {channels[at[:1]].name}, which is no plain array")
            self._in_place[declared.index(arrays[0].storage.get()[0])] = at
        written = [declared[position] for position in self._in_place]
        for variable in written:
            variable.home = variable
        written += map(self._receive_storage, self.storages)
        self.function.written = len(written)
        block.parameters = [*written, *(x for x in declared if x.home is None), self._depth]

        given = dict(zip(self.arguments, values, strict=False))
        keywords = {key: value for key, value in given.items() if isinstance(key, str)}
        return self.converted(*(given[key] for key in given if key not in keywords), **keywords)

    def _receive_storage(self, storage: Storage) -> Variable:
        """A parameter that stands for an older array, which the function writes in place."""
        if not storage.type.shape:
            raise self.refusal("it writes to a 0-d array")
        parameter, home = self.trace.builder.variable(storage.type), storage.version().home
        parameter.home, parameter.strides = parameter, None if home is None else home.strides
        storage.advance(parameter)
        return parameter

    def _leave(self, path: Path) -> None:
        """Make the result and the places' contents the results of the path's block."""
        self._widen(self.result, path.value)
        self._widen_places({place: path.content(place) for place in path.python_places()})
        leaving = Incoming()
        with path.resumed():
            values = [path.value, *(x.traced() for x in self.places)]
            path.block.results = self._flatten(self._outgoing(), values, leaving)
        for at, things in self._received.objects.items():
            leaving.objects[_ON_ENTRY, at] = things
        for at, storages in self._received.storages.items():
            leaving.storages[_ON_ENTRY, at] = storages
        self._is_settled &= not self.exit.add(leaving, self.merger.start)

    def _finish(self, path: Path) -> bool:
        """Make the path's block the function's Program, unless it must be traced once more."""
        body = path.block
        new = [x for x in captured_by(body) if x not in self.captured]
        self.captured = [*self.captured, *new]
        if new and self.is_called_by_another:
            return False
        for op in body.walk():
            if op.attributes.get("callee") is self.function:
                op.inputs += new
        changed = [x.storage for x in path.changes if isinstance(x, Clobbered)]
        changed += [storage for at, storage in self.entry.older if at in self.written]
        if any(x in self.storages or x.version() in self.captured for x in changed):
            raise self.refusal("it writes to an array that it also reaches by another name")
        self.function.program = lifted(body, self.captured)
        return True

    def _call(self, given: Mapping[int | str, Any], depth: Variable) -> Any:
        """Append the `call` op, and return its result."""
        builder, site = self.trace.builder, Incoming()
        flat = self._flatten(self._incoming(), self._values(given), site)
        self._is_settled &= not self.entry.add(site, self.merger.start)
        # An attempt that has found something new is only traced on to find more.
        in_place = self._in_place if self._is_settled else {}
        bases = [*(flat[k] for k in in_place), *(storage.read() for storage in self.storages)]
        arrays = [self._as_passed(site, at) for at in in_place.values()]
        for k, array in enumerate(arrays):
            bases[k] = self._lent(array, bases[k])
        versions = [builder.variable(base.type, home=base.home) for base in bases]
        others = [variable for k, variable in enumerate(flat) if k not in in_place]
        outputs = self._declare(self._outgoing()) if self.result.abstract is not NOTHING else []
        inputs = [*bases, *others, depth, *self.captured]
        builder.append(structure.call, inputs, [*versions, *outputs], callee=self.function)

        for array, version in zip(arrays, versions, strict=False):
            if version.home is None and version.shape not in ((), array.sizes):
                raise self.refusal("it writes to an argument whose size differs from call to call")
            (array.write if version.home is None else array.storage.write)(version)
        for storage, version in zip(self.storages, versions[len(arrays) :], strict=True):
            storage.write(version)
        if self.result.abstract is NOTHING:
            raise Diverged
        for at in (at for at in self.written if not self._is_argument(at)):
            for storage in site.storages[at] | site.aliases[at]:
                storage.clobber(user_location())
        values = self._rebuild(self._outgoing(), outputs, self.exit)
        self._link(site, self._survey(self._outgoing(), values))
        return values[0]

    def _as_passed(self, site: Incoming, at: Position) -> Array:
        """A written argument, with its axes in the order of the parameter's."""
        array, parameter = site.objects[at][0], self._received.objects[at][0]
        order = parameter.window.order(parameter.storage.type.shape)
        is_plain = order == tuple(range(array.ndim))
        passed: Array = array if is_plain else functions.call(np.transpose, (array, order), {})
        return passed

    def _lent(self, array: Array, contents: Variable) -> Variable:
        """The Variable that the callee overwrites for `array`: its own memory, or else a copy."""
        home = array.storage.version().home
        if contents.home is not None and contents.home.strides is None:
            return contents
        if home is not None and self._may_write_inputs:
            # An exception would lose the writes to the copy, which the caller could tell.
            raise self.refusal("it writes both to new arrays and to a part of the caller's array")
        return self.trace.emit(elementwise.copy, contents) if contents.home else contents

    def _link(self, site: Incoming, left: Incoming) -> None:
        """Record which of the values that a call leaves may be the ones that it was given."""
        for pair in self.exit.pairs:
            for entered, at in (tuple(pair), tuple(pair)[::-1]):
                if entered[0] is not _ON_ENTRY or at[0] is _ON_ENTRY:
                    continue
                source: Any = entered[1]
                for storage in left.storages[at]:
                    for passed in site.storages[source]:
                        storage.may_alias(passed)
                things = (*site.objects[source], *left.objects[at])
                self.trace.frozen.update((id(x), x) for x in things if not isinstance(x, Array))
