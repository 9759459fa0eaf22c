"""Every gradient rule against finite differences, in a Program and on the eager tape."""

import numpy as np
import pytest
import scipy.special

import tostatic
from support.backends import default_backend
from support.differences import (
    assert_close,
    by_compiled_call,
    by_differences,
    by_tape,
    by_transform,
)
from support.samples import each
from tostatic.runtime import gradients
from tostatic.runtime.engines.partitioning import engine
from tostatic.runtime.gradients import elementwise_rules, rule_table
from tostatic.runtime.interpreter import reference
from tostatic.runtime.ir.builder import Builder
from tostatic.runtime.ir.program import FLOAT64, Program, Type
from tostatic.runtime.ir.verifier import verify
from tostatic.runtime.ops.elementwise import ELEMENTWISE
from tostatic.runtime.ops.table import TABLE


def float_loop(op):
    loops = (x for x, result in op.loops.items() if result == FLOAT64 and FLOAT64 in x)
    return next(loops, None)


def sample(op, dtype, interval, generator):
    low, high = np.clip(interval, -6, 6)
    values = generator.uniform(low + 0.05, high - 0.05, 24)
    return values > 0 if dtype.kind == "b" else values.astype(dtype)


@pytest.mark.parametrize("name", [name for name, op in ELEMENTWISE.items() if float_loop(op)])
def test_an_elementwise_op_has_the_slope_of_its_values(name):
    op, generator = ELEMENTWISE[name], np.random.default_rng(1)
    assert (name in elementwise_rules.RULES) != (name in elementwise_rules.FLAT)
    attributes = {"dtype": FLOAT64} if name == "cast" else {}
    values = [sample(op, *each, generator) for each in zip(float_loop(op), op.samples, strict=True)]
    program = Program()
    builder, block = Builder(program), program.global_block()
    block.parameters = [builder.variable(Type(x.dtype, x.shape)) for x in values]
    weights = generator.normal(size=24)
    seeds = {builder.emit(op, *block.parameters, **attributes): builder.constant(weights)}
    found = gradients.gradients(builder, seeds, block.parameters)
    block.results = [*found.values()]
    verify(program)
    got = dict(zip(found, reference.run(program, *values), strict=True))
    if name == "stop_gradient":
        assert not got
        return
    for position, parameter in enumerate(block.parameters):
        if parameter.dtype == FLOAT64:
            ends = [
                op.evaluate(*values[:position], moved, *values[position + 1 :], **attributes)
                for moved in (values[position] + 1e-6, values[position] - 1e-6)
            ]
            assert_close([got.get(parameter, np.zeros(24))], [weights * np.subtract(*ends) / 2e-6])


def test_every_other_primitive_has_a_rule_or_needs_none():
    ruled = {name for name, _ in rule_table.RULES}
    no_float_flows = {"constant", "empty", "index", "bounded", "arg_reduce", "nonzero", "check"}
    special = {"host", "call", "cond", "while", engine.name}
    assert set(TABLE) - set(ELEMENTWISE) == ruled | no_float_flows | special


def assigned(x, key, value):
    y = x * 1
    y[key] = value
    return y


def combined(ufunc, x, key, value):
    y = x * 1
    ufunc.at(y, key, value)
    return y


