"""Loops over single numbers, written as the users of numba write them.

`PROGRAMS` maps each name to its function, and to one that makes its arguments. The work is about
proportional to `scale`. At 1, numba takes 2 to 20 ms, and at 0.001 plain Python is quick. Each
program means the same in both. Some change their arguments.
"""

import heapq
import math

import numpy as np

from benchmarks.registry import Programs

PROGRAMS = Programs()
program = PROGRAMS.add


def size(full, scale, power=1):
    """For work that grows with this power of the size."""
    return max(round(full * scale ** (1 / power)), 4)


def uniform(*shape, seed=0):
    return np.random.default_rng(seed).random(shape)


def integers(end, *shape, seed=0, dtype=np.int64):
    return np.random.default_rng(seed).integers(end, size=shape, dtype=dtype)


def waits(n, mean, seed=0):
    return np.random.default_rng(seed).exponential(mean, n)


def two_strands(scale):
    return tuple(integers(4, size(1500, scale, 2), seed=seed, dtype=np.uint8) for seed in (0, 1))


def sparse_pattern(n, mean_row):
    indptr = np.cumsum([0, *integers(2 * mean_row + 1, n)], dtype=np.int32)
    return indptr, integers(n, indptr[-1], seed=1, dtype=np.int32)


def sparse_matrix(n, mean_row):
    indptr, indices = sparse_pattern(n, mean_row)
    return indptr, indices, uniform(len(indices))


# Dynamic programming


@program(two_strands)
def edit_distance(a, b):
    previous = np.arange(len(b) + 1)
    current = np.empty_like(previous)
    for i in range(1, len(a) + 1):
        current[0] = i
        for j in range(1, len(b) + 1):
            cost = 0 if a[i - 1] == b[j - 1] else 1
            current[j] = min(previous[j] + 1, current[j - 1] + 1, previous[j - 1] + cost)
        previous, current = current, previous
    return previous[-1]


@program(two_strands)
def common_subsequence(a, b):
    n, m = len(a), len(b)
    table = np.zeros((n + 1, m + 1), dtype=np.int32)
    for i in range(n):
        for j in range(m):
            if a[i] == b[j]:
                table[i + 1, j + 1] = table[i, j] + 1
            else:
                table[i + 1, j + 1] = max(table[i, j + 1], table[i + 1, j])
    return table[n, m]


def goods(scale):
    n = size(500, scale, 2)
    return 1 + integers(100, n), 1 + integers(1000, n, seed=1), 25 * n


@program(goods)
def knapsack(weights, values, capacity):
    best = np.zeros(capacity + 1, dtype=np.int64)
    for weight, value in zip(weights, values):  # noqa: B905 (numba has no `strict`)
        for room in range(capacity, weight - 1, -1):
            if best[room - weight] + value > best[room]:
                best[room] = best[room - weight] + value
    return best[capacity]


@program(lambda scale: (uniform(size(1200, scale, 2)), uniform(size(1000, scale, 2), seed=1)))
def time_warping(x, y):
    cost = np.full((len(x) + 1, len(y) + 1), np.inf)
    cost[0, 0] = 0.0
    for i in range(1, len(x) + 1):
        for j in range(1, len(y) + 1):
            nearest = min(cost[i - 1, j], cost[i, j - 1], cost[i - 1, j - 1])
            cost[i, j] = (x[i - 1] - y[j - 1]) ** 2 + nearest
    return math.sqrt(cost[-1, -1])


@program(
    lambda scale: (
        integers(20, size(5000, scale)),
        np.log(uniform(32, 32)),
        np.log(uniform(32, 20, seed=1)),
    )
)
def viterbi(observed, log_transition, log_emission):
    steps, states = len(observed), len(log_transition)
    score = np.empty((steps, states))
    came_from = np.zeros((steps, states), dtype=np.int64)
    score[0] = log_emission[:, observed[0]]
    for t in range(1, steps):
        for state in range(states):
            best, best_source = -np.inf, 0
            for source in range(states):
                candidate = score[t - 1, source] + log_transition[source, state]
                if candidate > best:
                    best, best_source = candidate, source
            score[t, state] = best + log_emission[state, observed[t]]
            came_from[t, state] = best_source
    path = np.empty(steps, dtype=np.int64)
    path[-1] = np.argmax(score[-1])
    for t in range(steps - 1, 0, -1):
        path[t - 1] = came_from[t, path[t]]
    return path


# Checksums and random numbers


