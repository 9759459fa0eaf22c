"""Gradients by finite differences, and by each of the ways that tostatic has."""

import numpy as np

import tostatic


def by_differences(function, *args, step=1e-6):
    found = []
    for position, argument in enumerate(args):
        gradient = np.zeros_like(argument)
        for index in np.ndindex(argument.shape):
            values = []
            for sign in (1, -1):
                moved = [each.copy() for each in args]
                moved[position][index] += sign * step
                values.append(function(*moved))
            gradient[index] = (values[0] - values[1]) / (2 * step)
        found.append(gradient)
    return found


def by_transform(function, *args, backend="reference"):
    compiled = tostatic.to_static(tostatic.grad(function, [*range(len(args))]), backend=backend)
    found = compiled(*args)
    assert compiled.cache_info().misses == 1
    return found


def by_tape(function, *args):
    leaves = [tostatic.to_tensor(each, stop_gradient=False) for each in args]
    function(*leaves).backward()
    return [np.zeros(x.shape) if x.grad is None else x.grad.numpy() for x in leaves]


def by_compiled_call(function, *args, backend="reference"):
    compiled = tostatic.to_static(function, backend=backend)
    found = by_tape(compiled, *args)
    assert compiled.cache_info().misses == 1
    return found


def assert_close(got, wanted, tolerance=1e-6):
    for ours, theirs in zip(got, wanted, strict=True):
        assert np.shape(ours) == np.shape(theirs)
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance, equal_nan=False)
