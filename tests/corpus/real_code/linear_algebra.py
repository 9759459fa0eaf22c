"""Corpus programs in the style of everyday code for linear algebra."""

import math

import numpy as np
import scipy.linalg

from corpus.catalogue import program
from corpus.inputs import positive_definite


@program(lambda r, n: (r.normal(size=(n, n)),))
def lu_with_pivoting(A):
    A = np.array(A, dtype=float)
    n = len(A)
    perm = list(range(n))
    for k in range(n - 1):
        p = k + np.argmax(np.abs(A[k:, k]))
        if A[p, k] == 0:
            raise np.linalg.LinAlgError("matrix is singular")
        if p != k:
            A[[k, p]] = A[[p, k]]
            perm[k], perm[p] = perm[p], perm[k]
        A[k + 1 :, k] /= A[k, k]
        A[k + 1 :, k + 1 :] -= np.outer(A[k + 1 :, k], A[k, k + 1 :])
    return np.eye(n)[perm], np.tril(A, -1) + np.eye(n), np.triu(A)


@program(lambda r, n: (positive_definite(r, n),))
def cholesky_in_place(A):
    A[0, 0] = np.sqrt(A[0, 0])
    for i in range(1, A.shape[0]):
        for j in range(i):
            A[i, j] -= np.dot(A[i, :j], A[j, :j])
            A[i, j] /= A[j, j]
        A[i, i] = math.sqrt(A[i, i] - A[i, :i] @ A[i, :i])


@program(lambda r, n: (r.normal(size=(n + 2, n)),))
def householder_qr(A):
    m, n = A.shape
    Q, R = np.identity(m), A.copy()
    for j in range(min(m - 1, n)):
        x = R[j:, j]
        v = x.copy()
        v[0] += np.copysign(np.linalg.norm(x), x[0])
        v /= np.linalg.norm(v)
        H = np.identity(m)
        H[j:, j:] -= 2.0 * v[:, np.newaxis] @ v[np.newaxis, :]
        R = H.dot(R)
        Q = Q.dot(H)
    return Q[:, :n], np.triu(R[:n])


@program(lambda r, n: (r.normal(size=(n, n - 2)),))
def gram_schmidt_list(vectors):
    basis = []
    for v in vectors.T:
        w = v - sum(np.dot(v, b) * b for b in basis)
        if np.linalg.norm(w) > 1e-10:
            basis.append(w / np.linalg.norm(w))
    return np.array(basis).T