@program(lambda scale: (integers(256, size(1_000_000, scale), dtype=np.uint8),))
def crc32(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= int(byte)
        for _ in range(8):
            if crc & 1:
                crc = (crc >> 1) ^ 0xEDB88320
            else:
                crc >>= 1
    return crc ^ 0xFFFFFFFF


@program(lambda scale: (integers(256, size(200_000, scale), 24, dtype=np.uint8),))
def fnv_hashes(keys):
    hashes = np.empty(len(keys), dtype=np.uint32)
    for i in range(len(keys)):
        h = 2166136261
        for j in range(keys.shape[1]):
            h = ((h ^ int(keys[i, j])) * 16777619) & 0xFFFFFFFF
        hashes[i] = h
    return hashes


@program(lambda scale: (12345, size(2_000_000, scale)))
def lcg_pi(state, samples):
    hits = 0
    for _ in range(samples):
        state = (1103515245 * state + 12345) % 2**31
        x = state / 2**31
        state = (1103515245 * state + 12345) % 2**31
        y = state / 2**31
        if x * x + y * y <= 1.0:
            hits += 1
    return 4 * hits / samples


@program(lambda scale: (42, size(2_000_000, scale)))
def lcg_48_bits(state, n):
    """The product outgrows 64 bits before it is masked."""
    out = np.empty(n)
    for i in range(n):
        state = (state * 0x5DEECE66D + 11) & ((1 << 48) - 1)
        out[i] = state / (1 << 48)
    return out


# Linear algebra


@program(lambda scale: (*sparse_matrix(n := size(200_000, scale), 12), uniform(n)))
def sparse_times_vector(indptr, indices, data, x):
    y = np.zeros(len(indptr) - 1)
    for row in range(len(y)):
        total = 0.0
        for k in range(indptr[row], indptr[row + 1]):
            total += data[k] * x[indices[k]]
        y[row] = total
    return y


@program(lambda scale: (*sparse_matrix(n := size(15_000, scale), 12), uniform(n, 32)))
def sparse_times_dense(indptr, indices, data, x):
    y = np.zeros((len(indptr) - 1, x.shape[1]))
    for row in range(y.shape[0]):
        for k in range(indptr[row], indptr[row + 1]):
            for column in range(x.shape[1]):
                y[row, column] += data[k] * x[indices[k], column]
    return y


@program(lambda scale: (uniform(n := size(200, scale, 3), n), 1e-6, n))
def jacobi(u, tolerance, max_sweeps):
    new = u.copy()
    sweeps, change = 0, np.inf
    while change > tolerance and sweeps < max_sweeps:
        change = 0.0
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                new[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])
                change = max(change, abs(new[i, j] - u[i, j]))
        u, new = new, u
        sweeps += 1
    return u, sweeps


@program(lambda scale: (uniform(n := size(120, scale, 3), n), uniform(n, n, seed=1), 1e-9, n))
def gauss_seidel(u, source, tolerance, max_sweeps):
    n, m = u.shape
    h = 1.0 / (n - 1)
    for sweep in range(max_sweeps):
        error = 0.0
        for i in range(1, n - 1):
            for j in range(1, m - 1):
                old = u[i, j]
                around = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
                u[i, j] = (around - h * h * source[i, j]) / 4
                error += (u[i, j] - old) ** 2
        if math.sqrt(error) < tolerance:
            return sweep
    return max_sweeps


def three_diagonals(scale):
    below, middle, above, right = uniform(4, size(400_000, scale))
    return below, middle + 2, above, right


@program(three_diagonals)
def tridiagonal_solve(below, middle, above, right):
    n = len(right)
    middle, x = middle.copy(), right.copy()
    for i in range(1, n):
        factor = below[i] / middle[i - 1]
        middle[i] -= factor * above[i - 1]
        x[i] -= factor * x[i - 1]
    x[-1] /= middle[-1]
    for i in range(n - 2, -1, -1):
        x[i] = (x[i] - above[i] * x[i + 1]) / middle[i]
    return x


# Physics and geometry


def escape_time(c, limit):
    z = 0j
    for count in range(limit):
        z = z * z + c
        if z.real * z.real + z.imag * z.imag > 4.0:
            return count
    return limit


@program(lambda scale: (size(400, scale, 2), size(300, scale, 2), 100))
def mandelbrot(width, height, limit):
    image = np.zeros((height, width), dtype=np.int32)
    for row in range(height):
        for column in range(width):
            c = complex(-2.0 + 3.0 * column / width, -1.2 + 2.4 * row / height)
            image[row, column] = escape_time(c, limit)
    return image


def shaken_lattice(side):
    sites = np.indices((side, side, side)).reshape(3, -1).T
    return np.ascontiguousarray(1.1 * (sites + 0.2 * uniform(*sites.shape))), 1.1 * side


