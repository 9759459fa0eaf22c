"""Corpus programs in the style of everyday code for machine learning."""

import numpy as np
from scipy.special import expit, logsumexp

from corpus.catalogue import program
from corpus.inputs import stochastic


def _labelled(r, n, classes=3):
    y = r.permutation(np.arange(2 * n) % classes)
    return r.normal(size=(2 * n, 4)) + y[:, None], y


def _softmax(z, axis=-1):
    e = np.exp(z - z.max(axis=axis, keepdims=True))
    return e / e.sum(axis=axis, keepdims=True)


class LogisticRegression:
    def __init__(self, rate=0.1, epochs=6):
        self.rate, self.epochs = rate, epochs
        self.weights = None
        self.losses = []

    def fit(self, X, y):
        X = np.hstack([np.ones((X.shape[0], 1)), X])
        self.weights = np.zeros(X.shape[1])
        for _ in range(self.epochs):
            p = expit(X @ self.weights)
            self.weights -= self.rate * X.T @ (p - y) / y.size
            self.losses.append(-np.mean(y * np.log(p) + (1 - y) * np.log1p(-p)))
        return self

    def predict(self, X):
        return (X @ self.weights[1:] + self.weights[0] >= 0).astype(int)


@program(lambda r, n: _labelled(r, n, 2))
def logistic_regression(X, y):
    model = LogisticRegression().fit(X, y)
    return model, (model.predict(X) == y).mean()


@program(lambda r, n: (*_labelled(r, n), r), host_ops=True)
def minibatch_network(X, y, rng, sizes=(4, 5, 3), batch=5):
    params = {}
    for i in range(1, len(sizes)):
        params[f"W{i}"] = rng.normal(0, np.sqrt(2 / sizes[i - 1]), (sizes[i - 1], sizes[i]))
        params["b" + str(i)] = np.zeros((1, sizes[i]))
    for _ in range(3):
        order = rng.permutation(len(X))
        for start in range(0, len(X), batch):
            xb, yb = X[order[start : start + batch]], y[order[start : start + batch]]
            hidden = np.maximum(0, xb @ params["W1"] + params["b1"])
            mask = (rng.random(hidden.shape) < 0.8) / 0.8
            hidden *= mask
            d = _softmax(hidden @ params["W2"] + params["b2"])
            d[range(len(yb)), yb] -= 1
            dh = d @ params["W2"].T * mask
            dh[hidden <= 0] = 0
            grads = dict(W2=hidden.T @ d, b2=d.sum(0), W1=xb.T @ dh, b1=np.sum(dh, axis=0))
            for name in params:
                params[name] -= 0.01 * grads[name]
    return params


@program(lambda r, n: (*_labelled(r, n), r.normal(size=(5, 4))), host_ops=True)
def nearest_neighbours(X, y, queries, k=3):
    d = np.sum(queries**2, 1)[:, None] - 2 * queries @ X.T + np.sum(X**2, 1)
    nearest = np.argpartition(d, k, axis=1)[:, :k]
    return np.array([np.bincount(votes).argmax() for votes in y[nearest]])


@program(_labelled)
def naive_bayes(X, y):
    classes, counts = np.unique(y, return_counts=True)
    means = np.array([X[y == c].mean(axis=0) for c in classes])
    variances = np.array([X[y == c].var(axis=0) for c in classes]) + 1e-9
    scores = np.log(counts / counts.sum()) - 0.5 * np.sum(
        np.log(2 * np.pi * variances) + (X[:, None] - means) ** 2 / variances, axis=2
    )
    predicted = classes[np.argmax(scores, axis=1)]
    confusion = np.zeros((len(classes),) * 2, dtype=int)
    np.add.at(confusion, (y, predicted), 1)
    return confusion, np.nan_to_num(np.diag(confusion) / confusion.sum(0))


@program(_labelled)
def best_split(X, y):
    def entropy(labels):
        p = np.bincount(labels) / len(labels)
        return -np.sum([q * np.log2(q) for q in p if q > 0])

    best = {"gain": -1, "feature": None, "threshold": None}
    for feature in range(X.shape[1]):
        column = X[:, feature]
        for threshold in np.unique(column):
            left = np.argwhere(column <= threshold).flatten()
            right = np.argwhere(column > threshold).flatten()
            if len(left) == 0 or len(right) == 0:
                continue
            children = (len(left) * entropy(y[left]) + len(right) * entropy(y[right])) / len(y)
            gain = entropy(y) - children
            if gain > best["gain"] + 1e-9:
                best = {"gain": gain, "feature": feature, "threshold": threshold}
    return best


