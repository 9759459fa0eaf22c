"""A compiled call on the eager tape, and `backward` inside a compiled function."""

import gc
import inspect
import threading
import weakref

import numpy as np
import pytest

import tostatic
from tostatic import TranslationError, no_grad, to_tensor


def leaf(*values):
    return to_tensor(np.array(values, float), stop_gradient=False)


def compiled(function):
    return tostatic.to_static(function, backend="reference")


def test_it_is_recorded_only_when_a_gradient_can_flow():
    square = compiled(lambda x: (x * x, x > 1, x.detach() + 1))
    x = leaf(1, 2)
    assert [each.stop_gradient for each in square(x)] == [False, True, True]
    assert square(x.detach())[0].stop_gradient
    with no_grad():
        assert square(x)[0].stop_gradient
    square(square(x)[0] + 1)[0].backward()
    assert x.grad.tolist() == [8, 40]


def test_each_call_keeps_what_it_saved():
    function = tostatic.to_static(lambda x, scale: np.exp(x * scale))
    x, scale = leaf(0, 1), np.array([1.0, 2.0])
    first = function(x, scale)
    scale += 1
    second = function(x, scale)
    second += 1
    with no_grad():
        x *= 0
    (first + second).backward()
    assert x.grad.numpy() == pytest.approx([3, 2 * np.exp(2) + 3 * np.exp(3)])


def test_a_tensor_and_its_detached_alias_as_arguments():
    product = compiled(lambda a, b: (a * b * b).sum())
    for order, wanted in ((1, [9]), (-1, [18])):
        x = leaf(3)
        product(*(x, x.detach())[::order]).backward()
        assert x.grad.tolist() == wanted
    x = leaf(3)
    product(x, x).backward()
    assert x.grad.tolist() == [27]


@pytest.mark.parametrize("view", [lambda x: x.T, lambda x: x[:, ::-2], lambda x: x[1, 1]])
def test_arguments_of_any_layout(view):
    def function(y):
        return (y * y * np.arange(y.size).reshape(y.shape)).sum()

    found = []
    for run in (function, compiled(function)):
        x = to_tensor(np.arange(6.0).reshape(2, 3), stop_gradient=False)
        run(view(x)).backward()
        found.append(x.grad.tolist())
    assert found[0] == found[1]


def test_views_as_results():
    x = leaf(1, 2, 3)
    same, part, first, second = compiled(lambda x: (x, x[1:], (y := x * x), y[::-1]))(x)
    (part.sum() + first[0] + second[0]).backward()
    assert same is x and x.grad.tolist() == [2, 1, 7]


def test_a_write_to_an_argument_is_recorded():
    def scale(target, factor):
        target *= factor

    for run in (scale, compiled(scale)):
        x, factor = leaf(1, 2, 3), leaf(5)
        y, plain = x * x, tostatic.ones([1], "float64")
        run(y[1:], factor)
        run(plain, factor)
        (y.sum() + plain).backward()
        assert (x.grad.tolist(), factor.grad.tolist()) == ([2, 20, 30], [14])
        with pytest.raises(RuntimeError, match="no_grad"):
            run(x, factor)


def test_a_tensor_left_in_an_attribute_is_on_the_tape():
    class Accumulator:
        total = tostatic.zeros([1], "float64")

        @compiled
        def add(self, x):
            self.total = self.total * 2 + x

    x, accumulator = leaf(1), Accumulator()
    for _ in range(3):
        accumulator.add(x)
    accumulator.total.backward()
    assert x.grad.tolist() == [7]


def test_an_output_with_no_gradient_fails_only_if_it_is_asked():
    x = leaf(1, 2)
    square, values = compiled(lambda x: (x * x, np.linalg.norm(np.diag(x), 2)))(x)
    square.backward()
    assert x.grad.tolist() == [2, 4]
    with pytest.raises(TranslationError, match="norm"):
        values.backward()


