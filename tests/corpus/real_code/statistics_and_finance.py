"""Corpus programs in the style of everyday code for statistics and finance."""

import math
import warnings

import numpy as np
from scipy import special, stats

from corpus.catalogue import program
from corpus.inputs import positive_definite


def _prices(r, *shape):
    return 100 * np.exp(np.cumsum(r.normal(0, 0.02, shape), axis=0))


@program(lambda r, n: (r.normal(size=2 * n), r), host_ops=True)
def bootstrap_interval(sample, rng, statistic=np.median):
    estimates = [statistic(rng.choice(sample, size=len(sample))) for _ in range(12)]
    low, high = np.percentile(estimates, [2.5, 97.5])
    return low, high, np.std(estimates)


@program(lambda r, n: (r.normal(size=n), r), host_ops=True)
def metropolis(data, rng, draws=20):
    def log_posterior(mu, sigma):
        if sigma <= 0:
            return -np.inf
        return -len(data) * math.log(sigma) - np.sum((data - mu) ** 2) / (2 * sigma**2)

    current, accepted = np.array([0.0, 1.0]), 0
    chain = np.empty((draws, 2))
    for i in range(draws):
        proposal = current + rng.normal(scale=0.5, size=2)
        if np.log(rng.uniform()) < log_posterior(*proposal) - log_posterior(*current):
            current = proposal
            accepted += 1
        chain[i] = current
    return chain[draws // 4 :].mean(axis=0), accepted / draws


@program(lambda r, n: (r.integers(0, 5, n).astype(float), r.normal(size=n)))
def rank_correlation(x, y):
    def ranks(values):
        _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
        return (np.cumsum(counts) - (counts - 1) / 2)[inverse]

    i, j = np.triu_indices(len(x), k=1)
    tau = np.mean(np.sign(x[i] - x[j]) * np.sign(y[i] - y[j]))
    return np.corrcoef(ranks(x), ranks(y))[0, 1], tau


@program(lambda r, n: (r.normal(size=n), r.normal(size=n + 3)))
def two_sample_tests(a, b):
    pooled = np.concatenate([a, b])
    cdf_a = np.searchsorted(np.sort(a), pooled, side="right") / a.size
    cdf_b = np.sort(b).searchsorted(pooled, side="right") / b.size
    t = (a.mean() - b.mean()) / np.sqrt(a.var(ddof=1) / len(a) + b.var(ddof=1) / len(b))
    return {"ks": np.max(np.abs(cdf_a - cdf_b)), "p": special.erfc(abs(t) / 2**0.5)}


@program(
    lambda r, n: (np.where(r.random((2 * n, 3)) < 0.2, np.nan, r.normal(size=(2 * n, 3))),),
    host_ops=True,
)
def impute_and_winsorize(X):
    X = np.array(X, copy=True)
    missing = np.where(np.isnan(X))
    X[missing] = np.take(np.nanmedian(X, axis=0), missing[1])
    q1, q3 = np.quantile(X, [0.25, 0.75], axis=0)
    outliers = (X < q1 - 1.5 * (q3 - q1)) | (X > q3 + 1.5 * (q3 - q1))
    return X[~outliers.any(axis=1)], np.nanpercentile(X, 90), outliers.sum()


@program(lambda r, n: (r.integers(1, 9, 2 * n), r.random(2 * n) < 0.7))
def kaplan_meier(durations, observed):
    times = np.unique(durations[observed])
    survival, s = [], 1.0
    for t in times:
        s *= 1 - np.sum((durations == t) & observed) / np.sum(durations >= t)
        survival.append(s)
    return times, np.array(survival)


@program(lambda r, n: (r.normal(size=(2 * n, 2)), r.poisson(2, 2 * n)), host_ops=True)
def poisson_regression(X, y):
    X = np.insert(X, 0, 1, axis=1)
    beta = np.zeros(X.shape[1])
    for _ in range(25):
        mu = np.exp(X @ beta)
        information = X.T @ np.diag(mu) @ X
        step = np.linalg.solve(information, X.T @ (y - mu))
        beta += step
        if np.max(np.abs(step)) < 1e-8:
            break
    else:
        warnings.warn("did not converge", stacklevel=1)
    z = beta / np.sqrt(np.diag(np.linalg.inv(information)))
    return beta, 2 * stats.norm.sf(np.abs(z)), np.sum(y * np.log(mu) - mu - special.gammaln(y + 1))


@program(lambda r, n: (r.normal(size=2 * n),))
def isotonic_regression(y):
    values, weights = [], []
    for value in y:
        values.append(value)
        weights.append(1)
        while len(values) > 1 and values[-2] > values[-1]:
            v, w = values.pop(), weights.pop()
            values[-1] = (values[-1] * weights[-1] + v * w) / (weights[-1] + w)
            weights[-1] += w
    return np.repeat(values, weights)


@program(lambda r, n: (r.normal(size=3 * n), 4))
def autocorrelation(x, lags):
    x = x - np.mean(x)
    full = np.correlate(x, x, mode="full")
    direct = np.array([1.0] + [x[:-k] @ x[k:] / (x @ x) for k in range(1, lags + 1)])
    return full[full.size // 2 :][: lags + 1] / full.max(), direct


@program(lambda r, n: (r.normal(size=n), r), host_ops=True)
def particle_filter(observations, rng, count=12):
    particles, weights = rng.normal(size=count), np.ones(count) / count
    estimates = np.zeros(len(observations))
    for t, z in enumerate(observations):
        particles += rng.standard_normal(count) * 0.5
        weights *= stats.norm.pdf(z, loc=particles, scale=0.8) + 1e-300
        weights /= sum(weights)
        estimates[t] = np.average(particles, weights=weights)
        if 1.0 / np.sum(np.square(weights)) < count / 2:
            positions = (rng.random() + np.arange(count)) / count
            particles[:] = particles[np.digitize(positions, np.cumsum(weights))]
            weights.fill(1.0 / count)
    return estimates


@program(lambda r, n: (r.uniform(90, 110), 100, 0.05, 0.2, n, "put"))
def american_binomial(spot, strike, rate, sigma, steps, kind):
    dt = 1 / steps
    u = math.exp(sigma * math.sqrt(dt))
    p = (math.exp(rate * dt) - 1 / u) / (u - 1 / u)
    sign = {"call": 1, "put": -1}[kind.lower()]
    prices = spot * u ** np.arange(-steps, steps + 1, 2)
    values = np.maximum(sign * (prices - strike), 0)
    for _ in np.arange(steps - 1, -1, -1):
        prices = prices[1:] / u
        values = np.exp(-rate * dt) * (p * values[1:] + (1 - p) * values[:-1])
        values = np.maximum(values, sign * (prices - strike))
    return values.item()


@program(lambda r, n: (_prices(r, 6, 6 * n),), host_ops=True)
def longstaff_schwartz(paths, strike=102.0, discount=0.99):
    payoff = np.maximum(strike - paths, 0)
    value = payoff[-1] * discount
    for t in range(paths.shape[0] - 2, 0, -1):
        in_money = payoff[t] > 0
        if in_money.sum() > 3:
            fit = np.polyfit(paths[t, in_money] / strike, value[in_money], deg=2)
            exercise = np.zeros_like(in_money)
            exercise[in_money] = payoff[t, in_money] > np.poly1d(fit)(paths[t, in_money] / strike)
            value[exercise] = payoff[t, exercise]
        value *= discount
    return value.mean()


@program(lambda r, n: (r.uniform(8, 12, n), np.linspace(95, 105, n)))
def implied_volatility(prices, strikes, spot=100.0, T=1.0):
    sigma = np.full_like(prices, 0.3)
    for _ in range(20):
        d1 = (np.log(spot / strikes) + 0.5 * sigma**2 * T) / (sigma * np.sqrt(T))
        d2 = d1 - sigma * np.sqrt(T)
        error = spot * stats.norm.cdf(d1) - strikes * stats.norm.cdf(d2) - prices
        if np.all(np.abs(error) < 1e-8):
            break
        sigma -= error / (spot * stats.norm.pdf(d1) * np.sqrt(T))
    return sigma


@program(lambda r, n: (_prices(r, 4 * n), 3, 6), host_ops=True)
def crossover_backtest(prices, fast, slow):
    def average(window):
        totals = np.cumsum(np.insert(prices, 0, 0))
        return np.concatenate(
            (np.full(window - 1, np.nan), (totals[window:] - totals[:-window]) / window)
        )

    position = np.roll(np.where(average(fast) > average(slow), 1, -1), 1)
    position[:slow] = 0
    returns = position[1:] * np.diff(prices) / prices[:-1]
    equity = np.cumprod(1 + returns)
    drawdown = 1 - equity / np.maximum.accumulate(equity)
    var = np.percentile(returns, 5)
    return {
        "sharpe": round(float(np.sqrt(252) * returns.mean() / returns.std()), 4),
        "drawdown": drawdown.max(),
        "shortfall": returns[returns <= var].mean(),
        "trades": int(np.count_nonzero(np.diff(position))),
    }


@program(lambda r, n: (r.normal(0, 0.01, 3 * n), (1e-6, 0.1, 0.85)))
def garch_likelihood(returns, params):
    omega, alpha, beta = params
    variance = np.zeros(np.size(returns, 0))
    for t in range(len(returns)):
        if t == 0:
            variance[t] = np.var(returns)
        else:
            variance[t] = omega + alpha * returns[t - 1] ** 2 + beta * variance[t - 1]
    return 0.5 * (np.log(2 * np.pi) + np.log(variance) + returns**2 / variance).sum()


@program(lambda r, n: (positive_definite(r, n // 2) / 100, r, 5), host_ops=True)
def correlated_paths(covariance, rng, steps):
    assets = len(covariance)
    shocks = rng.multivariate_normal(np.zeros(assets), covariance, size=(6, steps))
    paths = np.exp(np.cumsum(shocks - 0.5 * np.diag(covariance), axis=1))
    weights = np.linalg.solve(covariance, np.ones(assets))
    basket = paths @ (weights / weights.sum())
    return np.mean(np.maximum(basket.mean(1) - 1, 0) * ~(basket > 1.5).any(1))


@program(lambda r, n: (np.r_[-100.0, r.uniform(15, 30, n)].tolist(),))
def internal_rate(flows):
    rate = 0.1
    for _ in range(30):
        value = sum(flow / (1 + rate) ** t for t, flow in enumerate(flows))
        slope = sum(-t * flow / (1 + rate) ** (t + 1) for t, flow in enumerate(flows))
        rate, old = rate - value / slope, rate
        if math.isclose(rate, old, rel_tol=1e-10):
            return rate
    return None


@program(lambda r, n: (np.linspace(0.1, 2, n), r.uniform(0.5, 0.7)))
def value_iteration(capital, beta):
    consumption = capital[:, None] ** 0.3 + 0.9 * capital[:, None] - capital
    utility = np.full(consumption.shape, -1e10)
    np.log(consumption, out=utility, where=consumption > 0)
    V, distance = np.zeros(capital.size), np.inf
    while distance > 1e-4:
        updated = (utility + beta * V).max(axis=1)
        distance, V = np.abs(updated - V).max(), updated
    return V, capital[(utility + beta * V).argmax(1)]