@program(lambda scale: (*shaken_lattice(size(12, scale, 6)), 2.5))
def pair_energy(position, box, cutoff):
    """Of Lennard and Jones, in a periodic box."""
    energy = 0.0
    for i in range(len(position) - 1):
        for j in range(i + 1, len(position)):
            square = 0.0
            for axis in range(3):
                d = position[i, axis] - position[j, axis]
                d -= box * round(d / box)
                square += d * d
            if square < cutoff**2:
                inverse = 1.0 / square**3
                energy += 4.0 * inverse * (inverse - 1.0)
    return energy


@program(lambda scale: (uniform(n := size(500, scale, 2), 3), np.zeros((n, 3)), uniform(n), 8))
def n_body(position, velocity, mass, steps):
    n, dt = len(mass), 1e-3
    for _ in range(steps):
        for i in range(n):
            ax = ay = az = 0.0
            for j in range(n):
                if i == j:
                    continue
                dx = position[j, 0] - position[i, 0]
                dy = position[j, 1] - position[i, 1]
                dz = position[j, 2] - position[i, 2]
                square = dx * dx + dy * dy + dz * dz + 0.01
                pull = mass[j] / (square * math.sqrt(square))
                ax += pull * dx
                ay += pull * dy
                az += pull * dz
            velocity[i, 0] += dt * ax
            velocity[i, 1] += dt * ay
            velocity[i, 2] += dt * az
        position += dt * velocity


@program(lambda scale: (uniform(size(900, scale, 2), 10),))
def pairwise_distances(points):
    n, dimensions = points.shape
    distances = np.empty((n, n))
    for i in range(n):
        for j in range(n):
            total = 0.0
            for k in range(dimensions):
                total += (points[i, k] - points[j, k]) ** 2
            distances[i, j] = np.sqrt(total)
    return distances


def van_der_pol(state, mu):
    x, v = state
    return v, mu * (1 - x * x) * v - x


def advanced(state, slope, dt):
    return state[0] + dt * slope[0], state[1] + dt * slope[1]


@program(lambda scale: ((2.0, 0.0), 1.5, 1e-3, size(300_000, scale)))
def runge_kutta(state, mu, dt, steps):
    path = np.empty((steps, 2))
    for step in range(steps):
        k1 = van_der_pol(state, mu)
        k2 = van_der_pol(advanced(state, k1, dt / 2), mu)
        k3 = van_der_pol(advanced(state, k2, dt / 2), mu)
        k4 = van_der_pol(advanced(state, k3, dt), mu)
        dx = k1[0] + 2 * k2[0] + 2 * k3[0] + k4[0]
        dv = k1[1] + 2 * k2[1] + 2 * k3[1] + k4[1]
        state = advanced(state, (dx, dv), dt / 6)
        path[step, 0], path[step, 1] = state
    return path


# Sorting and searching


@program(lambda scale: (uniform(size(7000, scale, 2)),))
def insertion_sort(a):
    for i in range(1, len(a)):
        key = a[i]
        j = i - 1
        while j >= 0 and a[j] > key:
            a[j + 1] = a[j]
            j -= 1
        a[j + 1] = key


def sift_down(a, root, end):
    while True:
        child = 2 * root + 1
        if child >= end:
            return
        if child + 1 < end and a[child] < a[child + 1]:
            child += 1
        if a[root] >= a[child]:
            return
        a[root], a[child] = a[child], a[root]
        root = child


