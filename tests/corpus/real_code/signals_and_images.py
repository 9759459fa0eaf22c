"""Corpus programs in the style of everyday code for signal and image processing."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage, signal

from corpus.catalogue import program


def _picture(r, n, *channels):
    return r.integers(0, 256, (n, n + 2, *channels), dtype=np.uint8)


@program(lambda r, n: (r.normal(size=8 if n < 10 else 16),))
def iterative_fft(x):
    n = len(x)
    bits = n.bit_length() - 1
    index = np.arange(n)
    mirrored = np.zeros(n, dtype=int)
    for b in range(bits):
        mirrored |= ((index >> b) & 1) << (bits - 1 - b)
    a = np.asarray(x, dtype=complex)[mirrored]
    size = 2
    while size <= n:
        blocks = a.reshape(-1, size)
        twiddle = np.exp(-2j * np.pi * np.arange(size // 2) / size)
        even, odd = blocks[:, : size // 2].copy(), blocks[:, size // 2 :] * twiddle
        blocks[:, : size // 2], blocks[:, size // 2 :] = even + odd, even - odd
        size *= 2
    return a


@program(lambda r, n: (r.normal(size=16 * n),), host_ops=True)
def mel_cepstrum(x, rate=8000, n_fft=32, hop=16, filters=6):
    x = np.append(x[0], x[1:] - 0.97 * x[:-1])
    frames = sliding_window_view(x, n_fft)[::hop] * np.hamming(n_fft)
    power = np.absolute(np.fft.rfft(frames, n_fft)) ** 2 / n_fft
    mels = np.linspace(0, 2595 * np.log10(1 + rate / 2 / 700), filters + 2)
    bins = np.floor((n_fft + 1) * 700 * (10 ** (mels / 2595) - 1) / rate)
    bank = np.zeros((filters, int(np.floor(n_fft / 2 + 1))))
    for m in range(1, filters + 1):
        left, centre, right = int(bins[m - 1]), int(bins[m]), int(bins[m + 1])
        for k in range(left, centre):
            bank[m - 1, k] = (k - bins[m - 1]) / (bins[m] - bins[m - 1])
        for k in range(centre, right):
            bank[m - 1, k] = (bins[m + 1] - k) / (bins[m + 1] - bins[m])
    energies = np.dot(power, bank.T)
    return 20 * np.log10(np.where(energies == 0, np.finfo(float).eps, energies))


@program(lambda r, n: (r.normal(size=3 * n), r.normal(size=3 * n)))
def least_mean_squares(x, desired, taps=4, mu=0.1):
    w, buffer = np.zeros(taps), np.zeros(taps)
    errors = []
    for sample, target in zip(x, desired, strict=True):
        buffer[1:] = buffer[:-1]
        buffer[0] = sample
        error = target - w.T @ buffer
        w = w + mu * error * buffer / (1e-6 + buffer @ buffer)
        errors.append(error)
    return w, 10 * np.log10(np.convolve(np.square(errors), np.ones(3) / 3, "valid"))


@program(lambda r, n: (r.normal(size=8 * n),), host_ops=True)
def envelope_of_band(x):
    b, a = signal.butter(2, [0.1, 0.4], btype="band")
    analytic = signal.hilbert(signal.filtfilt(b, a, x))
    frequency = np.diff(np.unwrap(np.angle(analytic))) / (2.0 * np.pi)
    peaks, _ = signal.find_peaks(np.abs(analytic))
    return frequency, peaks, np.nonzero(np.diff(np.signbit(x)))[0]


@program(lambda r, n: (r.normal(size=(n, 2)),), host_ops=True)
def kalman_smoother(measurements, dt=0.1):
    F = np.array([[1, 0, dt, 0], [0, 1, 0, dt], [0, 0, 1, 0], [0, 0, 0, 1]])
    H, Q, R = np.eye(2, 4), 0.01 * np.eye(4), np.diag([0.5, 0.5])
    x, P = np.zeros((4, 1)), np.eye(4) * 10
    xs, Ps = [], []
    for z in measurements:
        x, P = F @ x, F @ P @ F.T + Q
        K = P @ H.T @ np.linalg.inv(H @ P @ H.T + R)
        x = x + K @ (z.reshape(2, 1) - H @ x)
        P = (np.eye(len(x)) - K @ H) @ P
        xs.append(x)
        Ps.append(P)
    for k in range(len(xs) - 2, -1, -1):
        C = Ps[k] @ F.T @ np.linalg.inv(F @ Ps[k] @ F.T + Q)
        xs[k] = xs[k] + C @ (xs[k + 1] - F @ xs[k])
    return np.squeeze(np.array(xs))


@program(lambda r, n: (r.normal(size=32),))
def haar_denoising(x):
    details = []
    while len(x) > 4:
        x, detail = (x[::2] + x[1::2]) / np.sqrt(2), (x[::2] - x[1::2]) / np.sqrt(2)
        details.append(detail)
    threshold = np.median(np.abs(details[0])) / 0.6745
    for detail in details[::-1]:
        detail = detail * (np.abs(detail) > threshold)
        x = np.ravel([x + detail, x - detail], order="F") / np.sqrt(2)
    return x


@program(lambda r, n: (r.normal(size=n), r.normal(size=n + 2)))
def time_warping(a, b):
    D = np.full((len(a) + 1, len(b) + 1), np.inf)
    D[0, 0] = 0
    for i, j in np.ndindex(len(a), len(b)):
        D[i + 1, j + 1] = abs(a[i] - b[j]) + np.min([D[i, j + 1], D[i + 1, j], D[i, j]])
    i, j = np.array(D.shape) - 2
    path = [(i, j)]
    while i > 0 or j > 0:
        move = np.argmin((D[i, j], D[i, j + 1], D[i + 1, j]))
        i, j = i - (move != 2), j - (move != 1)
        path.append((i, j))
    return D[-1, -1], np.array(path[::-1])


@program(lambda r, n: (_picture(r, n, 3),))
def canny_edges(rgb):
    gray = np.dot(rgb[..., :3], [0.2989, 0.587, 0.114])
    sobel = np.array([[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]], np.float32)
    patches = sliding_window_view(np.pad(gray, 1, mode="reflect"), (3, 3))
    gx, gy = np.einsum("ijkl,kl->ij", patches, sobel), (patches * sobel.T).sum((-1, -2))
    magnitude = np.hypot(gx, gy).round(6)
    angle = np.rad2deg(np.arctan2(gy.round(6), gx.round(6))) % 180
    thin = np.zeros(gray.shape, dtype=np.int32)
    for i in range(1, gray.shape[0] - 1):
        for j in range(1, gray.shape[1] - 1):
            if 0 <= angle[i, j] < 45 or 135 <= angle[i, j] <= 180:
                q, r = magnitude[i, j + 1], magnitude[i, j - 1]
            else:
                q, r = magnitude[i + 1, j], magnitude[i - 1, j]
            if magnitude[i, j] >= max(q, r):
                thin[i, j] = magnitude[i, j]
    return np.select([thin > 200, thin > 80], [255, 75]).astype(np.uint8)


@program(lambda r, n: (_picture(r, n),), host_ops=True)
def otsu_and_equalize(image):
    histogram, edges = np.histogram(image.flatten(), 256, [0, 256])
    centres = (edges[:-1] + edges[1:]) / 2
    below, above = np.cumsum(histogram), np.cumsum(histogram[::-1])[::-1]
    low = np.cumsum(histogram * centres) / np.maximum(below, 1)
    high = (np.cumsum((histogram * centres)[::-1]) / np.maximum(above[::-1], 1))[::-1]
    threshold = centres[np.nanargmax(below[:-1] * above[1:] * (low[:-1] - high[1:]) ** 2)]
    table = np.round(255 * (below - below[below > 0].min()) / below[-1]).clip(0).astype("uint8")
    return image > threshold, table[image], np.percentile(image, (2, 98))


@program(lambda r, n: (_picture(r, n, 3), r.uniform(10, 40)))
def rotate_bilinear(image, degrees):
    h, w = image.shape[:2]
    c, s = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    centre = np.array([h, w]) / 2
    grid = np.indices((h, w)).reshape(2, -1).T - centre
    y, x = (grid @ np.array(((c, -s), (s, c))) + centre).T
    y0, x0 = np.floor(y).astype(int), np.floor(x).astype(int)
    inside = np.logical_and.reduce((y0 >= 0, y0 < h - 1, x0 >= 0, x0 < w - 1))
    out = np.zeros((h * w, 3))
    for dy, dx in [(0, 0), (0, 1), (1, 0), (1, 1)]:
        weight = (1 - abs(y - y0 - dy)) * (1 - abs(x - x0 - dx))
        out[inside] += weight[inside, None] * image[y0[inside] + dy, x0[inside] + dx]
    return out.reshape(image.shape)


@program(lambda r, n: (r.random((n, n)) > 0.8,))
def hough_lines(edges):
    thetas = np.deg2rad(np.arange(-89.0, 90.0, 30.0))
    diagonal = int(round(np.hypot(*edges.shape)))
    votes = np.zeros((2 * diagonal + 1, len(thetas)), dtype=np.uint64)
    for y, x in zip(*np.nonzero(edges), strict=True):
        for t, theta in enumerate(thetas):
            votes[round(x * np.cos(theta) + y * np.sin(theta)) + diagonal, t] += 1
    rho, t = divmod(votes.argmax(), votes.shape[1])
    return votes, rho - diagonal, thetas[t]


@program(lambda r, n: (r.random((n, n + 1)),))
def seam_carving(image):
    for _ in range(2):
        gy, gx = np.gradient(image)
        M = np.abs(gx) + np.abs(gy)
        rows, cols = M.shape
        for i in range(1, rows):
            padded = np.pad(M[i - 1], 1, constant_values=np.inf)
            M[i] += np.minimum.reduce([padded[:-2], padded[1:-1], padded[2:]])
        keep = np.ones_like(image, dtype=bool)
        j = np.argmin(M[-1])
        for i in reversed(range(rows)):
            start = max(j - 1, 0)
            j = start + M[i, start : j + 2].argmin()
            keep[i, j] = False
        image = image[keep].reshape((rows, cols - 1))
    return image


def _boxes(r, n):
    corners = r.random((2 * n, 2)) * 10
    return np.hstack([corners, corners + 3 + r.random((2 * n, 2)), r.random((2 * n, 1))]), 0.2


@program(_boxes)
def non_maximum_suppression(boxes, limit):
    if boxes.size == 0:
        return []
    x1, y1, x2, y2, scores = boxes.T
    areas = (x2 - x1) * (y2 - y1)
    order = scores.argsort()[::-1]
    keep = []
    while order.size > 0:
        i, rest = order[0], order[1:]
        keep.append(i)
        w = np.maximum(0.0, np.minimum(x2[i], x2[rest]) - np.maximum(x1[i], x1[rest]))
        h = np.maximum(0.0, np.minimum(y2[i], y2[rest]) - np.maximum(y1[i], y1[rest]))
        overlap = w * h / (areas[i] + areas[rest] - w * h)
        order = np.delete(order, np.concatenate(([0], np.where(overlap > limit)[0] + 1)))
    return keep


@program(lambda r, n: (r.random((n, n, 3)),))
def rgb_to_hsv(rgb):
    out = np.empty_like(rgb)
    value, delta = rgb.max(-1), np.ptp(rgb, -1)
    for channel, offset in enumerate((0.0, 2.0, 4.0)):
        top = rgb[..., channel] == value
        difference = rgb[top, (channel + 1) % 3] - rgb[top, (channel + 2) % 3]
        out[top, 0] = offset + difference / delta[top]
    out[..., 0] = (out[..., 0] / 6.0) % 1.0
    out[..., 1] = np.divide(delta, value, out=np.zeros_like(delta), where=value != 0)
    out[..., 2] = value
    return out, np.choose((out[..., 0] * 3).astype(int), [value, delta, 0])


@program(lambda r, n: (_picture(r, n),), host_ops=True)
def error_diffusion(image):
    pixels = image.astype(float) / 255
    height, width = pixels.shape
    for y in range(height):
        for x in range(width) if y % 2 == 0 else range(width - 1, -1, -1):
            old = pixels[y, x]
            pixels[y, x] = new = np.round(old)
            for dx, dy, share in ((1, 0, 7), (-1, 1, 3), (0, 1, 5), (1, 1, 1)):
                if 0 <= x + dx < width and y + dy < height:
                    pixels[y + dy, x + dx] += (old - new) * share / 16
    return np.packbits(pixels > 0.5, axis=-1)


@program(lambda r, n: (r.random((n, n)),), host_ops=True)
def blob_centres(image):
    labels, count = ndimage.label(ndimage.gaussian_filter(image, sigma=0.6) > 0.55)
    centres = np.zeros((count, 2))
    for label in range(1, count + 1):
        centres[label - 1] = np.argwhere(labels == label).mean(axis=0)
    return centres, np.bincount(labels.ravel())[1:]


@program(lambda r, n: (r.random((n, n)), r.random((n, n))), host_ops=True)
def azimuthal_average(data, radius, bins=4):
    counts = np.histogram(radius, bins)[0]
    totals = np.histogram(radius, bins, weights=data)[0]
    joint, _, _ = np.histogram2d(data.ravel(), radius.ravel(), bins=bins)
    p = joint / float(np.sum(joint))
    independent = p.sum(1)[:, None] * p.sum(0)[None, :]
    return totals / counts, np.sum(p[p > 0] * np.log(p[p > 0] / independent[p > 0]))
