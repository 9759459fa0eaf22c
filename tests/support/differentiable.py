"""Functions with control flow, of a float64 [4, 3] and [3, 3]. They run on torch's tensors too."""

import numpy as np

CASES = []


def case(function):
    CASES.append(function)
    return function


def arguments(seed=0):
    generator = np.random.default_rng(seed)
    return generator.uniform(0.2, 1.2, (4, 3)), generator.uniform(-0.6, 0.6, (3, 3))


def squash(x):
    return x / (1 + x * x)


@case
def branch(x, w):
    if w[0, 0] > 0:
        y = squash(x @ w)
    else:
        y = x * x * w[1]
    return (y * y).sum()


@case
def early_return(x, w):
    if w[0, 1] < 0:
        return (x * w[0]).sum() ** 2
    return squash(x @ w).sum()


@case
def branch_with_different_sizes(x, w):
    y = squash(x[:2]) if w[0, 0] > 0 else x[1:] @ w
    return (y * y).sum()


@case
def counted_loop(x, w):
    for _ in range(12):
        x = squash(x @ w + x)
    return x.sum()


@case
def convergence_loop(x, w):
    guess = x * 0
    change = x.sum()
    while change > 1e-11:
        following = squash(guess @ w * 0.5 + x)
        change = ((following - guess) ** 2).sum() ** 0.5
        guess = following
    return (guess * guess).sum()


@case
def loop_that_never_runs(x, w):
    while x.sum() < 0:
        x = squash(x @ w)
    return (x * x).sum() + w.sum()


@case
def break_and_continue(x, w):
    total = x[0, 0] * 0
    for step in range(1000):
        x = x * 1.1 + w[0] ** 2
        if step % 3 == 1:
            continue
        total = total + squash(x).sum()
        if x.sum() > 30:
            break
    return total


@case
def branch_in_a_loop(x, w):
    h = x[0]
    for step in range(14):
        if h[step % 3] > 0.3:
            h = squash(h @ w) - x[step % 4] * 0.1
        else:
            h = h * h + x[1] * 0.5
    return (h * h).sum()


@case
def nested_loops(x, w):
    total = x[0, 0] * 0
    for step in range(11):
        h = x[step % 4] * (step + 1)
        while (h * h).sum() > 0.5:
            h = h * 0.6 + squash(h @ w) * 0.1
        total = total * 0.9 + (h * w[0]).sum()
    return total


@case
def slice_writes(x, w):
    y = x * 1
    for step in range(13):
        row = step % 3
        y[row + 1] = squash((y[row] + 0) @ w) + x[row]
        y[0, 1:] += x[3, :2] * w[0, 0]
    return (y * y).sum()


@case
def writes_through_a_view(x, w):
    y = x * 2
    column = y[:, 1]
    if w[0, 0] > 0:
        column[1:] = w[0] * w[1]
    else:
        column *= 3
    return (y * y).sum() + column[2]


@case
def growing_slice(x, w):
    flat = x.reshape(-1)
    total = x[0, 0] * 0
    for end in range(1, 13):
        part = squash(flat[:end] * w[0, 0] + total)
        total = total + (part * part).sum() * 0.1
    return total


@case
def growing_list(x, w):
    states = [x[0]]
    while len(states) < 30 and states[-1].sum() < 6:
        states.append(states[-1] * 1.2 + squash(states[-1] @ w) * 0.1)
    total = x[0, 0] * 0
    for state in states:
        total = total * 0.8 + (state * state).sum()
    return total


@case
def conditional_append(x, w):
    kept = [x[0] * 1]
    h = x[1]
    for step in range(12):
        h = squash(h @ w + x[step % 4])
        if h[0] > 0.4:
            kept.append(h * w[0])
    return (kept[-1] * kept[0]).sum() + kept[len(kept) // 2].sum()


@case
def masks(x, w):
    y = x @ w
    picked = y[y > 0]
    z = y * 1
    z[y < -0.1] = 0.0
    return (picked * picked).sum() + (z * x).sum()


@case
def swapped_variables(x, w):
    a, b = x[0], w[0]
    for _ in range(11):
        a, b = b, squash(a + b)
    return (a * b).sum()


@case
def unused_singularity(x, w):
    length = ((x - x) ** 2).sum() ** 0.5
    if length > 1:
        x = x / length
    return (x @ w).sum()
