"""A function is traced once for like calls, and the Program is as if each had been traced."""

import collections
import re
import traceback
import types

import numpy as np
import pytest

import tostatic
from support.agreement import assert_agrees, assert_calls_agree, assert_scenario_agrees
from support.host_device import emulated_gpu
from support.snapshots import roundings
from tostatic import nn
from tostatic.translator.tracing.summaries import recording, table

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(3, 4))


@pytest.fixture
def repeats(monkeypatch):
    """A list that gains an item for each call that is not traced."""
    found, repeat = [], recording.Summary.repeat
    monkeypatch.setattr(recording.Summary, "repeat", lambda *x: found.append(1) or repeat(*x))
    return found


class Dense:
    def __init__(self, **changes):
        self.w, self.b = RANDOM.normal(size=(4, 4)), RANDOM.normal(size=4)
        self.scale, self.power, self.activation, self.skips = RANDOM.random(), 2, np.tanh, False
        vars(self).update(changes)

    def __call__(self, x):
        y = self.activation(x @ self.w + self.b) ** self.power * self.scale
        return y + x if self.skips else y - y.mean(axis=-1, keepdims=True)


class Doubled(Dense):
    def __call__(self, x):
        return 2 * super().__call__(x)


def unrolled(x, layers):
    for layer in iter(layers):
        x = layer(x)
    return x


def test_like_objects_are_traced_at_most_twice(repeats):
    """The first layer is given the caller's array, and the others a new one."""
    assert_calls_agree(unrolled, [(X, [Dense() for _ in range(8)]) for _ in range(2)], programs=1)
    assert len(repeats) == 6


@pytest.mark.parametrize(
    "odd",
    [
        Dense(power=3),
        Dense(activation=np.sin),
        Dense(activation=lambda x: x / 3),
        Dense(skips=True),
        Dense(scale=3),
        Dense(b=np.ones((1, 4), np.float32)),
        Dense(w=np.asfortranarray(RANDOM.normal(size=(4, 4)))),
        Dense(w=RANDOM.normal(size=(4, 8))[:, ::2]),
        Doubled(),
    ],
)
def test_an_unlike_object_is_traced_for_itself(odd, repeats):
    like = [Dense() for _ in range(5)]
    assert_calls_agree(unrolled, [(X, like), (X, [*like[:3], odd, like[4]])], programs=2)
    assert repeats


def test_the_reads_of_an_untraced_call_are_guarded(repeats):
    def steps(jit):
        layers = [Dense(w=np.eye(4) * k, b=np.ones(4), scale=0.5) for k in range(4)]
        function = jit(unrolled)
        for name, value in [("scale", 0.25), ("power", 3), ("skips", True), ("b", np.zeros(1))]:
            yield function(X, layers)
            setattr(layers[3], name, value)
        yield function(X, layers)

    assert_scenario_agrees(steps)
    assert repeats


def raised_to(x, power):
    return np.tanh(x) ** power * 2 + x - 1


def through_raised(x, power):
    return raised_to(x + 1, power)


def specialises_in_an_untraced_call(x, first, second):
    return raised_to(x + 2, first), through_raised(x * 2, first), through_raised(x * 3, second)


def test_a_value_that_an_untraced_call_needed_is_needed_by_its_caller(repeats):
    assert_calls_agree(specialises_in_an_untraced_call, [(X, 2.0, 3.0)])
    assert repeats


GAIN = 2


def amplified(x):
    return np.tanh(x * GAIN + 1) * x - 1


def changes_a_global(x):
    global GAIN
    a, b = amplified(x + 1), amplified(x + 2)
    GAIN = 3
    c = amplified(x + 3)
    GAIN = 2
    return a, b, c


def changes_a_cell(x):
    gain = 2

    def scaled(y):
        return np.tanh(y * gain + 1) * y - 1

    def outer(y):
        return scaled(y) + 1

    a, b = outer(x + 1), outer(x + 2)
    gain = 3
    return a, b, outer(x + 3)


def with_a_cell():
    gain = 2

    def scaled(y):
        return np.tanh(y * gain + 1) * y - 1

    def assign(value):
        nonlocal gain
        gain = value

    return scaled, assign


SCALED, ASSIGN = with_a_cell()


def through_scaled(y):
    return SCALED(y) + 1


def changes_a_captured_cell(x):
    a, b = through_scaled(x + 1), through_scaled(x + 2)
    ASSIGN(3)
    c = through_scaled(x + 3)
    ASSIGN(2)
    return a, b, c