@program(lambda scale: (uniform(size(60_000, scale)),))
def heapsort(a):
    n = len(a)
    for root in range(n // 2 - 1, -1, -1):
        sift_down(a, root, n)
    for end in range(n - 1, 0, -1):
        a[0], a[end] = a[end], a[0]
        sift_down(a, 0, end)


def partition(a, low, high):
    pivot, boundary = a[high], low
    for i in range(low, high):
        if a[i] < pivot:
            a[i], a[boundary] = a[boundary], a[i]
            boundary += 1
    a[boundary], a[high] = a[high], a[boundary]
    return boundary


@program(lambda scale: (uniform(size(100_000, scale)),))
def quicksort(a):
    stack = [(0, len(a) - 1)]
    while stack:
        low, high = stack.pop()
        if low < high:
            middle = partition(a, low, high)
            stack.append((low, middle - 1))
            stack.append((middle + 1, high))


@program(lambda scale: (np.sort(uniform(n := size(100_000, scale))), uniform(n, seed=1)))
def binary_search(table, queries):
    places = np.empty(len(queries), dtype=np.int64)
    for i, query in enumerate(queries):
        low, high = 0, len(table)
        while low < high:
            middle = (low + high) // 2
            if table[middle] < query:
                low = middle + 1
            else:
                high = middle
        places[i] = low
    return places


# Plain numbers


@program(lambda scale: (size(3_000_000, scale),))
def sieve(limit):
    is_prime = np.ones(limit + 1, dtype=np.bool_)
    is_prime[:2] = False
    for p in range(2, int(limit**0.5) + 1):
        if is_prime[p]:
            for multiple in range(p * p, limit + 1, p):
                is_prime[multiple] = False
    return np.nonzero(is_prime)[0]


@program(lambda scale: (size(60_000, scale),))
def collatz(limit):
    longest, winner = 0, 1
    for start in range(1, limit):
        n, steps = start, 0
        while n != 1:
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            steps += 1
        if steps > longest:
            longest, winner = steps, start
    return winner, longest


def damped_wave(x):
    return math.exp(-x * x / 8) * math.cos(3 * x)


@program(lambda scale: (0.0, 2.0, 2 * size(200_000, scale)))
def simpson(a, b, n):
    h = (b - a) / n
    total = damped_wave(a) + damped_wave(b)
    for i in range(1, n):
        total += (4 if i % 2 else 2) * damped_wave(a + i * h)
    return total * h / 3


# Signals and statistics


@program(lambda scale: (uniform(size(3_000_000, scale)), 0.05, 0.95, 100))
def histogram(samples, low, high, bins):
    counts = np.zeros(bins, dtype=np.int64)
    width = (high - low) / bins
    for x in samples:
        if low <= x < high:
            counts[min(int((x - low) / width), bins - 1)] += 1
    return counts


@program(lambda scale: (uniform(size(1_000_000, scale)), 0.7, 5))
def find_peaks(signal, height, distance):
    peaks = []
    for i in range(1, len(signal) - 1):
        if signal[i] < height or not signal[i - 1] < signal[i] >= signal[i + 1]:
            continue
        if len(peaks) == 0 or i - peaks[-1] >= distance:
            peaks.append(i)
    return np.array(peaks)


# Graphs


def find_root(parent, node):
    while parent[node] != node:
        parent[node] = parent[parent[node]]
        node = parent[node]
    return node


@program(lambda scale: (n := size(200_000, scale), integers(n, 2 * n, 2)))
def union_find(n, edges):
    parent, members = np.arange(n), np.ones(n, dtype=np.int64)
    components = n
    for k in range(len(edges)):
        a, b = find_root(parent, edges[k, 0]), find_root(parent, edges[k, 1])
        if a != b:
            if members[a] < members[b]:
                a, b = b, a
            parent[b] = a
            members[a] += members[b]
            components -= 1
    return components, parent


@program(lambda scale: (*sparse_pattern(size(150_000, scale), 6), 0))
def breadth_first(indptr, indices, start):
    depth = np.full(len(indptr) - 1, -1)
    queue = np.empty(len(depth), dtype=np.int64)
    depth[start], queue[0] = 0, start
    head, tail = 0, 1
    while head < tail:
        node = queue[head]
        head += 1
        for neighbor in indices[indptr[node] : indptr[node + 1]]:
            if depth[neighbor] < 0:
                depth[neighbor] = depth[node] + 1
                queue[tail] = neighbor
                tail += 1
    return depth


# Event simulation


@program(lambda scale: (waits(n := size(500_000, scale), 1.0), waits(n, 0.9, seed=1), 20))
def single_queue(gaps, services, room):
    """The mean length of a queue, and the number of those who found it full."""
    now, area = 0.0, 0.0
    arrived = served = turned_away = length = 0
    next_arrival, next_departure = gaps[0], math.inf
    while arrived < len(gaps) - 1:
        moment = min(next_arrival, next_departure)
        area += length * (moment - now)
        now = moment
        if next_arrival <= next_departure:
            arrived += 1
            next_arrival = now + gaps[arrived]
            if length == room:
                turned_away += 1
                continue
            length += 1
            if length == 1:
                next_departure = now + services[served]
        else:
            length -= 1
            served += 1
            next_departure = now + services[served] if length > 0 else math.inf
    return area / now, turned_away


@program(lambda scale: (waits(n := size(150_000, scale), 1.0), waits(n, 15.0, seed=1), 16))
def call_center(gaps, durations, agents):
    free = [(0.0, agent) for agent in range(agents)]
    calls = np.zeros(agents, dtype=np.int64)
    now, delays = 0.0, []
    for gap, duration in zip(gaps, durations):  # noqa: B905 (numba has no `strict`)
        now += gap
        ready, agent = heapq.heappop(free)
        if ready > now:
            delays.append(ready - now)
        heapq.heappush(free, (max(ready, now) + duration, agent))
        calls[agent] += 1
    return np.array(delays), calls