@program(lambda r, n: (_labelled(r, 2 * n)[0][:, :2], 2), host_ops=True)
def gaussian_mixture(X, k):
    n, d = X.shape
    weights, means = np.full(k, 1 / k), X[:k].copy()
    covariances = np.array([np.cov(X.T)] * k)
    previous = -np.inf
    for _ in range(5):
        log_p = np.empty((n, k))
        for j in range(k):
            diff = X - means[j]
            _, logdet = np.linalg.slogdet(covariances[j])
            distance = np.einsum("ni,ij,nj->n", diff, np.linalg.inv(covariances[j]), diff)
            log_p[:, j] = np.log(weights[j]) - 0.5 * (d * np.log(2 * np.pi) + logdet + distance)
        total = logsumexp(log_p, axis=1, keepdims=True)
        resp = np.exp(log_p - total)
        weights = resp.mean(axis=0)
        for j in range(k):
            means[j] = np.average(X, axis=0, weights=resp[:, j])
            covariances[j] = np.cov(X.T, aweights=resp[:, j], bias=True)
            covariances[j].flat[:: d + 1] += 1e-3
        if abs(total.sum() - previous) < 1e-4:
            break
        previous = total.sum()
    return weights, means, covariances


@program(lambda r, n: (r.normal(size=(2 * n, 5)),), host_ops=True)
def principal_components(X, keep=0.8):
    X = (X - X.mean(0)) / X.std(0, ddof=1)
    U, S, Vt = np.linalg.svd(X, full_matrices=False)
    signs = np.sign(U[np.abs(U).argmax(axis=0), range(U.shape[1])])
    ratio = S**2 / np.sum(S**2)
    k = np.searchsorted(np.cumsum(ratio), keep) + 1
    return (U * signs)[:, :k] * S[:k], ratio[:k]


@program(lambda r, n: (r.random((n, 1)), r.normal(size=n), r.random((4, 1))), host_ops=True)
def gaussian_process(X, y, X_new, length=0.3):
    def kernel(a, b):
        return np.exp(-0.5 * np.subtract.outer(a.ravel(), b.ravel()) ** 2 / length**2)

    K = kernel(X, X)
    K[np.diag_indices_from(K)] += 0.1
    L = np.linalg.cholesky(K)
    alpha = np.linalg.solve(L.T, np.linalg.solve(L, y))
    v = np.linalg.solve(L, kernel(X, X_new))
    evidence = -0.5 * y @ alpha - np.log(np.diagonal(L)).sum()
    return kernel(X_new, X) @ alpha, np.sqrt(1 - (v**2).sum(0)), evidence


@program(lambda r, n: (r.random((2, 3, n, n), np.float32), r.random((4, 3, 3, 3), np.float32)))
def convolution_by_columns(x, w, stride=2, pad=1):
    N, C, H, W = x.shape
    F, _, kh, kw = w.shape
    out_h, out_w = (H + 2 * pad - kh) // stride + 1, int((W + 2 * pad - kw) / stride) + 1
    image = np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)], "constant")
    columns = np.zeros((N, C, kh, kw, out_h, out_w), dtype=x.dtype)
    for i in range(kh):
        for j in range(kw):
            rows = slice(i, i + stride * out_h, stride)
            columns[:, :, i, j] = image[:, :, rows, j : j + stride * out_w : stride]
    columns = columns.transpose(0, 4, 5, 1, 2, 3).reshape(N * out_h * out_w, -1)
    return (columns @ w.reshape(F, -1).T).reshape(N, out_h, out_w, -1).transpose(0, 3, 1, 2)


@program(lambda r, n: (r.random((2, n, n, 3)), r.random((3, 3, 3, 2))))
def convolution_by_strides(x, w):
    N, H, W, C = x.shape
    sN, sH, sW, sC = x.strides
    windows = np.lib.stride_tricks.as_strided(
        x, shape=(N, H - 2, W - 2, 3, 3, C), strides=(sN, sH, sW, sH, sW, sC), writeable=False
    )
    y = np.tensordot(windows, w, axes=3)
    h, v = y.shape[1] // 2, y.shape[2] // 2
    return y[:, : 2 * h, : 2 * v].reshape(N, h, 2, v, 2, -1).max(axis=(2, 4))