def configured(x, settings, counts):
    return np.tanh(x * settings.gain + counts[0]) * x - len(counts)


def changes_its_own_objects(x):
    settings, counts = types.SimpleNamespace(gain=2), [1]
    found = [configured(x + 1, settings, counts), configured(x + 2, settings, counts)]
    settings.gain = 3
    found.append(configured(x + 3, settings, counts))
    counts.append(2)
    return found, configured(x + 4, settings, counts)


def blend(a, b):
    a *= 2
    a[0] = np.tanh(b[1] + 1)
    return a + b


def writes_its_arguments(x):
    a, b, c, d = x + 1, x + 2, x + 3, x + 4
    return blend(a, b), blend(c, d), blend(b, b), blend(d, d[::-1]), blend(x, a), a, b, c, d


def writes_in_a_loop(x):
    a, b, c = x + 1, x + 2, x + 3
    for _ in range(int(abs(x).sum()) % 3 + 5):
        blend(a, c)
        blend(b, c)
    return a, b


def with_parts(x):
    y = np.tanh(x + 1) * 2 - x
    return x, x[1:], [y, y], y.T, y.sum()


def returns_aliases(x):
    first, second = with_parts(x + 1), with_parts(x + 2)
    second[1][0] = 7
    second[2][0][0] = 8
    second[2].append(second[2][0] is second[2][1])
    return first, second


def doubled_and(x, y):
    return np.tanh(x * 2) * y + x - 1


def passes_what_the_callee_computes(x):
    a, b, c = x * 3, x * 4, x * 5
    return doubled_and(a, a * 2), doubled_and(b, c * 2), doubled_and(c, a * 7)


def shares_ops_with_its_callee(x):
    a, b, c = x + 1, x + 2, x + 3
    return np.tanh(a * 2), doubled_and(a, c), doubled_and(b, c)


def store_chosen(z, mask, values):
    z[mask] = np.tanh(values) * 2 + 1


def passes_selections(x):
    a, b, mask = x + 1, x + 2, x > 0
    store_chosen(a, mask, a[mask] * 2)
    store_chosen(b, mask, (x * 9)[mask] * 2)
    return a, b, amplified(a + 1), amplified(b + 1)


def by_sign(x, constants):
    return np.tanh(x + 1) * 2 - x if constants[0] > 0 else x / 3


def passes_constants(x):
    return [by_sign(x + k, np.ones(2) * sign) for k, sign in [(1, 1), (2, 1), (3, -1)]]


def halved(x):
    while abs(x).max() > 1:
        x = x / 2
    return x + 1 if x.sum() > 0 else x - 1


def branches_and_loops(x):
    return halved(x * 3), halved(x * -40), halved(x * 0.1)


def counted(x, calls):
    calls.append(len(calls))
    print("called", x[0, 0])
    return amplified(x)


def has_effects(x):
    calls = []
    return counted(x + 1, calls), counted(x + 2, calls), calls


def solved(x):
    return np.fft.fft(np.tanh(x) + 1).real * 2 + np.linalg.eigvalsh(x.T @ x)


def calls_the_host(x):
    return solved(x + 1), solved(x + 2)


def reshaped(x):
    y = np.tanh(x + 1) * 2 - x
    x.shape = (-1,)
    return y


def changes_shapes(x):
    a, b = x + 1, x + 2
    return reshaped(a), reshaped(b), a.shape, b.shape, amplified(a), amplified(b)


def advanced(x, step):
    return amplified(x) * (step / np.timedelta64(1, "s"))


def passes_durations(x):
    return advanced(x + 1, np.timedelta64(1, "D")), advanced(x + 2, np.timedelta64(1, "h"))


def by_identity(x, first, second):
    return amplified(x) * (2 if first is second else 3)


def passes_equal_tuples(x):
    first, second = (x, 1), (x, 1)
    return by_identity(x + 1, first, first), by_identity(x + 2, first, second)


def marking(function, x):
    function.is_marked = True
    return amplified(x)


def marks_inner_functions(x):
    first, second = [lambda: 1 for _ in (0, 1)]
    return marking(first, x + 1), marking(second, x + 2), hasattr(second, "is_marked")


def changes_a_cell_of_a_property(x):
    gain = 2

    class Settings:
        @property
        def gain(self):
            return gain

    first = configured(x + 1, Settings(), [1])
    gain = 3
    return first, configured(x + 2, Settings(), [1]), amplified(x + 1), amplified(x + 2)