@each(
    lambda x, y: x + y[0],
    lambda x, y: x[:, :1] * y[:1, :3].T,
    lambda x, y: x * y[1, 2],
    lambda x, y: x.T.reshape(2, 6) * y.reshape(2, 6),
    lambda x, y: x.reshape(2, 3, 2).transpose(2, 0, 1)[..., ::-1],
    lambda x, y: x.reshape(-1)[1:11:3] * y[1],
    lambda x, y: x.reshape(6, 2)[1:4],
    lambda x, y: x[::-1, None, 1::2] * y[0, 0],
    lambda x, y: np.diagonal(x, 1) * np.trace(y),
    lambda x, y: np.broadcast_to(x[0], (5, 4)) * y[0],
    lambda x, y: np.tile(x, (2, 1)) + np.repeat(y, 2, axis=0),
    lambda x, y: np.roll(x, 1, axis=1) * np.flip(y),
    lambda x, y: np.concatenate([x, y, x], axis=1),
    lambda x, y: np.stack([x[0], y[1]], axis=1),
    lambda x, y: np.split(x * y, 2, axis=1)[1],
    lambda x, y: np.pad(x, 1, mode="reflect"),
    lambda x, y: np.convolve(x.ravel(), y[0]),
    lambda x, y: x[[0, 2, 2]] * y,
    lambda x, y: x[[0, 0, 1], [3, 3, -1]],
    lambda x, y: x[x > 0.01] * y[0, 0],
    lambda x, y: np.take_along_axis(x, np.argsort(y, axis=1), 1),
    lambda x, y: np.sort(x, axis=0) * np.median(y),
    lambda x, y: np.where(x > y, x, y * y),
    lambda x, y: np.clip(x, -0.5, y + 3),
    lambda x, y: assigned(x, (slice(1, None), slice(None, None, 2)), y[0, :2]),
    lambda x, y: assigned(x, 1, y[0, 0]),
    lambda x, y: assigned(x, [0, 2, 0], y),
    lambda x, y: assigned(x, x > 0, y[1, 1]),
    lambda x, y: combined(np.add, x, [0, 2, 0], y),
    lambda x, y: combined(np.subtract, x, [0, 2, 0], y),
    lambda x, y: combined(np.maximum, x, [0, 2, 0], y),
    lambda x, y: x.sum(0) * y.mean() + x.var(0, ddof=1) + y.std(),
    lambda x, y: x.max(1) * y.min(),
    lambda x, y: x.prod(0) + assigned(y, (0, 0), y[0, 0] * 0).prod(0),
    lambda x, y: np.cumsum(x, 1) * np.cumprod(y, 0),
    lambda x, y: np.maximum.accumulate(x, 1),
    lambda x, y: np.logaddexp.reduce(x, 1),
    lambda x, y: np.logaddexp.accumulate(x, 1),
    lambda x, y: x @ y.T,
    lambda x, y: x[0] @ y[1],
    lambda x, y: x.reshape(2, 3, 2) @ y.reshape(2, 6),
    lambda x, y: np.einsum("ij,kj->ki", x, y) + np.outer(x[:, 0], y[:, 0]),
    lambda x, y: np.linalg.norm(x, axis=1) * np.linalg.norm(y),
    lambda x, y: np.linalg.solve(x[:, :3], y),
    lambda x, y: np.linalg.solve(x[:, :3], y[:, 0]),
    lambda x, y: np.linalg.inv(x[:, :3]) * np.linalg.det(y[:, 1:]),
    lambda x, y: np.linalg.slogdet(x[:, :3])[1] * y,
    lambda x, y: np.linalg.cholesky(x @ x.T + y @ y.T),
    lambda x, y: np.linalg.cholesky(x[:, :3] * 0.1 + np.eye(3), upper=True),
    lambda x, y: np.linalg.solve(b=y.T[:3], a=x.T[1:]),
    lambda x, y: np.linalg.solve(x.reshape(3, 2, 2), y[0, :2]),
    lambda x, y: np.linalg.det(np.outer(x[0, :2], y[0, :2]) + y[1, 0] * 0) * x,
    lambda x, y: x.reshape(3, 2, 2).transpose(1, 0, 2) * y.reshape(2, 2, 3).transpose(1, 2, 0),
    lambda x, y: x.reshape(3, 2, 2).copy().transpose(1, 0, 2).reshape(2, 6) * y.T.reshape(2, 6),
    lambda x, y: np.diff(x) * np.triu(y)[:, 1:],
    lambda x, y: np.interp(x[0], np.sort(y[0]), y[1]),
    lambda x, y: scipy.special.erf(x) * divmod(y, 0.7)[1],
)
def test_an_array_function_agrees_with_finite_differences(function):
    generator = np.random.default_rng(2)
    x, y = generator.normal(size=(2, 3, 4))
    weights = generator.normal(size=np.shape(function(x, y)))

    def loss(x, y):
        return (function(x, y) * weights).sum()

    wanted = by_differences(loss, x, y)
    for way in (by_transform, by_tape, by_compiled_call):
        assert_close(way(loss, x, y), wanted)


