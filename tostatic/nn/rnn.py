"""Recurrent Layers. In compiled code, the loop over time stays one loop."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from . import functional
from .functional.common import check_dropout
from .initializer import Uniform
from .layer import Layer
from .param_attr import AttrLike

State = tuple[Any, ...]
"""The hidden state, and for an LSTM the cell state after it."""

_NAMES = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


class _Recurrent(Layer):
    """Base of the recurrent Layers. A subclass gives the arithmetic of one step."""

    _gates: int
    _states: int
    hidden_size: int

    def _step(self, from_input: Any, from_state: Any, state: State) -> State:
        """The next state, from the two linear maps of the input and of the hidden state."""
        raise NotImplementedError

    def _create(self, suffix: str, input_size: int, attrs: Sequence[AttrLike]) -> None:
        """Creates the two weights and two biases of one cell, under names that end in `suffix`."""
        size = self.hidden_size
        if size < 1:
            raise ValueError(f"hidden_size is at least 1, not {size}")
        if attrs[0] is False or attrs[1] is False:
            raise ValueError("a recurrent Layer needs its weights: only a bias may be False")
        rows, bound = self._gates * size, 1 / math.sqrt(size)
        shapes = [rows, input_size], [rows, size], [rows], [rows]
        for name, shape, attr in zip(_NAMES, shapes, attrs, strict=True):
            made = self.create_parameter(shape, attr, default_initializer=Uniform(-bound, bound))
            setattr(self, name + suffix, made)

    def _map(self, x: Any, suffix: str) -> Any:
        """Applies the weight and the bias whose names end in `suffix`."""
        weight, bias = getattr(self, "weight" + suffix), getattr(self, "bias" + suffix)
        return functional.linear(x, weight.T, bias)

    def _zeros(self, from_input: Any) -> State:
        return tuple(np.zeros_like(self._gate(from_input, 0)) for _ in range(self._states))

    def _gate(self, gates: Any, position: int) -> Any:
        return gates[..., position * self.hidden_size : (position + 1) * self.hidden_size]

    def _unpacked(self, states: Any) -> State:
        if self._states == 1:
            return (states,)
        hidden, cell = states
        return hidden, cell

    def _packed(self, state: State) -> Any:
        return state[0] if self._states == 1 else state


class _LongShortTermMemory(_Recurrent):
    """The arithmetic of an LSTM's step."""

    _gates, _states = 4, 2

    def _step(self, from_input: Any, from_state: Any, state: State) -> State:
        gates = from_input + from_state
        admitted = functional.sigmoid(self._gate(gates, 0))
        kept = functional.sigmoid(self._gate(gates, 1))
        cell = kept * state[1] + admitted * np.tanh(self._gate(gates, 2))
        return functional.sigmoid(self._gate(gates, 3)) * np.tanh(cell), cell


class _GatedRecurrentUnit(_Recurrent):
    """The arithmetic of a GRU's step."""

    _gates, _states = 3, 1

    def _step(self, from_input: Any, from_state: Any, state: State) -> State:
        reset = functional.sigmoid(self._gate(from_input, 0) + self._gate(from_state, 0))
        kept = functional.sigmoid(self._gate(from_input, 1) + self._gate(from_state, 1))
        candidate = np.tanh(self._gate(from_input, 2) + reset * self._gate(from_state, 2))
        return (candidate + kept * (state[0] - candidate),)