def stores_one_selection_twice(x):
    a, b, mask = x + 1, x + 2, x > 0
    values = a[mask] * 2
    store_chosen(a, mask, values)
    store_chosen(b, mask, values)
    return a, b, amplified(a + 1), amplified(b + 1)


def passes_equal_values(x):
    total, part = x.sum(), slice(1, 2)
    scalars = by_identity(x + 1, total, total), by_identity(x + 2, total, x.sum())
    return scalars, by_identity(x + 3, part, part), by_identity(x + 4, part, slice(1, 2))


def with_a_sentinel(x):
    return amplified(x), object()


def makes_sentinels(x):
    return with_a_sentinel(x + 1)[1] is with_a_sentinel(x + 2)[1]


def ordered(gain):
    made = collections.OrderedDict()
    made.gain = gain
    return made


ORDERED = [ordered(2), ordered(3)]


def passes_attributes_of_dicts(x):
    return [configured(x + 1, each, [1]) for each in (ordered(4), ordered(5), *ORDERED, *ORDERED)]


CASES = [
    stores_one_selection_twice,
    passes_equal_values,
    makes_sentinels,
    passes_attributes_of_dicts,
    changes_a_global,
    changes_a_cell,
    changes_a_captured_cell,
    changes_its_own_objects,
    writes_its_arguments,
    writes_in_a_loop,
    returns_aliases,
    passes_what_the_callee_computes,
    shares_ops_with_its_callee,
    passes_selections,
    passes_constants,
    branches_and_loops,
    has_effects,
    calls_the_host,
    changes_shapes,
    passes_durations,
    passes_equal_tuples,
    marks_inner_functions,
    changes_a_cell_of_a_property,
]


@pytest.mark.parametrize("function", CASES)
def test_repeated_calls(function, repeats):
    assert_agrees(function, X)
    assert repeats


def compares_lists(x, first, second):
    return by_identity(x + 1, [1], [1]), by_identity(x + 2, first, second)


def test_the_identity_of_the_callers_lists_is_guarded(repeats):
    one = [1]
    assert_calls_agree(compares_lists, [(X, [1], [1]), (X, one, one)])
    assert repeats


def normal_form(program):
    """The ops of a Program, with numbers for names, and their lines."""
    names = {}

    def text(value):
        return re.sub(r"\b\w+_\d+\b", lambda x: f"%{names.setdefault(x[0], len(names))}", value)

    ops = (op for block in program.blocks for op in block.ops)
    return text(str(program)), [op.location for op in ops]


@pytest.mark.parametrize("function", [writes_its_arguments, shares_ops_with_its_callee])
def test_the_program_is_the_one_that_tracing_gives(function, repeats, monkeypatch):
    summarised = normal_form(tostatic.to_static(function).get_program(X))
    assert repeats
    monkeypatch.setattr(table, "_MOST_MISSES", 0)
    assert normal_form(tostatic.to_static(function).get_program(X)) == summarised


def looked_up(x):
    return x[int(x.sum() * 2) + 1] * 2 + x


def fails_in_a_later_call(x, state):
    total = looked_up(x * 0) + looked_up(x * 0.01)
    state.stage = 1
    try:
        return total + looked_up(x * 9)
    finally:
        state.close()


def catches_in_a_later_call(x):
    total = looked_up(x * 0) + looked_up(x * 0.01)
    try:
        return looked_up(x * 9)
    except IndexError:
        return total


def fails_where_the_caller_had_checked(x):
    first = x * 0
    first[int(first.sum() * 2) + 1]
    return looked_up(first) + looked_up(x * 9)


def raises_again(x):
    if x.sum() > 7:
        raise
    return amplified(x)


def handles_two_exceptions(x):
    try:
        int("a")
    except ValueError:
        x = raises_again(x + 1)
    try:
        return {}["key"]
    except KeyError:
        return raises_again(x + 2)


def test_a_bare_raise_raises_what_its_own_caller_handles():
    assert_agrees(handles_two_exceptions, np.ones(3), raises=KeyError)


class State:
    stage = 0

    def close(self):
        self.stage = 2


def test_an_error_in_an_untraced_call_has_its_line_and_keeps_earlier_writes(repeats):
    state = State()
    with pytest.raises(IndexError) as caught:
        tostatic.to_static(fails_in_a_later_call)(np.ones(3), state)
    assert traceback.extract_tb(caught.tb)[-1].lineno == looked_up.__code__.co_firstlineno + 1
    assert (state.stage, len(repeats)) == (2, 2)
    assert_agrees(catches_in_a_later_call, np.ones(3))