@program(lambda r, n: (r.random((2, n, 8), np.float32), r.random((8, 24), np.float32)))
def rotary_attention(x, w_qkv, heads=2):
    B, T, C = x.shape
    x = x * (np.mean(np.square(x), -1, keepdims=True) + 1e-6) ** -0.5
    q, k, v = (z.reshape(B, T, heads, -1).swapaxes(1, 2) for z in np.split(x @ w_qkv, 3, axis=-1))
    d = q.shape[-1]
    angles = np.outer(np.arange(T), 1.0 / 10000 ** (np.arange(0, d, 2) / d))
    turn = np.exp(1j * angles).astype(np.complex64)
    q, k = ((np.ascontiguousarray(z).view(np.complex64) * turn).view(np.float32) for z in (q, k))
    scores = q @ k.transpose(0, 1, 3, 2) / d**0.5
    scores = scores + np.triu(np.full((T, T), -np.inf, dtype=x.dtype), k=1)
    return np.concatenate(list((_softmax(scores) @ v).transpose(1, 0, 2, 3)), axis=-1)


@program(lambda r, n: (r.integers(0, 5, n), *(r.normal(size=(5, 5)) for _ in range(3))))
def recurrent_backpropagation(tokens, Wxh, Whh, Why):
    xs, hs, ps = {}, {-1: np.zeros((5, 1))}, {}
    loss = 0
    for t in range(len(tokens) - 1):
        xs[t] = np.zeros((5, 1))
        xs[t][tokens[t]] = 1
        hs[t] = np.tanh(np.dot(Wxh, xs[t]) + np.dot(Whh, hs[t - 1]))
        ps[t] = _softmax(np.dot(Why, hs[t]), axis=0)
        loss += -np.log(ps[t][tokens[t + 1], 0])
    dWxh, dWhh, dnext = np.zeros_like(Wxh), np.zeros_like(Whh), np.zeros_like(hs[0])
    for t in reversed(range(len(tokens) - 1)):
        dy = np.copy(ps[t])
        dy[tokens[t + 1]] -= 1
        raw = (1 - hs[t] * hs[t]) * (np.dot(Why.T, dy) + dnext)
        dWxh += np.dot(raw, xs[t].T)
        dWhh += np.dot(raw, hs[t - 1].T)
        dnext = np.dot(Whh.T, raw)
    for grad in [dWxh, dWhh]:
        np.clip(grad, -5, 5, out=grad)
    return loss, dWxh, dWhh


@program(lambda r, n: (r.normal(size=2 * n), r), host_ops=True)
def nucleus_sampling(logits, rng, top_p=0.8, top_k=6):
    logits = logits.copy()
    logits[logits < np.partition(logits, -top_k)[-top_k]] = -float("inf")
    order = np.argsort(-logits, kind="stable")
    p = _softmax(logits[order])
    cut = np.argmax(p.cumsum() >= top_p) + 1
    return int(rng.choice(order[:cut], p=p[:cut] / p[:cut].sum()))


@program(lambda r, n: (np.log(stochastic(r, n, n)),))
def beam_search(transitions, width=3):
    sequences, scores = np.zeros((1, 1), dtype=np.int64), np.zeros(1)
    for _ in range(6):
        candidates = (scores[:, None] + transitions[sequences[:, -1]]).ravel()
        best = np.argsort(candidates.round(9), kind="stable")[::-1][:width]
        beam, token = np.divmod(best, transitions.shape[1])
        sequences = np.concatenate([sequences[beam], token[:, None]], axis=1)
        scores = candidates[best]
    return sequences.tolist(), scores


@program(lambda r, n: (r.integers(0, 4, n), stochastic(r, 3, 3), stochastic(r, 3, 4)))
def baum_welch(observed, A, B):
    T, M = len(observed), A.shape[0]
    for _ in range(2):
        alpha, beta = np.zeros((T, M)), np.ones((T, M))
        alpha[0] = B[:, observed[0]] / M
        for t in range(1, T):
            alpha[t] = alpha[t - 1].dot(A) * B[:, observed[t]]
        for t in range(T - 2, -1, -1):
            beta[t] = A @ (beta[t + 1] * B[:, observed[t + 1]])
        xi = alpha[:-1, :, None] * A * (B[:, observed[1:]].T * beta[1:])[:, None, :]
        xi /= xi.sum(axis=(1, 2), keepdims=True)
        gamma = np.vstack((xi.sum(2), xi[-1].sum(0)))
        A = xi.sum(0) / gamma[:-1].sum(0).reshape((-1, 1))
        for symbol in range(B.shape[1]):
            B[:, symbol] = gamma[observed == symbol].sum(0)
        B = np.divide(B, gamma.sum(0)[:, None])
    return {"A": A, "B": B}