class _Cell(_Recurrent):
    """Base of the Layers that take one step."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        weight_ih_attr: AttrLike = None,
        weight_hh_attr: AttrLike = None,
        bias_ih_attr: AttrLike = None,
        bias_hh_attr: AttrLike = None,
        *,
        name: str | None = None,
    ) -> None:
        self.input_size, self.hidden_size = input_size, hidden_size
        self._create("", input_size, (weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr))

    def forward(self, inputs: Any, states: Any = None) -> Any:
        """Take one step. Gives the output and the new states, which are zero by default."""
        from_input = self._map(inputs, "_ih")
        state = self._zeros(from_input) if states is None else self._unpacked(states)
        state = self._step(from_input, self._map(state[0], "_hh"), state)
        return state[0], self._packed(state)


class LSTMCell(_LongShortTermMemory, _Cell):
    """One step: `cell(x, (h, c))` gives `h, (h, c)`. The gates are input, forget, cell, output."""


class GRUCell(_GatedRecurrentUnit, _Cell):
    """One step: `cell(x, h)` gives `h, h`. The gates are reset, update and candidate."""


class _Stack(_Recurrent):
    """Base of the Layers that run over a whole sequence, in several layers and both directions."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        direction: str = "forward",
        time_major: bool = False,
        dropout: float = 0.0,
        weight_ih_attr: AttrLike = None,
        weight_hh_attr: AttrLike = None,
        bias_ih_attr: AttrLike = None,
        bias_hh_attr: AttrLike = None,
        *,
        name: str | None = None,
    ) -> None:
        if direction not in ("forward", "bidirect", "bidirectional"):
            raise ValueError(f'direction is "forward" or "bidirect", not {direction!r}')
        if num_layers < 1:
            raise ValueError(f"num_layers is at least 1, not {num_layers}")
        check_dropout(dropout)
        self.input_size, self.hidden_size, self.num_layers = input_size, hidden_size, num_layers
        self.num_directions, self.time_major = 1 if direction == "forward" else 2, time_major
        # Compiled code takes a float as an input, but folds the int 0 and so skips dropout.
        self.dropout = dropout or 0
        attrs = weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr
        for level in range(num_layers):
            size = self.num_directions * hidden_size if level else input_size
            for way in range(self.num_directions):
                self._create(_suffix(level, way), size, attrs)

    def _with_own_names(self, prefix: str, state_dict: Mapping[str, Any]) -> Mapping[str, Any]:
        """Accepts Paddle's second name for each parameter, such as `0.cell.weight_ih`."""
        cells = ["cell"] if self.num_directions == 1 else ["cell_fw", "cell_bw"]
        own = {
            f"{prefix}{level}.{cell}.{name}": prefix + name + _suffix(level, way)
            for level in range(self.num_layers)
            for way, cell in enumerate(cells)
            for name in _NAMES
        }
        return {own.get(name, name): value for name, value in state_dict.items()}

    def forward(self, inputs: Any, initial_states: Any = None, sequence_length: Any = None) -> Any:
        """Run over a batch of sequences. Gives the outputs of all steps, and the final states."""
        if inputs.ndim != 3 or inputs.shape[2] != self.input_size:
            raise ValueError(f"expected 3 axes and {self.input_size} features, not {inputs.shape}")
        x = inputs if self.time_major else inputs.transpose((1, 0, 2))
        if x.shape[0] == 0:
            raise ValueError("a sequence has at least one step")
        if sequence_length is not None and sequence_length.shape != x.shape[1:2]:
            raise ValueError(f"{sequence_length.shape} is not the shape of {x.shape[1]} lengths")
        given = () if initial_states is None else self._unpacked(initial_states)
        wanted = (self.num_layers * self.num_directions, x.shape[1], self.hidden_size)
        for each in given:
            if each.shape != wanted:
                raise ValueError(f"an initial state has the shape {wanted}, not {each.shape}")
        finals: list[State] = []
        for level in range(self.num_layers):
            if level and self.training and self.dropout:
                x = functional.dropout(x, self.dropout)
            outputs = []
            for way in range(self.num_directions):
                state = tuple(each[len(finals)] for each in given)
                output, state = self._sweep(x, state, sequence_length, level, way)
                outputs.append(output)
                finals.append(state)
            x = outputs[0] if len(outputs) == 1 else np.concatenate(outputs, 2)
        states = tuple(np.stack([each[k] for each in finals]) for k in range(self._states))
        return x if self.time_major else x.transpose((1, 0, 2)), self._packed(states)

    def _sweep(self, x: Any, state: State, lengths: Any, level: int, way: int) -> tuple[Any, State]:
        """Run one layer in one direction over `[time, batch, features]`."""
        suffix, steps = _suffix(level, way), x.shape[0]
        # The inputs of all steps need one matrix product, which is faster than one for each.
        mapped = self._map(x[::-1] if way else x, "_ih" + suffix)
        state = state or self._zeros(mapped[0])
        outputs = []
        for step, from_input in enumerate(mapped):
            following = self._step(from_input, self._map(state[0], "_hh" + suffix), state)
            if lengths is None:
                state = following
                outputs.append(state[0])
            else:
                inside = (lengths > (steps - 1 - step if way else step))[:, None]
                state = tuple(np.where(inside, *x) for x in zip(following, state, strict=True))
                outputs.append(np.where(inside, state[0], 0))
        stacked = np.stack(outputs)
        return stacked[::-1] if way else stacked, state


def _suffix(level: int, way: int) -> str:
    return f"_l{level}_reverse" if way else f"_l{level}"


class LSTM(_LongShortTermMemory, _Stack):
    """`lstm(x, (h, c), sequence_length)` gives `outputs, (h, c)`, for `[batch, time, features]`.

    Each state is `[layers * directions, batch, hidden_size]`, and zero by default. Past its
    `sequence_length`, a sequence has outputs of zero and keeps its state.
    """


class GRU(_GatedRecurrentUnit, _Stack):
    """`gru(x, h, sequence_length)` gives `outputs, h`, with the shapes that `LSTM` has."""