def test_a_check_that_the_first_call_did_not_need_is_made_for_the_next(repeats):
    with pytest.raises(IndexError) as caught:
        tostatic.to_static(fails_where_the_caller_had_checked)(np.ones(3))
    assert traceback.extract_tb(caught.tb)[-1].name == "looked_up"
    assert repeats


def test_an_error_in_one_of_our_layers_has_the_line_that_called_it():
    words, places = nn.Embedding(5, 4), nn.Embedding(5, 4)

    def embed(first, second):
        found = words(first)
        return found + places(second)

    with pytest.raises(IndexError) as caught:
        tostatic.to_static(embed)(tostatic.to_tensor([1, 2]), tostatic.to_tensor([1, 9]))
    assert traceback.extract_tb(caught.tb)[-1].line == "return found + places(second)"


def loss_of(weights, x):
    def layer(x, w):
        return x + np.tanh(x @ w) * 0.5 - x.mean()

    for w in weights:
        x = layer(x, w)
    return (x * x).sum()


WEIGHTS = [*RANDOM.normal(size=(4, 4, 4))]


def test_gradients_go_through_untraced_calls(repeats, monkeypatch):
    found = tostatic.to_static(tostatic.grad(loss_of), backend="reference")(WEIGHTS, X)
    assert repeats
    monkeypatch.setattr(table, "_MOST_MISSES", 0)
    expected = tostatic.to_static(tostatic.grad(loss_of), backend="reference")(WEIGHTS, X)
    np.testing.assert_array_equal(found, expected)


def test_untraced_calls_are_saved_and_exported(repeats, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    layers, specs = [Dense() for _ in range(4)], [tostatic.InputSpec([None, 4], "float64")]
    for layer in layers:
        layer.scale = 0.5  # an exported Program holds numbers as constants

    def network(x):
        return unrolled(x, layers)

    tostatic.jit.save(network, tmp_path / "model", specs)
    tostatic.onnx.export(network, tmp_path / "model.onnx", specs)
    assert len(repeats) >= 4
    loaded = tostatic.jit.load(tmp_path / "model", backend="reference")
    (exported,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"x": X})
    np.testing.assert_allclose([loaded(X), exported], [network(X)] * 2, atol=1e-12)


@pytest.mark.slow
def test_untraced_calls_run_on_a_gpu(repeats):
    with emulated_gpu():
        assert_calls_agree(loss_of, [(WEIGHTS, X)], "cuda", tolerance=roundings(256))
    assert repeats


class Block(nn.Layer):
    def __init__(self):
        self.norm, self.linear, self.dropout = nn.LayerNorm(4), nn.Linear(4, 4), nn.Dropout(0.25)

    def forward(self, x):
        return x + self.dropout(tostatic.tanh(self.linear(self.norm(x))))


def test_blocks_with_dropout_draw_for_themselves_and_check_their_own_rates(repeats):
    def steps(jit):
        tostatic.seed(0)
        model = nn.Sequential(*(Block() for _ in range(4)))
        compiled, x = jit(lambda x: unrolled(x, [*model])), tostatic.to_tensor(X, "float32")
        yield compiled(x).numpy()
        model[3].dropout.p = 1.5
        with pytest.raises(ValueError, match="not at 1.5"):
            compiled(x)

    assert_scenario_agrees(steps, tolerance=roundings(4096))
    assert repeats


def test_a_training_step_with_a_frozen_and_a_shared_layer(repeats):
    def steps(jit):
        tostatic.seed(0)
        blocks = [Block() for _ in range(5)]
        blocks[3].linear.weight.stop_gradient = True
        model = nn.Sequential(*blocks, blocks[1])
        optimizer = tostatic.optimizer.Momentum(0.1, 0.9, parameters=model.parameters())

        def step(x):
            loss = (model(x) ** 2).mean()
            with tostatic.no_grad():
                checked = model(x + 1)
            (loss + checked.sum()).backward()
            optimizer.step()
            optimizer.clear_grad()
            return loss

        compiled = jit(step)
        for _ in range(2):
            yield compiled(tostatic.to_tensor(X.astype(np.float32))).numpy()
        yield [parameter.numpy() for parameter in model.parameters()]

    assert_scenario_agrees(steps, tolerance=roundings(4096))
    assert len(repeats) > 8
