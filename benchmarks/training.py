"""Times one training step (forward, backward, Adam) of an MLP, an LSTM, a CNN and a transformer.

Every contender starts from the same weights, runs in a process of its own, and must reach the same
losses. Prints Markdown tables. Needs the `peers` extra.
"""

from __future__ import annotations

import argparse
import json
import sys
import time
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
from report import machine_text, table, write_section
from run import describe_machine, run_or_exit

RATE = 1e-3
MLP_WIDTHS, MLP_BATCH = (784, 256, 128, 10), 64
STEPS, LSTM_BATCH, FEATURES, HIDDEN, CLASSES = 50, 16, 32, 64, 10
CHANNELS, SIDE, CNN_BATCH = (3, 32, 64), 32, 32
POOLED = CHANNELS[-1] * (SIDE // 4) ** 2
BLOCKS, WIDTH, HEADS, INNER, TOKENS, TEXT_BATCH = 2, 128, 4, 512, 64, 16
TITLES = {
    "mlp": f"MLP {'-'.join(map(str, MLP_WIDTHS))}, batch {MLP_BATCH}",
    "lstm": f"LSTM {FEATURES}-{HIDDEN}, {STEPS} steps, batch {LSTM_BATCH}",
    "cnn": f"CNN {'-'.join(map(str, CHANNELS))}, batch norm, {SIDE}x{SIDE}, batch {CNN_BATCH}",
    "transformer": f"Transformer {BLOCKS}x{WIDTH}, {TOKENS} tokens, batch {TEXT_BATCH}",
}
CONTENDERS = ("torch", "tostatic", "tostatic eager", "torch.compile", "torch nn.LSTM", "jax.jit")
Step = Callable[[], float]


def problem(model: str) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
    """The weights, in the order of tostatic's `parameters()`, a batch, and its labels."""
    generator = np.random.default_rng(0)
    if model == "mlp":
        shapes = [shape for pair in pairwise(MLP_WIDTHS) for shape in (pair, pair[1:])]
        inputs: tuple[int, ...] = (MLP_BATCH, MLP_WIDTHS[0])
    elif model == "cnn":
        shapes = [each for a, b in pairwise(CHANNELS) for each in ((b, a, 3, 3), (b,), (b,))]
        shapes += [(POOLED, CLASSES), (CLASSES,)]
        inputs = (CNN_BATCH, CHANNELS[0], SIDE, SIDE)
    elif model == "transformer":
        pairs = [*[(WIDTH, WIDTH)] * 4, (WIDTH, INNER), (INNER, WIDTH)]
        block = [shape for pair in pairs for shape in (pair, pair[1:])] + [(WIDTH,)] * 4
        shapes = [*block * BLOCKS, (WIDTH, CLASSES), (CLASSES,)]
        inputs = (TEXT_BATCH, TOKENS, WIDTH)
    else:
        gates = 4 * HIDDEN
        shapes = [(gates, FEATURES), (gates, HIDDEN), (gates,), (gates,)]
        shapes += [(HIDDEN, CLASSES), (CLASSES,)]
        inputs = (STEPS, LSTM_BATCH, FEATURES)
    weights = [generator.uniform(-0.1, 0.1, shape).astype(np.float32) for shape in shapes]
    x = generator.normal(size=inputs).astype(np.float32)
    return weights, x, generator.integers(CLASSES, size=inputs[1 if model == "lstm" else 0])


def tostatic_step(model: str, contender: str) -> Step:
    import tostatic
    from tostatic import nn

    class Recurrent(nn.Layer):
        def __init__(self) -> None:
            self.cell, self.head = nn.LSTMCell(FEATURES, HIDDEN), nn.Linear(HIDDEN, CLASSES)

        def forward(self, sequence: Any) -> Any:
            h = c = tostatic.zeros([sequence.shape[1], HIDDEN])
            for x in sequence:
                _, (h, c) = self.cell(x, (h, c))
            return self.head(h)

    class Encoder(nn.Layer):
        def __init__(self) -> None:
            block = nn.TransformerEncoderLayer(WIDTH, HEADS, INNER, dropout=0.0)
            self.body, self.head = nn.TransformerEncoder(block, BLOCKS), nn.Linear(WIDTH, CLASSES)

        def forward(self, x: Any) -> Any:
            return self.head(self.body(x).mean(1))

    def perceptron() -> Any:
        layers = [each for pair in pairwise(MLP_WIDTHS) for each in (nn.Linear(*pair), nn.ReLU())]
        return nn.Sequential(*layers[:-1])

    def convolutional() -> Any:
        layers: list[Any] = []
        for a, b in pairwise(CHANNELS):
            layers += [nn.Conv2D(a, b, 3, padding=1, bias_attr=False), nn.BatchNorm2D(b)]
            layers += [nn.ReLU(), nn.MaxPool2D(2)]
        return nn.Sequential(*layers, nn.Flatten(), nn.Linear(POOLED, CLASSES))

    makers = {"mlp": perceptron, "lstm": Recurrent, "cnn": convolutional, "transformer": Encoder}
    network = makers[model]()
    weights, x, labels = problem(model)
    for parameter, weight in zip(network.parameters(), weights, strict=True):
        parameter.set_value(weight)
    optimizer = tostatic.optimizer.Adam(RATE, parameters=network.parameters())

    def step(x: Any, labels: Any) -> Any:
        loss = nn.functional.cross_entropy(network(x), labels)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss

    run = tostatic.to_static(step) if contender == "tostatic" else step
    batch = tostatic.to_tensor(x), tostatic.to_tensor(labels)
    return lambda: float(run(*batch))


def torch_module(model: str, weights: list[np.ndarray]) -> Any:
    """The CNN or the transformer, made of torch's own modules."""
    import torch
    from torch import nn

    class MeanOfTokens(nn.Module):
        def forward(self, x: Any) -> Any:
            return x.mean(1)

    layers: list[Any] = []
    if model == "cnn":
        for a, b in pairwise(CHANNELS):
            layers += [nn.Conv2d(a, b, 3, padding=1, bias=False), nn.BatchNorm2d(b)]
            layers += [nn.ReLU(), nn.MaxPool2d(2)]
        layers += [nn.Flatten(), nn.Linear(POOLED, CLASSES)]
    else:
        blocks = [weights[16 * number : 16 * number + 16] for number in range(BLOCKS)]
        # torch keeps the projections of the queries, keys and values in one matrix.
        joined = [[np.hstack(each[0:6:2]), np.hstack(each[1:6:2]), *each[6:]] for each in blocks]
        weights = [*(weight for each in joined for weight in each), *weights[-2:]]
        for _ in range(BLOCKS):
            layers.append(nn.TransformerEncoderLayer(WIDTH, HEADS, INNER, 0.0, batch_first=True))
        layers += [MeanOfTokens(), nn.Linear(WIDTH, CLASSES)]
    module = nn.Sequential(*layers)
    for parameter, weight in zip(module.parameters(), weights, strict=True):
        parameter.detach().copy_(torch.tensor(weight.T if weight.ndim == 2 else weight))
    return module


def torch_step(model: str, contender: str) -> Step | None:
    import torch

    if contender == "torch nn.LSTM" and model != "lstm":
        return None
    weights, x, labels = problem(model)
    parameters = [torch.tensor(each, requires_grad=True) for each in weights]
    compiled = torch.compile if contender == "torch.compile" else lambda function: function

    @compiled
    def perceptron(x: Any) -> Any:
        for position in range(0, len(parameters), 2):
            weight, bias = parameters[position : position + 2]
            x = torch.addmm(bias, x.relu() if position else x, weight)
        return x

    # Only the cell is compiled: unrolling the loop takes torch.compile minutes.
    @compiled
    def cell(x: Any, h: Any, c: Any) -> Any:
        return torch.lstm_cell(x, (h, c), *parameters[:4])

    def recurrent(sequence: Any) -> Any:
        h, c = (torch.zeros(LSTM_BATCH, HIDDEN, requires_grad=True) for _ in range(2))
        if contender == "torch nn.LSTM":
            options = (True, 1, 0.0, True, False, False)
            h = torch.lstm(sequence, (h[None], c[None]), parameters[:4], *options)[1][0]
        else:
            for x in sequence:
                h, c = cell(x, h, c)
        return torch.addmm(parameters[5], h, parameters[4])

    network = {"mlp": perceptron, "lstm": recurrent}.get(model)
    if network is None:
        module = torch_module(model, weights)
        network, parameters = compiled(module), [*module.parameters()]
    optimizer = torch.optim.Adam(parameters, RATE, fused=contender == "torch.compile")
    inputs, targets = torch.tensor(x), torch.tensor(labels)

    def step() -> float:
        loss = torch.nn.functional.cross_entropy(network(inputs), targets)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return step


def jax_step(model: str, contender: str) -> Step:
    import jax
    import jax.numpy as jnp

    def perceptron(parameters: Any, x: Any) -> Any:
        for position in range(0, len(parameters), 2):
            weight, bias = parameters[position : position + 2]
            x = (jax.nn.relu(x) if position else x) @ weight + bias
        return x

    def recurrent(parameters: Any, sequence: Any) -> Any:
        by_input, by_state, first_bias, second_bias, head, head_bias = parameters

        def cell(state: Any, x: Any) -> Any:
            h, c = state
            gates = x @ by_input.T + h @ by_state.T + first_bias + second_bias
            admitted, kept, new, shown = jnp.split(gates, 4, axis=1)
            c = jax.nn.sigmoid(kept) * c + jax.nn.sigmoid(admitted) * jnp.tanh(new)
            return (jax.nn.sigmoid(shown) * jnp.tanh(c), c), None

        zeros = jnp.zeros((LSTM_BATCH, HIDDEN))
        return jax.lax.scan(cell, (zeros, zeros), sequence)[0][0] @ head + head_bias

    def normalised(x: Any, axes: Any, scale: Any, shift: Any) -> Any:
        return jax.nn.standardize(x, axes, epsilon=1e-5) * scale + shift

    # This network has the channels last, as XLA prefers, and keeps no running statistics.
    def convolutional(parameters: Any, x: Any) -> Any:
        x, layouts, window = x.transpose(0, 2, 3, 1), ("NHWC", "OIHW", "NHWC"), (1, 2, 2, 1)
        for start in range(0, len(parameters) - 2, 3):
            filters, *norm = parameters[start : start + 3]
            x = jax.lax.conv_general_dilated(x, filters, (1, 1), "SAME", None, None, layouts)
            x = jax.nn.relu(normalised(x, (0, 1, 2), *norm))
            x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, window, window, "VALID")
        return x.transpose(0, 3, 1, 2).reshape(len(x), -1) @ parameters[-2] + parameters[-1]

    def encoder(parameters: Any, x: Any) -> Any:
        for start in range(0, 16 * BLOCKS, 16):
            own = parameters[start : start + 16]
            heads = [
                (x @ own[k] + own[k + 1]).reshape(len(x), TOKENS, HEADS, -1) for k in (0, 2, 4)
            ]
            attended = jax.nn.dot_product_attention(*heads).reshape(x.shape)
            x = normalised(x + attended @ own[6] + own[7], -1, *own[12:14])
            x = normalised(x + perceptron(own[8:12], x), -1, *own[14:])
        return x.mean(1) @ parameters[-2] + parameters[-1]

    networks = {"mlp": perceptron, "lstm": recurrent, "cnn": convolutional, "transformer": encoder}

    def loss_of(parameters: Any, x: Any, labels: Any) -> Any:
        logits = networks[model](parameters, x)
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1).mean()

    def update(state: Any, x: Any, labels: Any) -> Any:
        parameters, means, squares, count = state
        loss, gradients = jax.value_and_grad(loss_of)(parameters, x, labels)
        count = count + 1
        means = jax.tree.map(lambda old, g: 0.9 * old + 0.1 * g, means, gradients)
        squares = jax.tree.map(lambda old, g: 0.999 * old + 0.001 * g * g, squares, gradients)

        def moved(value: Any, mean: Any, square: Any) -> Any:
            spread = jnp.sqrt(square / (1 - 0.999**count)) + 1e-8
            return value - RATE / (1 - 0.9**count) * mean / spread

        return (jax.tree.map(moved, parameters, means, squares), means, squares, count), loss

    weights, *batch = jax.tree.map(jnp.asarray, problem(model))
    state = (weights, *(jax.tree.map(jnp.zeros_like, weights) for _ in range(2)), jnp.float32(0))
    run = jax.jit(update, donate_argnums=0)

    def step() -> float:
        nonlocal state
        state, loss = jax.block_until_ready(run(state, *batch))
        return float(loss)

    return step


