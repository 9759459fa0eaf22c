"""Printed Programs have the user's names, and generated code has only their line numbers."""

import re

import numpy as np
import pytest

from tostatic import InputSpec, grad, hessian, jacobian, to_static, value_and_grad, vmap
from tostatic.kernels import cpu, cuda, ir
from tostatic.kernels.cpu import pipeline as cpu_pipeline
from tostatic.kernels.cuda import pipeline as cuda_pipeline
from tostatic.runtime.backends.selection import schedule_of

SPEC = InputSpec([None, 300], "float64")
gain = np.ones(300)


def amplified(x):
    return x * gain


def smooth(signal):
    centred = signal - signal.mean()
    gain = 0.5 * centred
    for step in range(len(signal)):
        centred = centred * gain + step
    return amplified(centred)


def test_variables_have_the_names_of_the_source():
    program = to_static(smooth).get_program(SPEC)
    names = [name for block in program.blocks for name in block.vars]
    assert {"signal", "centred", "centred_1", "centred_2", "gain", "step"} <= {*names}
    assert len(names) == len({*names})
    assert re.search(r"\n  centred: float64\[\w+, 300\] = subtract\(signal, ", str(program))


def test_an_array_that_is_returned_from_a_loop_keeps_its_name():
    def halve(grid):
        while True:
            if grid.sum() < 1:
                return grid
            grid[1:] = grid[1:] / 2

    text = str(to_static(halve).get_program(np.ones(4)))
    assert "= reduce(grid_1, " in text and "= write(grid_1, " in text


def normalised(values):
    mean = values.mean()
    spread = np.sqrt(((values - mean) ** 2).mean())
    return (values - mean) / spread


def test_a_helper_keeps_its_names_in_every_call_and_a_slice_lends_none():
    def thrice(x):
        for _ in "abc":
            x = normalised(np.sin(x))
        head = (x + 1)[:2]
        return head

    names = {*to_static(thrice).get_program(np.ones(9)).blocks[0].vars}
    assert {"mean", "mean_1", "mean_2", "spread_2", "values_2"} <= names and "head" not in names


@pytest.mark.parametrize(("backend", "render"), [("cpu", cpu.render), ("cuda", cuda.render)])
def test_kernels_have_line_numbers_and_no_names(backend, render):
    source = render(schedule_of(to_static(smooth).get_program(SPEC)._ir, backend))
    comments = re.findall(r"^// lines? ([\d, ]+)\n(?:static|extern)", source, re.M)
    numbers = {int(number) for comment in comments for number in comment.split(", ")}
    first = smooth.__code__.co_firstlineno
    assert {first + 1, first + 4} <= numbers
    assert "centred" not in source and "test_names" not in source


def tally(x, labels):
    return (
        np.linalg.solve(x[:4].reshape(2, 2), x[:2]),
        x[x > 0],
        np.bincount(labels),
        np.bincount(labels, x),
    )


def steps_of(statements):
    for statement in statements:
        if isinstance(statement, ir.If | ir.While):
            for nested in ir.nested_lists(statement):
                yield from steps_of(nested)
        elif isinstance(
            statement, ir.Loop | ir.KernelFunction | ir.Sort | ir.Nonzero | ir.MatrixProduct
        ):
            yield statement


@pytest.mark.parametrize(("backend", "pipeline"), [("cpu", cpu_pipeline), ("cuda", cuda_pipeline)])
def test_steps_that_passes_make_have_source_lines(backend, pipeline):
    program = to_static(tally).get_program(InputSpec([10**6]), InputSpec([10**6], "int64"))
    steps = [*steps_of(pipeline.optimize(schedule_of(program._ir, backend)).body)]
    assert len(steps) > 5 and all(step.lines for step in steps)


def loss(w, x):
    return (np.tanh(x @ w) ** 2).mean()


def shrink(x):
    for _ in range(50):
        x = x - np.flatnonzero(x > 0).sum()
    return x


@pytest.mark.parametrize(
    ("function", "shapes", "backend", "pipeline"),
    [
        (grad(loss), [[50, 50], [2000, 50]], "cpu", cpu_pipeline),
        (shrink, [[16]], "cuda", cuda_pipeline),
    ],
)
def test_steps_in_bands_and_in_one_block_have_source_lines(function, shapes, backend, pipeline):
    program = to_static(function).get_program(*(InputSpec(x, "float64") for x in shapes))
    steps = [*steps_of(pipeline.optimize(schedule_of(program._ir, backend)).body)]
    assert len(steps) > 2 and all(step.lines for step in steps)


@pytest.mark.parametrize("transform", [grad, value_and_grad, jacobian, hessian, vmap])
def test_a_transformed_function_is_named_after_the_users(transform):
    text = to_static(transform(loss)).explain(np.ones((2, 2)), np.ones((2, 2)))
    assert text.startswith(f"<{transform.__name__} of loss>(")


def test_a_drawing_names_variables_and_host_ops():
    def shown(x):
        doubled = x * 2
        print(doubled + 1)

    drawing = to_static(shown).get_program(np.ones(3)).draw()
    assert "doubled: float64[3]" in drawing and "host op: print" in drawing
    assert "tmp_" not in drawing