def test_backward_inside_accumulates_into_the_callers_grad():
    @compiled
    def accumulate(x, weights):
        loss = x * x
        loss.backward(weights)
        return loss

    x = leaf(1, 2)
    for _ in range(3):
        loss = accumulate(x, np.array([1.0, 10.0]))
    assert x.grad.tolist() == [6, 120] and accumulate.cache_info().misses == 2
    with pytest.raises(RuntimeError, match="retain_graph"):
        loss.backward()


def test_leaves_that_are_made_inside():
    def function(values):
        x, twin = (to_tensor([1.0, 2.0], stop_gradient=False) for _ in range(2))
        values.stop_gradient = False
        (x * x * twin * values).sum().backward()
        with no_grad():
            x -= x.grad
        (x * x).sum().backward()
        return x.grad, twin.grad, x.stop_gradient, (x * 2).stop_gradient, x.grad.stop_gradient

    eager, ours = to_tensor([3.0, 4.0]), to_tensor([3.0, 4.0])
    assert repr(compiled(function)(ours)) == repr(function(eager))
    assert ours.grad.tolist() == eager.grad.tolist() and not ours.stop_gradient


def test_backward_in_a_branch():
    def function(x):
        loss = (x * x).sum()
        if loss > 10:
            loss.backward()

    run, small, large = compiled(function), leaf(1), leaf(4)
    run(small), run(large), run(large)
    assert small.grad is None and large.grad.tolist() == [16]


def test_a_descent_loop_is_one_program():
    def descend(x):
        steps = 0
        while (x * x).sum() > 1e-4:
            (x**2).sum().backward()
            with no_grad():
                x -= 0.1 * x.grad
            x.clear_grad()
            steps += 1
        return steps

    ours, eager = leaf(1, 2), leaf(1, 2)
    assert tostatic.to_static(descend)(ours) == descend(eager) > 20
    assert ours.numpy() == pytest.approx(eager.numpy())


def undetached(x):
    h = x * 1
    while h.sum() < 100:
        h = h * x
        h.sum().backward()
        x.clear_grad()


def computed_before_the_loop(x):
    y = x * x
    while x.grad is None or x.grad.sum() < 100:
        y.sum().backward(retain_graph=True)


@pytest.mark.parametrize(
    ("function", "argument", "message"),
    [
        (lambda y: y.sum().backward(), lambda x: x * 2, "computed outside"),
        (lambda x: to_tensor([1.0], stop_gradient=False), lambda x: x, "cannot leave"),
        (undetached, lambda x: x, "loop"),
        (computed_before_the_loop, lambda x: x, "loop"),
    ],
)
def test_refusals(function, argument, message):
    with pytest.raises(TranslationError, match=message):
        compiled(function)(argument(leaf(2, 3)))
    assert not (leaf(1) * 2).stop_gradient


def test_no_argument_is_kept_alive():
    function = compiled(lambda x, y: (np.tanh(x) * y).sum())
    x, y = leaf(1, 2), np.ones(2)
    function(x, y).backward()
    references = [weakref.ref(each) for each in (x, x._data, y)]
    del x, y
    gc.collect()
    assert [each() for each in references] == [None] * 3


def test_threads_share_one_program_from_the_first_call():
    function = compiled(lambda x: (x * x).sum())
    leaves, barrier = [leaf(value) for value in range(4)], threading.Barrier(4)

    def work(x):
        barrier.wait()
        for _ in range(5):
            function(x).backward()

    threads = [threading.Thread(target=work, args=(x,)) for x in leaves]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [x.grad.item() for x in leaves] == [0, 10, 20, 30]
    assert function.cache_info().misses == 1


def test_a_compiled_function_keeps_its_name_and_signature():
    class Model:
        @compiled
        def predict(self, x, scale=2):
            """Scales."""

    for function, signature in ((Model.predict, "self, "), (Model().predict, "")):
        assert (function.__name__, function.__doc__) == ("predict", "Scales.")
        assert str(inspect.signature(function)) == f"({signature}x, scale=2)"


def test_bound_methods_compare_as_plain_ones_do():
    class Model:
        @tostatic.to_static
        def step(self):
            return 1

    first, second = Model(), Model()
    callbacks = [second.step, first.step]
    callbacks.remove(first.step)
    assert callbacks == [second.step] and len({first.step, first.step, second.step}) == 2