@program(lambda r, n: (r.random(2 * n).round(1), np.arange(2 * n) % 2 == 0))
def roc_curve(scores, truth):
    order = np.argsort(scores, kind="mergesort")[::-1]
    scores, truth = scores[order], truth[order]
    last = np.r_[np.where(np.diff(scores))[0], truth.size - 1]
    tps = np.cumsum(truth, dtype=np.float64)[last]
    fps = 1 + last - tps
    precision = np.maximum.accumulate((tps / (tps + fps))[::-1])[::-1]
    return np.trapezoid(np.r_[0, tps] / tps[-1], np.r_[0, fps] / fps[-1]), precision


@program(lambda r, n: (r.normal(size=(n, 3)),))
def perplexity_search(X, perplexity=3.0):
    (n, _) = X.shape
    squares = np.sum(np.square(X), 1)
    D = np.add(np.add(-2 * np.dot(X, X.T), squares).T, squares)
    P, beta = np.zeros((n, n)), np.ones((n, 1))
    for i in range(n):
        low, high = -np.inf, np.inf
        others = np.concatenate((np.r_[0:i], np.r_[i + 1 : n]))
        for _ in range(8):
            p = np.exp(-D[i, others] * beta[i])
            H = np.log(sum(p)) + beta[i] * np.sum(D[i, others] * p) / sum(p)
            if H > np.log(perplexity):
                low = beta[i, 0]
                beta[i] = beta[i] * 2.0 if high == np.inf else (beta[i] + high) / 2.0
            else:
                high = beta[i, 0]
                beta[i] = beta[i] / 2.0 if np.isinf(low) else (beta[i] + low) / 2.0
        P[i, others] = p / p.sum()
    return np.maximum((P + np.transpose(P)) / (2 * n), 1e-12)


@program(lambda r, n: (r.normal(size=(n, 16)).astype(np.float32),), host_ops=True)
def quantize_to_four_bits(w):
    scale = np.abs(w).max(axis=1, keepdims=True) / 7
    q = (np.rint(w / scale).astype(np.int8) + 8).view(np.uint8)
    packed = q[:, ::2] | (q[:, 1::2] << 4)
    unpacked = np.stack([packed & 0xF, packed >> 4], axis=-1).reshape(w.shape)
    bfloat = ((w.view(np.uint32) + 0x8000) & 0xFFFF0000).view(np.float32)
    return packed, (unpacked.astype(np.float16) - 8) * scale.astype(np.float16), bfloat


@program(lambda r, n: (n,), host_ops=True)
def q_learning(states):
    Q = np.zeros([states, 2])
    returns = []
    for episode in range(3):
        s, done, total = states // 2, False, 0
        while not done:
            if np.random.rand() < max(0.3, 0.9**episode):
                a = np.random.randint(2)
            else:
                a = np.argmax(Q[s, :])
            following = s + (1 if a == 1 else -1)
            done = following in (0, states - 1)
            reward = 1.0 if following == states - 1 else -0.01
            Q[s, a] += 0.5 * (reward + 0.9 * np.max(Q[following]) * (not done) - Q[s][a])
            s = following
            total += reward
        returns.append(total)
    return Q, np.mean(returns[-2:])


@program(lambda r, n: (r.random((n, n)), stochastic(r, n), stochastic(r, n)))
def sinkhorn(cost, a, b, reg=0.5):
    K = np.empty(cost.shape, dtype=cost.dtype)
    np.divide(cost, -reg, out=K)
    np.exp(K, out=K)
    u, error, count = np.ones_like(a) / len(a), 1, 0
    while error > 1e-6 and count < 50:
        v = np.divide(b, K.T @ u)
        u = a / (K @ v)
        if np.any(np.isnan(u)) or np.any(np.isinf(v)):
            break
        if count % 3 == 0:
            error = np.linalg.norm(np.einsum("i,ij,j->j", u, K, v) - b)
        count += 1
    return u.reshape((-1, 1)) * K * v.reshape((1, -1))


@program(lambda r, n: (r.random((2 * n, 2)),))
def dbscan(X, eps=0.25, min_points=3):
    labels = np.full(len(X), -1)
    near = np.linalg.norm(X[:, None] - X[None], axis=-1) < eps
    cluster = 0
    for i in range(len(X)):
        if labels[i] != -1 or near[i].sum() < min_points:
            continue
        frontier = [i]
        while len(frontier) > 0:
            j = frontier.pop()
            if labels[j] == -1:
                labels[j] = cluster
                if near[j].sum() >= min_points:
                    frontier.extend(np.flatnonzero(near[j]))
        cluster += 1
    return labels
