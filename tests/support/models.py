"""Small models with five features and three classes, and a training step for them."""

import numpy as np

import tostatic
from tostatic import nn


def perceptron():
    return nn.Sequential(
        nn.Linear(5, 6), nn.LayerNorm(6), nn.GELU(), nn.Dropout(0.2), nn.Linear(6, 3)
    )


class Recurrent(nn.Layer):
    def __init__(self):
        self.cell = nn.LSTMCell(5, 4)
        self.head = nn.Linear(4, 3)

    def forward(self, x):
        state, outputs = None, []
        for position in range(x.shape[1]):
            output, state = self.cell(x[:, position], state)
            outputs.append(output)
        return self.head(tostatic.stack(outputs).mean(0))


def batch(shape, seed=0):
    generator = np.random.default_rng(seed)
    features = generator.normal(size=shape).astype(np.float32)
    return tostatic.to_tensor(features), tostatic.to_tensor(generator.integers(3, size=shape[0]))


def step_of(model, optimizer):
    def step(x, labels):
        loss = nn.functional.cross_entropy(model(x), labels)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss

    return step
