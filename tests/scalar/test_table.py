"""Every elementwise op, on every dtype that it supports, against NumPy."""

import numpy as np
import pytest
from scalar import harness, values

from tostatic.kernels import scalar
from tostatic.runtime.ops import elementwise
from tostatic.runtime.ops.elementwise import ELEMENTWISE

FUNCTIONS = [function for op in ELEMENTWISE.values() for function in harness.functions_of(op)]

ROUNDED_ON_COMPLEX = {"multiply", "square", "divide", "reciprocal", "absolute", "sign", "sqrt"}
EITHER_ZERO = {"maximum", "minimum", "fmax", "fmin"}  # NumPy's choice depends on the processor


@pytest.fixture(autouse=True)
def no_floating_point_warnings():
    with np.errstate(all="ignore"):
        yield


@pytest.fixture(scope="module", params=["quick", "cuda_on_host"])
def loops(request, tmp_path_factory):
    return harness.Loops(
        FUNCTIONS, tmp_path_factory.mktemp("table"), harness.TARGETS[request.param]
    )


def is_exact(op, function):
    kind = function.operands[0].kind
    return kind in "biu" or not (op.ulps or (kind == "c" and op.name in ROUNDED_ON_COMPLEX))


def operands_for(op, function):
    generator = np.random.default_rng(0)
    dtypes = function.operands
    groups = [values.special_operands(dtypes), values.sample_operands(op, dtypes, 500, generator)]
    if is_exact(op, function):
        groups.append([values.random_bits(dtype, 2000, generator) for dtype in dtypes])
    operands = [np.concatenate(parts) for parts in zip(*groups, strict=True)]
    defined = is_defined(function, *operands)
    return [x[defined] for x in operands]


def is_defined(function, first, *others):
    if function.name in ("power", "power_overflows", "left_shift_overflows"):
        if first.dtype.kind == "i":
            return others[0] >= 0
    if function.name == "cast" and first.dtype.kind in "fc" and function.result.kind in "iu":
        whole, info = np.trunc(first.real.astype(np.float64)), np.iinfo(function.result)
        return (whole >= float(info.min)) & (whole < float(info.max + 1))
    if function.name == "reciprocal" and first.dtype.kind in "iu":
        return first != 0  # NumPy casts an infinity
    return np.ones(len(first), bool)


@pytest.mark.parametrize("op", ELEMENTWISE.values(), ids=repr)
def test_compiled_op_matches_numpy(op, loops, capfd):
    for function in harness.functions_of(op):
        operands = operands_for(op, function)
        attributes = {"dtype": function.result} if op is elementwise.cast else {}
        expected = op.evaluate(*operands, **attributes)
        assert expected.dtype == function.result
        actual = loops.run(function, *operands)
        if is_exact(op, function):
            good = values.identical(actual, expected, zero_signs=op.name not in EITHER_ZERO)
        else:
            good = is_close(op, function, operands, actual, expected)
        values.assert_all(good, function, operands, actual, expected)
    assert capfd.readouterr().err == ""


def is_close(op, function, operands, actual, expected):
    allowed = 1 if function.result == np.float16 else 2 * max(op.ulps, 2)  # NumPy errs too
    if op.name == "erfc" or ("power" in op.name and function.result.kind == "c"):
        allowed = 100  # the oracle takes the exponential of a large rounded number
    good = values.ulp_errors(actual, expected) <= allowed
    if function.result.kind == "f":
        good &= (np.signbit(actual) == np.signbit(expected)) | np.isnan(expected)
    if op.name == "lgamma":  # SciPy loses digits near the zeros, and overflows on subnormals
        good |= np.abs(actual - expected) < 8 * np.finfo(actual.dtype).eps
        good |= (np.abs(operands[0]) < np.finfo(actual.dtype).tiny) & (actual > 80)
    if function.result.kind == "c":  # C leaves open the sign of an infinity beside a NaN
        good |= np.isnan(expected.real) & values.identical(actual.conj(), expected)
    return good


@pytest.mark.parametrize(
    "name",
    """
    absolute sqrt exp log sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arccosh arctanh
    """.split(),
)
def test_complex_functions_hold_over_the_whole_range(name, loops):
    op, generator = ELEMENTWISE[name], np.random.default_rng(0)
    for function in harness.functions_of(op):
        (dtype,) = function.operands
        if dtype.kind != "c":
            continue
        info = np.finfo(dtype)
        edges = np.array([1, info.max / 2, np.log(info.max), 2 * np.log(info.max)], info.dtype)
        near_edges = np.repeat(edges, 200) * generator.normal(1, 0.002, 800).astype(info.dtype)
        parts = [values.special_values(info.dtype), values.random_bits(info.dtype, 800, generator)]
        parts = np.concatenate([*parts, near_edges, -near_edges])
        z = values.complex_from(generator.choice(parts, 20000), generator.choice(parts, 20000))
        z = z[np.isfinite(z)]
        actual, expected = loops.run(function, z), op.evaluate(z)
        values.assert_all(values.ulp_errors(actual, expected) <= 8, function, [z], actual, expected)


def test_casts_out_of_range_are_not_undefined_behaviour(loops, capfd):
    for function in harness.functions_of(elementwise.cast):
        (source,) = function.operands
        loops.run(function, values.special_values(source))
        loops.run(function, values.random_bits(source, 500, np.random.default_rng(0)))
    assert capfd.readouterr().err == ""


def test_every_elementwise_ufunc_has_an_op_for_each_loop():
    others = {"divmod", "frexp", "modf", "isnat"}
    for ufunc in {x for x in vars(np).values() if isinstance(x, np.ufunc) and not x.signature}:
        if ufunc.__name__ in others:
            continue
        op = ELEMENTWISE[ufunc.__name__]
        assert getattr(elementwise, op.name) is op
        for dtype in scalar.DTYPES:
            try:
                *operands, result = ufunc.resolve_dtypes((*[dtype] * ufunc.nin, None))
            except TypeError:
                continue
            assert op.supports(*operands), (op, operands)
            assert op.scalar_function(*operands).result == result
