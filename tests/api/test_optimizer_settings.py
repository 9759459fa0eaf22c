"""Clipping, parameter groups and schedules, for dense and sparse weights and in every mode."""

import numpy as np
import pytest

import tostatic
from tostatic import ParamAttr, nn, optimizer, regularizer, static, to_static, to_tensor
from tostatic.nn.initializer import Constant
from tostatic.optimizer import lr

IDS = np.array([0, 1, 1])


class Model(nn.Layer):
    """Its output's gradients are [[1], [2]] for the table, 2 for `first` and 4 for `second`."""

    def __init__(self, kind="dense", attr=None):
        if kind == "table":
            self.table = nn.SparseEmbedding(1, min=1, max=1)
        else:
            self.table = nn.Embedding(2, 1, sparse=kind == "sparse", weight_attr=Constant(1))
        self.first = self.create_parameter([1], default_initializer=Constant(1))
        self.second = self.create_parameter([1], attr, default_initializer=Constant(1))

    def forward(self, ids):
        return self.table(ids).sum() + (2 * self.first + 4 * self.second).sum()


def by_steps(model, descent, wrap):
    @wrap
    def step(ids):
        descent.minimize(model(ids))
        descent.clear_grad()

    step(to_tensor(IDS))
    return float(model(to_tensor(IDS)))


def eagerly(model, descent):
    return by_steps(model, descent, lambda step: step)


def compiled(model, descent):
    return by_steps(model, descent, to_static(backend="reference"))


def by_hand(model, descent):
    main, startup, scope = static.Program(), static.Program(), static.Scope()
    with static.program_guard(main, startup):
        loss = model(static.data("ids", [None], "int64"))
        descent.minimize(loss)
    executor = static.Executor(backend="reference")
    executor.run(startup, scope=scope)
    return [executor.run(main, {"ids": IDS}, [loss], scope)[0] for _ in range(2)][1]


def after(*changes):
    """The output, once these are subtracted from the two rows, `first` and `second`."""
    return pytest.approx(9 - np.dot([1, 2, 2, 4], changes), abs=1e-5)


@pytest.mark.parametrize(
    ("run", "kind"),
    [
        *[(run, kind) for run in (eagerly, compiled) for kind in ("dense", "sparse", "table")],
        (by_hand, "dense"),
        (by_hand, "table"),
    ],
)
def test_clipping(run, kind):
    for clip, wanted in [
        (nn.ClipGradByGlobalNorm(1), after(0.2, 0.4, 0.4, 0.8)),
        (nn.ClipGradByGlobalNorm(9), after(1, 2, 2, 4)),
        (nn.ClipGradByNorm(1), after(0.2**0.5, 0.8**0.5, 1, 1)),
        (nn.ClipGradByValue(1.5), after(1, 1.5, 1.5, 1.5)),
    ]:
        model = Model(kind)
        assert run(model, optimizer.SGD(1.0, model.parameters(), grad_clip=clip)) == wanted


@pytest.mark.parametrize("run", [eagerly, compiled, by_hand])
def test_groups_and_param_attrs(run):
    attr = ParamAttr(learning_rate=0.5, regularizer=regularizer.L1Decay(2), need_clip=False)
    model = Model(attr=attr)
    given = None if run is by_hand else model.parameters()
    descent = optimizer.SGD(1.0, given, 0.5, nn.ClipGradByGlobalNorm(1))
    assert run(model, descent) == after(1 / 3 + 0.5, 2 / 3 + 0.5, 2 / 3 + 0.5, 3)
    model = Model("table")
    groups = [
        {"params": model.table.parameters(), "learning_rate": 0.25, "grad_clip": None},
        {"params": model.first, "weight_decay": 0.5},
        {"params": [model.second], "momentum": 0.5, "use_nesterov": True, "name": "last"},
    ]
    descent = optimizer.SGD(1.0, groups, grad_clip=nn.ClipGradByGlobalNorm(1))
    assert run(model, descent) == after(0.25, 0.5, 1.5, 1.5)


@pytest.mark.parametrize("run", [eagerly, compiled, by_hand])
@pytest.mark.parametrize("kind", ["dense", "table"])
def test_adagrad(run, kind):
    model = Model(kind)
    descent = optimizer.Adagrad(1.0, 0, model.parameters(), initial_accumulator_value=9)
    assert run(model, descent) == after(*(each / (9 + each**2) ** 0.5 for each in (1, 2, 2, 4)))


def test_the_global_norm_leaves_out_what_a_branch_skipped():
    first, second = nn.Parameter(np.zeros(1)), nn.Parameter(np.zeros(1))
    descent = optimizer.SGD(1.0, [first, second], grad_clip=nn.ClipGradByGlobalNorm(1))

    @to_static(backend="reference")
    def step(x):
        descent.minimize((3 * first + 4 * second if x > 0 else 3 * first).sum())
        descent.clear_grad()

    step(tostatic.ones([]))
    step(-tostatic.ones([]))
    assert (first.item(), second.item()) == pytest.approx((-1.6, -0.8))
    assert step.cache_info().misses == 1


def test_a_warm_up_hands_over_to_a_schedule_in_one_program():
    schedule = lr.LinearWarmup(lr.StepDecay(0.5, 2), 2, 0.1, 0.5)
    advance = to_static(lambda: (schedule(), schedule.step())[0], backend="reference")
    assert [advance() for _ in range(6)] == pytest.approx([0.1, 0.3, 0.5, 0.5, 0.05, 0.05])
    assert advance.cache_info().misses == 1
    constant = lr.LinearWarmup(1, 2, 0, 0.5)
    constant.step(5)
    assert constant() == 1


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda x: optimizer.SGD(0.1, [{"params": [x], "lr": 1}]), ValueError, r"not \['lr'\]"),
        (lambda x: optimizer.SGD(0.1, [{"params": [x]}] * 2), ValueError, "more than one group"),
        (lambda x: optimizer.SGD(0.1, [{"params": [x]}, x]), TypeError, "each group"),
        (lambda x: optimizer.Adam(parameters=[{"params": x, "beta1": 2}]), ValueError, "beta1"),
        (lambda x: optimizer.SGD(0.1, [x], grad_clip=1.0), TypeError, "ClipGradByGlobalNorm"),
        (lambda x: optimizer.Adagrad(0.1, [x]), TypeError, "parameters="),
        (lambda x: optimizer.AdamW(weight_decay=regularizer.L2Decay()), TypeError, "a number"),
        (lambda x: nn.ClipGradByNorm(0), ValueError, "above 0"),
        (lambda x: nn.ClipGradByValue(-1), ValueError, "lies above"),
        (lambda x: lr.LinearWarmup(0.1, 0, 0, 0.1), ValueError, "warmup_steps"),
    ],
)
def test_mistakes(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake(nn.Parameter([1.0]))


@pytest.mark.parametrize("wrap", [lambda step: step, to_static(backend="reference")])
def test_gradients_that_are_cleared_to_zeros(wrap):
    model, unused = Model("table"), nn.Parameter([1.0])
    descent = optimizer.SGD(1.0, [*model.parameters(), unused])

    @wrap
    def step(ids):
        model(ids).backward()
        descent.clear_grad(set_to_zero=True)

    step(to_tensor(IDS))
    assert model.first.grad.tolist() == [0] and model.table.weight.grad is unused.grad is None
    model.clear_gradients(set_to_zero=False)
    assert model.first.grad is None