@pytest.mark.parametrize("zeros", [[], [1], [1, 3]])
@each(lambda x: x.prod(), lambda x: (np.cumprod(x) * np.arange(1, 6)).sum())
def test_products_with_zeros(function, zeros):
    x = np.arange(1.0, 6.0)
    x[zeros] = 0
    assert_close(by_transform(function, x), by_differences(function, x))


def test_splitting_and_merging_heads_is_undone_by_views():
    def loss(x):
        heads = np.exp(x.reshape(len(x), 3, 2, 2).transpose(0, 2, 1, 3)).copy()
        return (heads.transpose(0, 2, 1, 3).reshape(len(x), 3, 4) * x).sum()

    spec = [tostatic.InputSpec([None, 3, 4], "float64")]
    gradient = tostatic.to_static(tostatic.grad(loss), input_spec=spec, backend=default_backend())
    for size in (0, 1, 2):
        x = np.random.default_rng(0).normal(size=(size, 3, 4))
        np.testing.assert_allclose(gradient(x), np.exp(x) * (1 + x))
    types = {op.type for op in gradient.get_program(x).global_block().walk()}
    assert types.isdisjoint({"scatter", "write"})


def test_ties_share_the_gradient():
    x = np.array([1.0, 3.0, 3.0])
    assert tostatic.grad(np.max)(x).tolist() == [0, 0.5, 0.5]
    assert tostatic.grad(lambda x: np.maximum(x, 3.0).sum())(x).tolist() == [0, 0.5, 0.5]


def test_what_where_discards_contributes_nothing():
    gradient = tostatic.grad(lambda x: np.where(x > 0, np.sqrt(x) + np.log(x), 0).sum())
    assert gradient(np.array([-1.0, 0.0, 4.0])).tolist() == [0, 0, 0.5]


def test_interpolation_is_flat_beyond_its_knots():
    slopes = tostatic.grad(lambda x, xp, fp: np.interp(x, xp, fp).sum(), argnums=(0, 1, 2))
    found = slopes(np.array([-1.0, 0.5, 3.0]), np.array([0.0, 0, 2]), np.array([7.0, 1, 5]))
    np.testing.assert_array_equal(found, [[0, 2, 0], [0, -1.5, -0.5], [1, 0.75, 1.25]])


def test_a_skipped_nan_has_no_part_in_a_variance():
    slope = tostatic.grad(lambda x: np.nanvar(x))(np.array([1.0, np.nan, 5.0]))
    np.testing.assert_array_equal(slope, [-2, 0, 2])


def test_an_imaginary_part_is_not_taken_for_a_constant():
    for way in (by_transform, by_tape, by_compiled_call):
        found = way(lambda x: (np.exp(1j * x).imag + x).sum(), np.ones(2))
        assert_close(found, [np.cos(np.ones(2)) + 1])


def test_powers_at_zero():
    polynomial = tostatic.grad(lambda x: (x ** np.arange(3.0)).sum())
    assert polynomial(np.zeros(3)).tolist() == [0, 1, 0]


def test_a_gradient_has_the_dtype_of_its_argument():
    x, y = np.ones(2, np.float32), np.full(2, 3.0)
    for way in (by_transform, by_tape):
        first, second = way(lambda x, y: (x * y).sum(), x, y)
        assert (first.dtype, second.dtype, first.tolist()) == (np.float32, np.float64, [3, 3])
