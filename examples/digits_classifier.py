"""Train a classifier on scikit-learn's handwritten digits, with the whole step as one Program.

The step is written once. Its first epoch also runs eagerly, to show that the losses agree.
Needs the extra `examples`.
"""

import numpy as np
from sklearn.datasets import load_digits
from tqdm import trange

import tostatic
from tostatic import nn, optimizer

EPOCHS, BATCH = 30, 50


def make_training(place):
    tostatic.seed(0)
    model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Dropout(0.2), nn.Linear(128, 10))
    model.to(place)
    schedule = optimizer.lr.CosineAnnealingDecay(0.01, T_max=EPOCHS)
    adam = optimizer.AdamW(schedule, parameters=model.parameters())

    def step(images, labels):
        loss = nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        adam.step()
        adam.clear_grad()
        return loss

    return model, schedule, step


def batches(images, labels, generator):
    for rows in generator.permutation(len(images)).reshape(-1, BATCH):
        yield tostatic.to_tensor(images[rows]), tostatic.to_tensor(labels[rows])


def main():
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.data))
    images, labels = (digits.data[order] / 16).astype(np.float32), digits.target[order]
    training, held_out = (images[:1400], labels[:1400]), (images[1400:], labels[1400:])

    _, _, eager_step = make_training(tostatic.CPUPlace())
    eager = [float(eager_step(*batch)) for batch in batches(*training, np.random.default_rng(1))]

    model, schedule, step = make_training(tostatic.CPUPlace())
    step, generator, losses = tostatic.to_static(step), np.random.default_rng(1), []
    with trange(EPOCHS, unit="epoch") as progress:
        for _ in progress:
            losses.append([float(step(*batch)) for batch in batches(*training, generator)])
            schedule.step()
            progress.set_postfix(loss=f"{np.mean(losses[-1]):.4f}")

    model.eval()
    with tostatic.no_grad():
        predicted = model(tostatic.to_tensor(held_out[0])).argmax(axis=1).numpy()
    difference = np.abs(np.subtract(eager, losses[0])).max()
    print(f"largest difference between eager and compiled losses in epoch 1: {difference:.1e}")
    print(f"Programs compiled: {step.cache_info().misses}")
    print(f"held-out accuracy: {np.mean(predicted == held_out[1]):.1%}")


if __name__ == "__main__":
    main()
