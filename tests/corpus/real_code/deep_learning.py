"""Corpus programs in the style of everyday code for deep learning."""

import collections

import numpy as np

from corpus.catalogue import program
from corpus.inputs import stochastic


class Dense:
    def __init__(self, weights):
        self.W, self.b = weights, np.zeros(weights.shape[1], weights.dtype)

    def forward(self, x):
        self.x = x
        return x.dot(self.W) + self.b

    def backward(self, grad, rate):
        result = grad.dot(self.W.T)
        self.W -= rate * self.x.T.dot(grad)
        self.b -= rate * grad.sum(axis=0)
        return result


class BatchNorm:
    running_mean = None

    def forward(self, x):
        mean, self.var = x.mean(0), x.var(0) + 1e-5
        if self.running_mean is None:
            self.running_mean = mean
        self.running_mean = 0.9 * self.running_mean + 0.1 * mean
        self.hat = (x - mean) / np.sqrt(self.var)
        return self.hat

    def backward(self, grad, rate):
        return (grad - grad.mean(0) - self.hat * (grad * self.hat).mean(0)) / self.var**0.5


class Relu:
    def forward(self, x):
        self.mask = x <= 0
        out = x.copy()
        out[self.mask] = 0
        return out

    def backward(self, grad, rate):
        grad[self.mask] = 0
        return grad


def _network(r, n):
    first, second = (Dense(r.normal(size=s).astype(np.float32)) for s in ((3, 5), (5, 1)))
    return [first, BatchNorm(), Relu(), second], *(r.random((n, k), np.float32) for k in (3, 1))


@program(_network, host_ops=True)
def layered_training(layers, X, y):
    losses = []
    for epoch in range(6):
        out = X
        for layer in layers:
            out = layer.forward(out)
        losses.append(np.mean(np.power(y - out, 2)))
        grad = 2 * (out - y) / np.size(y)
        for layer in reversed(layers):
            grad = layer.backward(grad, 0.1 * 0.95**epoch)
    return losses


