"""Seeded matrices that are hard to factor."""

import numpy as np


def adjoint(a):
    return a.mT.conj()


def noise(rng, dtype, *shape):
    real, imag = rng.standard_normal((2, *shape))
    return real + 1j * imag if np.dtype(dtype).kind == "c" else real


def with_values(rng, dtype, m, n, values):
    """Its singular values are given, and so are its eigenvalues if it is square."""
    u = np.linalg.qr(noise(rng, dtype, m, len(values)))[0]
    v = u if m == n else np.linalg.qr(noise(rng, dtype, n, len(values)))[0]
    return u * values @ adjoint(v)


def hard_matrices(dtype, m, n, rounds=3):
    rng, info, k = np.random.default_rng([m, n]), np.finfo(dtype), min(m, n)
    rows, columns = np.arange(m)[:, None], np.arange(n)
    wilkinson = np.eye(m, n) * abs(columns - n // 2) + np.eye(m, n, 1) + np.eye(m, n, -1)
    kahan = (np.eye(m, n) - 0.8 * np.triu(np.ones((m, n)), 1)) * 0.6**rows
    matrices = [np.zeros((m, n)), np.ones((m, n)), np.eye(m, n), np.eye(m, n)[::-1]]
    matrices += [1 / (rows + columns + 1), np.eye(m, n, 1), wilkinson, kahan]
    for _ in range(rounds):
        a, grades = noise(rng, dtype, m, n), np.geomspace(1, info.tiny**0.45, max(m, n))
        matrices += [a, a * (info.max / (100 * m * n)), a * (info.tiny / info.eps**1.5)]
        matrices += [a * grades[:m, None], a * grades[:n][::-1], a * grades[:m, None] * grades[:n]]
        matrices += [a * rng.permutation(grades)[:m, None] * rng.permutation(grades)[:n]]
        matrices += [a * (rng.random((m, n)) < 0.3), np.round(a), np.tril(np.triu(np.round(a)), 1)]
        matrices += [np.tril(np.triu(a), 1) * info.tiny ** (rng.random((m, n)) / 2)]
        for values in np.geomspace(1, info.eps, k), 1 + info.eps * np.arange(k), np.arange(k) % 2:
            matrices.append(with_values(rng, dtype, m, n, values))
    return np.stack(matrices).astype(dtype)
