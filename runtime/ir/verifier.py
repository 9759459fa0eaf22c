"""Checks that a Program is well formed. Tests run it after tracing and after every pass."""

from __future__ import annotations

from collections.abc import Sequence

from tostatic.runtime.ops import structure

from .program import BOOL, INT64, Block, Operation, Program, Variable, functions_of, variables_in


class MalformedProgramError(Exception):
    """A Program breaks an invariant of the IR: a fault in the compiler, not the user's code."""


class EscapedValueError(MalformedProgramError):
    """A Variable is used outside its scope."""

    def __init__(self, variable: Variable, user: Operation | None) -> None:
        super().__init__(f"{variable} is used out of its scope, by {user or 'the end of a block'}")
        blamed = user or variable.producer
        self.location = blamed.location if blamed else None


def verify(program: Program) -> None:
    """Checks scopes, single definitions, types, and the order of writes to inputs."""
    try:
        for each in (program, *(function.program for function in functions_of(program))):
            _verify_block(each.global_block(), set(), set(), {})
    except MalformedProgramError as error:
        error.add_note(str(program))
        raise


def _expect(condition: object, message: str) -> None:
    if not condition:
        raise MalformedProgramError(message)


def _define(variables: Sequence[Variable], scope: set[Variable], seen: set[Variable]) -> None:
    for variable in variables:
        _expect(variable not in seen, f"{variable} is defined twice")
        seen.add(variable)
        scope.add(variable)
    for variable in variables:
        _expect_symbols(variables_in(variable.shape), scope)


def _expect_symbols(symbols: set[Variable], scope: set[Variable]) -> None:
    for symbol in symbols:
        _expect(symbol in scope, f"{symbol} is used in an index, out of its scope")
        _expect(symbol.type == (INT64, ()), f"{symbol} is used in an index, but is no int64")


def _verify_block(
    block: Block, outer: set[Variable], seen: set[Variable], versions: dict[Variable, set[Variable]]
) -> None:
    """Checks a block.

    `outer` is the enclosing scope, `seen` has every Variable defined so far, and `versions` has the
    versions of each writable input.
    """
    scope = set(outer)
    _define(block.parameters, scope, seen)
    for parameter in block.parameters:
        if parameter.home is not None:
            versions.setdefault(parameter.home, set()).add(parameter)
    for op in block.ops:
        _expect_in_scope([*op.inputs, *op.symbols()], scope, op)
        _expect_symbols(op.symbols(), scope)
        for nested in op.blocks:
            _verify_block(nested, scope, seen, versions)
        _verify_types(op)
        _define(op.outputs, scope, seen)
        for output in op.outputs:
            _expect(output.producer is op, f"{output} does not know its producer")
            if output.home is not None:
                # A write supersedes the earlier versions of its input, which leave the scope.
                scope -= versions.setdefault(output.home, set()) - {output}
        for output in op.outputs:
            if output.home is not None:
                versions[output.home].add(output)
    _expect_in_scope(block.results, scope, None)


def _expect_in_scope(
    used: Sequence[Variable], scope: set[Variable], user: Operation | None
) -> None:
    for variable in used:
        if variable not in scope:
            raise EscapedValueError(variable, user)


def _expect_alike(given: Sequence[Variable], wanted: Sequence[Variable], what: str) -> None:
    _expect(len(given) == len(wanted), f"{what}: {len(given)} values for {len(wanted)}")
    for value, slot in zip(given, wanted, strict=True):
        alike = (value.dtype, value.ndim) == (slot.dtype, slot.ndim)
        _expect(alike, f"{what}: {value} is {value.type}, but {slot} is {slot.type}")
        _expect(slot.home in (None, value.home), f"{what}: {value} is no version of {slot.home}")


def _verify_call(op: Operation) -> None:
    count, body = len(op.updated), op.attributes["callee"].program.global_block()
    for given, wanted in ((op.inputs, body.parameters), (op.outputs, op.updated + body.results)):
        alike = [(x.dtype, x.ndim) for x in given] == [(x.dtype, x.ndim) for x in wanted]
        _expect(alike, f"a call has {given} in place of {wanted}")
    homes = [x.home for x in op.updated] + [None] * len(body.results)
    _expect([x.home for x in op.outputs] == homes, "a call writes the wrong input")
    written = [x for x in body.parameters if x.home is not None]
    _expect(written == body.parameters[:count], "a function writes other than its first arguments")


def _verify_types(op: Operation) -> None:
    """Checks that an op's inputs, outputs and blocks have the types that its primitive needs."""
    if op.primitive in (structure.cond, structure.while_loop, structure.check):
        _expect(op.inputs and op.inputs[0].type == (BOOL, ()), f"{op.type} needs a bool scalar")
    if op.primitive is structure.cond:
        _expect(len(op.blocks) == 2, "cond has two blocks")
        for block in op.blocks:
            _expect_alike(block.results, op.outputs, "a branch")
    elif op.primitive is structure.while_loop:
        (body,) = op.blocks
        carried = body.parameters[1:]
        _expect_alike(op.inputs[1:], carried, "a loop's entry")
        _expect_alike(body.results, [op.inputs[0], *carried], "a loop's body")
        _expect_alike(carried, op.outputs, "a loop's exit")
    elif op.primitive is structure.call:
        _verify_call(op)
    elif op.primitive is structure.host and (function := op.attributes["function"]).definition:
        size = op.outputs[0] if op.outputs else 0
        try:
            given = [variable.type for variable in op.inputs]
            types = function.definition.result_types(given, size, function.settings)
        except TypeError as error:
            raise MalformedProgramError(f"{op.type}: {error}") from error
        _expect(types == [x.type for x in op.outputs], f"{op.outputs} should be {types}")
    elif not op.primitive.effect:
        try:
            type = op.primitive.infer(*(variable.type for variable in op.inputs), **op.attributes)
        except TypeError as error:
            raise MalformedProgramError(f"{op.outputs}: {op.type}: {error}") from error
        _expect([type] == [x.type for x in op.outputs], f"{op.outputs} should be {type}")