@program(lambda r, n: (positive_definite(r, n // 2),))
def jacobi_eigenvalues(S, tol=1e-10):
    S = S.copy()
    n = S.shape[0]
    V = np.eye(n)
    for _ in range(100):
        off = np.abs(S - np.diag(np.diag(S)))
        p, q = np.unravel_index(np.argmax(np.triu(off)), S.shape)
        if off[p, q] < tol:
            break
        theta = 0.5 * math.atan2(2 * S[p, q], S[q, q] - S[p, p])
        c, s = math.cos(theta), math.sin(theta)
        J = np.eye(n)
        J[np.ix_([p, q], [p, q])] = [[c, s], [-s, c]]
        S = J.T @ S @ J
        V = V @ J
    order = np.argsort(S.diagonal())
    return S.diagonal()[order], V[:, order]


@program(lambda r, n: (r.random(n - 1), r.random(n) + 3, r.random(n - 1), r.random(n)))
def thomas(a, b, c, d):
    ac, bc, cc, dc = map(np.array, (a, b, c, d))
    for it in range(1, len(d)):
        mc = ac[it - 1] / bc[it - 1]
        bc[it] = bc[it] - mc * cc[it - 1]
        dc[it] = dc[it] - mc * dc[it - 1]
    xc = bc
    xc[-1] = dc[-1] / bc[-1]
    for il in reversed(range(len(d) - 1)):
        xc[il] = (dc[il] - cc[il] * xc[il + 1]) / bc[il]
    del bc, cc, dc
    return xc


@program(lambda r, n: (positive_definite(r, n), r.normal(size=n), 5), host_ops=True)
def gmres(A, b, m):
    Q = np.zeros((b.size, m + 1))
    H = np.zeros((m + 1, m))
    beta = np.linalg.norm(b)
    Q[:, 0] = b / beta
    x = None
    for k in range(m):
        v = A @ Q[:, k]
        for j in range(k + 1):
            H[j, k] = Q[:, j].conj() @ v
            v = v - H[j, k] * Q[:, j]
        H[k + 1, k] = np.linalg.norm(v, 2)
        Q[:, k + 1] = v / H[k + 1, k]
        e1 = np.zeros(k + 2)
        e1[0] = beta
        y, *_ = np.linalg.lstsq(H[: k + 2, : k + 1], e1, rcond=None)
        x = Q[:, : k + 1] @ y
        if np.linalg.norm(A @ x - b) < 1e-9:
            break
    return x


@program(lambda r, n: (positive_definite(r, n), r.normal(size=n)), host_ops=True)
def lanczos(A, v, steps=4):
    alphas, betas = [], []
    v = v / np.linalg.norm(v)
    previous, beta = np.zeros_like(v), 0
    for _ in range(steps):
        w = A @ v - beta * previous
        alpha = np.vdot(w, v)
        w -= alpha * v
        beta = np.sqrt(np.inner(w, w))
        alphas.append(alpha)
        betas.append(beta)
        previous, v = v, w / beta
    T = np.diag(alphas) + np.diag(betas[:-1], 1) + np.diag(betas[:-1], k=-1)
    return np.linalg.eigvalsh(T)


@program(lambda r, n: (r.uniform(-0.2, 0.2, n),))
def durbin(r):
    y = np.empty_like(r)
    alpha, beta = -r[0], 1.0
    y[0] = -r[0]
    for k in range(1, r.shape[0]):
        beta *= 1.0 - alpha * alpha
        alpha = -(r[k] + np.dot(np.flip(r[:k]), y[:k])) / beta
        y[:k] += alpha * np.flip(y[:k])
        y[k] = alpha
    return y


@program(lambda r, n: (r.normal(size=(n, n)),), host_ops=True)
def matrix_exponential(A):
    s = max(0, int(np.ceil(np.log2(np.linalg.norm(A, np.inf)))) + 1)
    A = A / 2**s
    X, c = A.copy(), 0.5
    E, D = np.eye(*A.shape) + c * A, np.eye(*A.shape) - c * A
    q, positive = 6, True
    for k in range(2, q + 1):
        c = c * (q - k + 1) / (k * (2 * q - k + 1))
        X = A @ X
        E += c * X
        D = D + c * X if positive else D - c * X
        positive = not positive
    return np.linalg.matrix_power(np.linalg.solve(D, E), 2**s)


def _csr(r, n):
    dense = r.normal(size=(n, n)) * (np.add.outer(np.arange(n), np.arange(n)) % 3 == 0)
    rows, columns = np.nonzero(dense)
    starts = np.searchsorted(rows, np.arange(n + 1))
    return starts.astype(np.uint32), columns.astype(np.uint32), dense[rows, columns], r.random(n)


@program(_csr, host_ops=True)
def sparse_times_vector(indptr, indices, data, x):
    y = np.empty(indptr.size - 1, data.dtype)
    for i in range(indptr.size - 1):
        cols = indices[indptr[i] : indptr[i + 1]]
        y[i] = data[indptr[i] : indptr[i + 1]] @ x[cols]
    return y, np.add.reduceat(data * x[indices], indptr[:-1].astype(int))


@program(lambda r, n: (r.integers(-3, 4, (n // 2, n)),), host_ops=True)
def row_echelon(M):
    M = M.astype(np.float64)
    rows, cols = M.shape
    pivots = []
    r = 0
    for c in range(cols):
        if r >= rows:
            break
        candidates = np.where(np.abs(M[r:, c]) > 1e-9)[0]
        if len(candidates) == 0:
            continue
        p = candidates[0] + r
        M[[r, p], :] = M[[p, r], :]
        M[r] = M[r] / M[r, c]
        others = np.arange(rows) != r
        M[others] -= M[others, c][:, None] * M[r]
        pivots.append(c)
        r += 1
    return M, pivots, np.setdiff1d(np.arange(cols), pivots)


@program(lambda r, n: (r.normal(size=(8, 8)), r.normal(size=(8, 8))))
def strassen(A, B):
    n = A.shape[0]
    if n <= 4:
        return A @ B
    (a, b), (c, d) = (np.hsplit(half, 2) for half in np.vsplit(A, 2))
    (e, f), (g, h) = (np.hsplit(half, 2) for half in np.vsplit(B, 2))
    p1, p2, p3 = strassen(a, f - h), strassen(a + b, h), strassen(c + d, e)
    p4, p5 = strassen(d, g - e), strassen(a + d, e + h)
    p6, p7 = strassen(b - d, g + h), strassen(a - c, e + f)
    return np.block([[p5 + p4 - p2 + p6, p1 + p2], [p3 + p4, p1 + p5 - p3 - p7]])


@program(lambda r, n: (r.normal(size=(3, 4, n)), r.normal(size=(n, n))))
def doitgen(A, C4):
    NR, NQ, NP = A.shape
    A[:] = np.reshape(np.reshape(A, (NR, NQ, 1, NP)) @ C4, (NR, NQ, NP))


@program(lambda r, n: (r.normal(size=(n, 4, 5)), r), host_ops=True)
def cp_decomposition(T, rng, rank=2):
    factors = [rng.standard_normal((size, rank)) for size in T.shape]
    for _ in range(5):
        for mode in range(3):
            B, C = (f for i, f in enumerate(factors) if i != mode)
            khatri_rao = np.einsum("ir,jr->ijr", B, C).reshape(-1, rank)
            unfolded = np.moveaxis(T, mode, 0).reshape(T.shape[mode], -1)
            factors[mode] = unfolded @ khatri_rao @ np.linalg.pinv((B.T @ B) * (C.T @ C))
    return np.einsum("ir,jr,kr->ijk", *factors)


@program(lambda r, n: (positive_definite(r, n), r.normal(size=(n, 2))), host_ops=True)
def iterative_refinement(A, B):
    factors = scipy.linalg.lu_factor(A.astype(np.float32))
    X = scipy.linalg.lu_solve(factors, B.astype("float32")).astype(A.dtype)
    for _ in range(10):
        R = B - A @ X
        if np.abs(R).max() <= 1e3 * np.finfo(A.dtype).eps:
            break
        X += scipy.linalg.lu_solve(factors, R)
    return X, np.linalg.cond(A), np.linalg.matrix_rank(A)
