"""Gradients, Layers and optimizers against torch, and memory shared with torch and JAX."""

import gc

import jax
import numpy as np
import pytest
import torch

import tostatic
from support import differentiable
from support.differences import assert_close, by_compiled_call, by_tape, by_transform
from tostatic import from_dlpack, nn, optimizer, to_dlpack, to_tensor
from tostatic.nn import functional


def by_torch(function, *args):
    leaves = [torch.tensor(each, requires_grad=True) for each in args]
    function(*leaves).backward()
    return [np.zeros(x.shape) if x.grad is None else x.grad.numpy() for x in leaves]


@pytest.mark.parametrize("function", differentiable.CASES)
def test_gradients_through_control_flow(function):
    for seed in (0, 2):
        arguments = differentiable.arguments(seed)
        wanted = by_torch(function, *arguments)
        assert_close(by_tape(function, *arguments), wanted, 1e-9)
        assert_close(by_transform(function, *arguments, backend="cpu"), wanted, 1e-9)
    assert_close(by_compiled_call(function, *arguments, backend="cpu"), wanted, 1e-9)


LABELS = np.array([2, 0, 1, 2])


@pytest.mark.parametrize(
    "function",
    [
        lambda f, x, y: f.relu(x - x[0, 0]) * y,
        lambda f, x, y: f.sigmoid(x) * f.tanh(y),
        lambda f, x, y: f.gelu(x) * y,
        lambda f, x, y: f.softmax(x, 0) * y + f.log_softmax(y, -1) * x,
        lambda f, x, y: f.layer_norm(x, (3,), y[0], y[1]) * y,
        lambda f, x, y: f.mse_loss(x, y) * f.l1_loss(x, y, reduction="sum"),
        lambda f, x, y: f.binary_cross_entropy_with_logits(x, f.sigmoid(y)),
        lambda f, x, y: f.cross_entropy(x, f.softmax(y, -1), reduction="none"),
        lambda f, x, y: f.cross_entropy(x * y, LABELS if f is functional else torch.tensor(LABELS)),
    ],
)
def test_activations_and_losses(function):
    arguments = np.random.default_rng(0).normal(size=(2, 4, 3))
    wanted = by_torch(lambda x, y: (function(torch.nn.functional, x, y) ** 2).sum(), *arguments)
    for way in (by_tape, by_transform):
        found = way(lambda x, y: (function(functional, x, y) ** 2).sum(), *arguments)
        assert_close(found, wanted, 1e-9)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {"momentum": 0.9, "weight_decay": 0.01}),
        ("Adam", {"weight_decay": 0.01}),
        ("AdamW", {"weight_decay": 0.1}),
    ],
)
def test_a_compiled_lstm_trains_as_torchs_does(name, options):
    ours, theirs = nn.LSTMCell(3, 4), torch.nn.LSTMCell(3, 4)
    ours.set_state_dict(theirs.state_dict())
    sequence = np.random.default_rng(0).normal(size=(12, 2, 3)).astype(np.float32)
    our_descent = getattr(optimizer, name)(0.05, parameters=ours.parameters(), **options)
    their_descent = getattr(torch.optim, name)(theirs.parameters(), 0.05, **options)

    @tostatic.to_static
    def step(sequence):
        state = None
        for x in sequence:
            _, state = ours(x, state)
        our_descent.minimize(((state[0] - 1) ** 2).sum())
        our_descent.clear_grad()

    for _ in range(5):
        step(to_tensor(sequence))
        state = None
        for x in torch.tensor(sequence):
            state = theirs(x, state)
        ((state[0] - 1) ** 2).sum().backward()
        their_descent.step()
        their_descent.zero_grad()
    assert_close(ours.state_dict().values(), theirs.state_dict().values(), 1e-4)


def address(tensor):
    return np.asarray(tensor).__array_interface__["data"][0]


@pytest.mark.parametrize("export", [lambda x: x, to_dlpack])
def test_torch_takes_a_tensor(export):
    x = tostatic.arange(12.0).reshape(3, 4).T[1:]
    theirs = torch.from_dlpack(export(x))
    theirs[0, 0] = -1
    assert theirs.data_ptr() == address(x) and theirs.tolist() == x.tolist()
    wanted = x.tolist()
    del x
    gc.collect()
    assert theirs.tolist() == wanted


@pytest.mark.parametrize("take", [from_dlpack, to_tensor])
@pytest.mark.parametrize("export", [lambda x: x, torch.utils.dlpack.to_dlpack])
def test_a_tensor_is_made_on_torchs_memory(export, take):
    theirs = torch.arange(12.0).reshape(3, 4).T[1:]
    x = take(export(theirs))
    x[0, 0] = -1
    assert theirs.data_ptr() == address(x) and theirs.tolist() == x.tolist()


def test_what_torch_cannot_share_is_an_error():
    with pytest.raises(BufferError, match="negative stride"):
        torch.from_dlpack(tostatic.arange(3)[::-1])
    with pytest.raises(BufferError, match="detach"):
        from_dlpack(torch.ones(2, requires_grad=True))
    with pytest.raises(TypeError, match="dtype"):
        from_dlpack(torch.ones(2, dtype=torch.bfloat16))


def test_jax_shares_in_both_directions():
    theirs = jax.numpy.arange(64.0)
    x = from_dlpack(theirs)
    assert address(x) == theirs.unsafe_buffer_pointer() and x.tolist() == theirs.tolist()
    with pytest.raises(ValueError, match="read-only"):
        x[0] = 1
    # JAX copies unless the memory starts at a multiple of 64 bytes.
    x = tostatic.arange(64.0)
    x = x[-address(x) % 64 // 4 :]
    assert jax.numpy.from_dlpack(x).unsafe_buffer_pointer() == address(x)