@program(lambda r, n: (r.normal(size=(3, n // 2)),))
def gradient_check(x, h=1e-4):
    grad = np.zeros_like(x)
    it = np.nditer(x, flags=["multi_index"], op_flags=["readwrite"])
    while not it.finished:
        ix = it.multi_index
        old = x[ix]
        x[ix] = old + h
        above = np.logaddexp.reduce(x, axis=1).sum()
        x[ix] = old - h
        grad[ix] = (above - np.logaddexp.reduce(x, axis=1).sum()) / (2 * h)
        x[ix] = old
        it.iternext()
    return grad


@program(lambda r, n: (r.normal(size=(2, 2, n, n)),))
def max_pool_backward(x, size=2):
    N, C, H, W = x.shape
    dx = np.zeros_like(x)
    for n in range(N):
        for h in range(0, H - size + 1, size):
            for w in range(0, W - size + 1, size):
                window = x[n, :, h : h + size, w : w + size]
                dx[n, :, h : h + size, w : w + size] += window == window.max((1, 2))[:, None, None]
    return dx


@program(lambda r, n: (r.normal(size=(n, 4)), r.normal(size=(4, 3)), r.normal(size=(3, 4, 4))))
def mixture_of_experts(x, router, experts, k=2):
    logits = x @ router
    chosen = np.argsort(logits, axis=-1)[:, -k:]
    gates = np.exp(np.take_along_axis(logits, chosen, axis=-1))
    gates /= gates.sum(-1, keepdims=True)
    out = np.zeros_like(x)
    for e, weights in enumerate(experts):
        tokens, slots = np.where(chosen == e)
        if tokens.size == 0:
            continue
        h = x[tokens] @ weights
        out[tokens] += gates[tokens, slots, None] * h / (1 + np.exp(-h))
    return out


@program(lambda r, n: tuple(r.normal(size=(3, n, 4))))
def blocked_attention(Q, K, V, block=3):
    out, total, peak = np.zeros(Q.shape), np.zeros((len(Q), 1)), np.full((len(Q), 1), -np.inf)
    for j in range(0, len(K), block):
        S = Q @ K[j : j + block].T
        new_peak = np.maximum(peak, S.max(-1, keepdims=True))
        P, shrink = np.exp(S - new_peak), np.exp(peak - new_peak)
        total = shrink * total + P.sum(-1, keepdims=True)
        out, peak = shrink * out + P @ V[j : j + block], new_peak
    return out / total


@program(lambda r, n: (np.log(stochastic(r, n, 4)), [1, 2, 2]))
def ctc_loss(log_probs, labels, blank=0):
    extended = [blank]
    for label in labels:
        extended += [label, blank]
    alpha = np.full((len(log_probs), len(extended)), -np.inf)
    alpha[0, :2] = log_probs[0, extended[:2]]
    for t in range(1, len(log_probs)):
        for s, symbol in enumerate(extended):
            start = s - 2 if s >= 2 and symbol not in (blank, extended[s - 2]) else max(s - 1, 0)
            alpha[t, s] = np.logaddexp.reduce(alpha[t - 1, start : s + 1]) + log_probs[t, symbol]
    best = log_probs.argmax(-1)
    decoded = [int(c) for i, c in enumerate(best) if c != blank and (i == 0 or c != best[i - 1])]
    return -np.logaddexp(*alpha[-1, -2:]), decoded


@program(lambda r, n: (r.normal(size=n), r.normal(size=n + 1), r.random(n) < 0.2))
def advantage_estimation(rewards, values, done, gamma=0.99, lam=0.95):
    advantages, running = [], 0
    for t in reversed(range(len(rewards))):
        alive = 1 - done[t]
        running = (
            rewards[t] + gamma * values[t + 1] * alive - values[t] + gamma * lam * alive * running
        )
        advantages.insert(0, running)
    advantages = np.array(advantages, dtype=np.float32)
    return (advantages - advantages.mean()) / (advantages.std() + np.finfo(np.float32).eps)


@program(lambda r, n: (r.normal(size=(n, 2)), r), host_ops=True)
def diffusion_sampling(x, rng, steps=6):
    levels = np.cos((np.arange(steps + 1) / steps + 0.008) / 1.008 * np.pi / 2) ** 2
    betas = np.clip(1 - levels[1:] / levels[:-1], 0, 0.9)
    kept = np.cumprod(1.0 - betas, axis=0)
    for t in range(steps)[::-1]:
        noise = rng.standard_normal(x.shape) if t > 0 else 0
        x = (x - betas[t] / (1 - kept[t]) ** 0.5 * np.tanh(x)) / np.sqrt(1 - betas[t])
        x = x + np.sqrt(betas[t]) * noise
    return x


@program(
    lambda r, n: (r.integers(0, 6, n), r.normal(size=(6, 3)), r.normal(size=(6, 3))), host_ops=True
)
def skip_gram(text, inputs, outputs, window=2):
    for position, word in enumerate(text):
        context = np.concatenate(
            [text[max(0, position - window) : position], text[position + 1 :][:window]]
        )
        targets = np.append(context, np.random.choice(len(inputs), 2))
        labels = np.arange(len(targets)) < len(context)
        error = 1 / (1 + np.exp(-outputs[targets] @ inputs[word])) - labels
        step = error @ outputs[targets]
        np.subtract.at(outputs, targets, 0.1 * np.outer(error, inputs[word]))
        inputs[word] -= 0.1 * step


@program(lambda r, n: (r.normal(size=(2 * n, 2)), r.choice([-1, 1], 2 * n)))
def boosted_stumps(X, y, rounds=3):
    w, stumps = np.full(len(y), 1 / len(y)), []
    for _ in range(rounds):
        least = float("inf")
        for feature in range(X.shape[1]):
            for threshold in X[:, feature]:
                guess = np.ones(len(y))
                guess[X[:, feature] < threshold] = -1
                error = sum(w[y != guess])
                if error < least - 1e-9:
                    least, best = error, (feature, threshold, guess.copy())
        alpha = 0.5 * np.log((1 - least) / (least + 1e-10))
        w *= np.exp(-alpha * y * best[2])
        w /= w.sum()
        stumps.append((alpha, *best[:2]))
    return np.sign(np.sum([a * np.where(X[:, f] < t, -1, 1) for a, f, t in stumps], axis=0))


@program(lambda r, n: (r.normal(size=(2 * n, 2)), np.arange(2 * n) % 3))
def silhouette(X, labels):
    clusters = len(set(labels))
    D = np.linalg.norm(X[:, None] - X, axis=2)
    means = np.stack([D[:, labels == c].mean(1) for c in range(clusters)], 1)
    own = means[np.arange(len(X)), labels]
    means[np.arange(len(X)), labels] = np.inf
    return np.mean((means.min(1) - own) / np.maximum(own, means.min(1)))


@program(lambda r, n: (r.normal(size=(2 * n, 2)), r.integers(0, 3, 2 * n), r.normal(size=2)))
def majority_vote(X, y, query):
    distances = [np.sqrt(np.sum((query - row) ** 2)) for row in X]
    nearest = [y[i] for i in np.argsort(distances)[:5]]
    return collections.Counter(nearest).most_common(1)[0][0]


@program(lambda r, n: (r.normal(size=(2 * n, 2)), r), host_ops=True)
def kmeans_plus_plus(X, rng, k=3):
    centres = [X[rng.integers(len(X))]]
    while len(centres) < k:
        d2 = np.array([min(np.inner(c - x, c - x) for c in centres) for x in X])
        centres.append(X[rng.choice(len(X), p=d2 / d2.sum())])
    for _ in range(5):
        groups = [[] for _ in range(k)]
        for index, x in enumerate(X):
            groups[np.argmin([np.linalg.norm(x - c) for c in centres])].append(index)
        centres = [X[group].mean(axis=0) for group in groups]
    return np.array(centres)