def measure(contender: str, models: list[str]) -> dict[str, Any]:
    """A contender's times and first losses, by model. The warm time is a median over a second."""
    makers = {"torch": torch_step, "tostatic": tostatic_step, "jax": jax_step}
    make = next(maker for library, maker in makers.items() if contender.startswith(library))
    results = {}
    for model in models:
        step = make(model, contender)
        if step is None:
            continue
        times: list[float] = []
        losses = []
        while len(times) < 5 or (sum(times[1:]) < 1 and len(times) < 150):
            start = time.perf_counter()
            losses.append(step())
            times.append(time.perf_counter() - start)
        warm = float(np.median(times[1:]))
        results[model] = {"first": times[0], "warm": warm, "losses": losses[:5]}
    return results


def markdown(results: dict[str, Any]) -> str:
    parts = []
    for model, baseline in results["torch"].items():
        title, rows = TITLES[model], []
        for contender in (name for name in results if model in results[name]):
            first, warm, losses = results[contender][model].values()
            if not np.allclose(losses, baseline["losses"], rtol=2e-3):
                sys.exit(f"the losses of {contender} differ from torch's on {title}: {losses}")
            ratio = baseline["warm"] / warm
            rows.append([contender, f"{1e3 * warm:.2f}", f"{ratio:.2f}x", f"{first:.1f}"])
        parts.append(table([title, "Step, ms", "Against eager torch", "First step, s"], rows))
    packages = ["numpy", "torch", *["jax"] * ("jax.jit" in results)]
    return "\n\n".join([*parts, machine_text(describe_machine(packages))])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("contenders", nargs="*", metavar="CONTENDER", help=", ".join(CONTENDERS))
    parser.add_argument("--model", action="append", choices=TITLES, help="by default, all")
    parser.add_argument("--limit", type=float, default=300, help="seconds for each contender")
    parser.add_argument("--write", action="store_true", help="also update docs/performance.md")
    parser.add_argument("--measure", choices=CONTENDERS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.write and options.model:
        parser.error("--write needs every model")
    models = options.model or [*TITLES]
    if options.measure:
        print(json.dumps(measure(options.measure, models)))
        return
    if unknown := set(options.contenders) - set(CONTENDERS):
        parser.error(f"unknown contenders: {', '.join(sorted(unknown))}")
    results, chosen = {}, [f"--model={model}" for model in models]
    for name in (x for x in CONTENDERS if x in ("torch", *(options.contenders or CONTENDERS))):
        arguments = "--measure", name, *chosen
        results[name] = run_or_exit(name, "training.py", *arguments, timeout=options.limit)
    text = markdown(results)
    print(text)
    if options.write:
        write_section("training", text)


if __name__ == "__main__":
    main()
