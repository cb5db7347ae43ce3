"""Random problems, and a brute force that shares no code with the solvers."""

import itertools
import math

import numpy as np


def jcsba_problem(rng, clients, modalities=2, wild=False):
    """The paper's constants; `wild` spreads every scale over decades and adds zeros and twins."""

    def spread(value, decades):
        return value * 10 ** rng.uniform(-decades, decades) if wild else value

    def or_zero(value):
        return 0.0 if wild and rng.random() < 0.1 else value

    names = [f"m{index}" for index in range(modalities)]
    size, queue_j = spread(1, 4), spread(1 / max(clients, 1), 5)
    fleet = []
    for index in range(clients):
        held = [name for name in names if rng.random() < 0.7] or [names[index % modalities]]
        client = {
            "samples": or_zero(math.ceil(spread(rng.uniform(372, 1116), 1))),
            "channel_gain": or_zero(spread(size * _gain(rng, 128.1, 37.6), 1)),
            "queue_j": 0.0 if rng.random() < 0.3 else spread(rng.exponential(queue_j), 2),
            "modalities": held,
            "delta": {name: or_zero(rng.uniform(0.1, 0.8)) for name in held},
        }
        twin = wild and fleet and rng.random() < 0.15
        fleet.append((fleet[-1] if twin else client) | {"id": f"c{index}"})
    return {
        "method": "jcsba",
        "total_bandwidth_hz": spread(1e7 * size, 1.5),
        "deadline_s": spread(0.05, 1),
        "noise_psd_w_per_hz": 10**-20.4,
        "tx_power_w": 0.2,
        "cpu_hz": 1.55e9,
        "energy_coeff_j_per_cycle_hz2": or_zero(spread(1e-27, 2)),
        "fusion_cycles_per_sample": 500 * wild,
        "v": or_zero(spread(1, 3)),
        "eta": 0.05,
        "rho": 1,
        "modalities": [
            {
                "id": name,
                "upload_bits": 560_000 * size,
                "cycles_per_sample": (2000, 8000)[index % 2],
                "zeta": or_zero(rng.uniform(0.5, 2)),
            }
            for index, name in enumerate(names)
        ],
        "clients": fleet,
    }


def greedy_problem(rng, clients, wild=False):
    size, band, cost, power = 10 ** (rng.uniform(-1, 1, 4) * [4, 1.5, 3, 3] * wild)
    fleet = [
        {
            "id": index,
            "samples": int(rng.integers(1500, 3500)) * int(rng.random() > 0.1 * wild),
            "channel_gain": _gain(rng, 103.2, 27.3) * int(rng.random() > 0.1 * wild),
        }
        for index in range(clients)
    ]
    return {
        "method": "greedy",
        "total_bandwidth_hz": 1e7 * size * band,
        "deadline_s": 1,
        "upload_bits": 13_794_560 * size,
        "noise_power_w": 10**-13.9,
        "max_power_w": 0.0316 * power,
        "cost_per_hz_w": 0.1 * cost / size * (rng.random() > 0.1 * wild),
        "clients": fleet,
    }


def _gain(rng, loss_1km_db, per_decade_db):
    km = max(0.5 * math.sqrt(rng.random()), 0.01)
    return rng.exponential() * 10 ** (-(loss_1km_db + per_decade_db * math.log10(km)) / 10)


def _column(problem, key):
    return np.array([client[key] for client in problem["clients"]], float)


def _bits_and_cycles(problem):
    by_id, fusion = {m["id"]: m for m in problem["modalities"]}, problem["fusion_cycles_per_sample"]
    held = [[by_id[name] for name in client["modalities"]] for client in problem["clients"]]
    bits = [sum(m["upload_bits"] for m in own) for own in held]
    cycles = [sum(m["cycles_per_sample"] + fusion for m in own) - fusion for own in held]
    return np.array(bits), np.array(cycles) * _column(problem, "samples")


def _strays(problem, chosen):
    total = 0
    for modality in problem["modalities"]:
        name = modality["id"]
        holders = [
            (int(taken), client["samples"], client["delta"][name])
            for taken, client in zip(chosen, problem["clients"], strict=True)
            if name in client["modalities"]
        ]
        some, every = sum(a * d for a, d, _ in holders), sum(d for _, d, _ in holders)
        if not some:
            total += modality["zeta"] ** 2
            continue
        terms = [(a * d / some + (1 - 2 * a) * d / every) * delta**2 for a, d, delta in holders]
        total += 2 * (1 - some / every) * sum(terms)
    return problem["v"] * problem["eta"] * problem["rho"] * math.sqrt(max(total, 0))


def _physics(problem):
    """Return latency(B, P), cost(B, P), the power to use at B, and a schedule's own term."""
    gain = _column(problem, "channel_gain")
    if problem["method"] == "greedy":
        bits, snr_per_w = problem["upload_bits"], gain / problem["noise_power_w"]
        return (
            lambda hz, w: bits * math.log(2) / (hz * np.log1p(w * snr_per_w)),
            lambda hz, w: problem["cost_per_hz_w"] * hz * w,
            lambda hz: np.expm1(bits * math.log(2) / problem["deadline_s"] / hz) / snr_per_w,
            lambda chosen: -_column(problem, "samples")[chosen].sum(),
        )
    bits, cycles = _bits_and_cycles(problem)
    compute_j = problem["energy_coeff_j_per_cycle_hz2"] * problem["cpu_hz"] ** 2 * cycles
    queue_j = _column(problem, "queue_j")

    def upload_s(hz, w):
        return bits * math.log(2) / (hz * np.log1p(w * gain / (hz * problem["noise_psd_w_per_hz"])))

    return (
        lambda hz, w: upload_s(hz, w) + cycles / problem["cpu_hz"],
        lambda hz, w: queue_j * (w * upload_s(hz, w) + compute_j),
        lambda hz: problem["tx_power_w"],
        lambda chosen: _strays(problem, chosen),
    )


def _limit_w(problem):
    return problem.get("max_power_w") or problem["tx_power_w"]


def cheapest_split(cost, least_hz, chosen, band_hz):
    """Minimise each row's convex costs by trading between pairs, with no price or derivative."""
    hertz = (
        least_hz + chosen * ((band_hz - chosen @ least_hz) / np.maximum(chosen.sum(1), 1))[:, None]
    )
    rows, step = np.arange(len(chosen)), np.full((len(chosen), 1), band_hz / 4)
    while step.max() > 1e-10 * band_hz:
        now, lower = cost(hertz), np.maximum(hertz - step, least_hz)
        saving = np.where(chosen, now - cost(hertz + step), -np.inf)
        loss = np.where(chosen & (hertz - step >= least_hz), cost(lower) - now, np.inf)
        deals = saving[:, :, None] - loss[:, None] - np.diag(np.full(len(least_hz), np.inf))
        taker, giver = np.divmod(deals.reshape(len(rows), -1).argmax(1), len(least_hz))
        deal = deals[rows, taker, giver] > 1e-14 * now.sum(1, where=chosen)
        hertz[rows, taker] += deal * step[:, 0]
        hertz[rows, giver] -= deal * step[:, 0]
        step[~deal] /= 2
    return hertz


@np.errstate(all="ignore")
def brute_force(problem):
    """Return the least objective (utility counts as negative) over every subset."""
    latency_s, cost, power_w, own_term = _physics(problem)
    band_hz, count = problem["total_bandwidth_hz"], len(problem["clients"])
    low, high = np.zeros(count), np.full(count, 2 * band_hz)
    for _ in range(80):
        middle = (low + high) / 2
        in_time = latency_s(middle, _limit_w(problem)) <= problem["deadline_s"]
        low, high = np.where(in_time, low, middle), np.where(in_time, middle, high)
    chosen = np.array(list(itertools.product([False, True], repeat=count)))
    chosen = chosen[chosen @ high <= band_hz]
    hertz = cheapest_split(lambda hz: cost(hz, power_w(hz)), high, chosen, band_hz)
    costs = cost(hertz, power_w(hertz)).sum(1, where=chosen)
    return min(own_term(row) + paid for row, paid in zip(chosen, costs, strict=True))


@np.errstate(all="ignore")
def checked_objective(problem, answer):
    """Assert that an answer is feasible, and recompute what `brute_force` minimises."""
    latency_s, cost, _, own_term = _physics(problem)
    ids = [client["id"] for client in problem["clients"]]
    places = [ids.index(name) for name in answer["selected"]]
    chosen, hertz, watts = np.isin(range(len(ids)), places), np.ones(len(ids)), np.ones(len(ids))
    hertz[places], watts[places] = answer["bandwidth_hz"], answer.get("power_w", _limit_w(problem))
    assert hertz[chosen].sum() <= problem["total_bandwidth_hz"] * (1 + 1e-9)
    assert (hertz > 0).all() and (watts > 0).all() and (watts[chosen] <= _limit_w(problem)).all()
    assert (latency_s(hertz, watts)[chosen] <= problem["deadline_s"] * (1 + 1e-9)).all()
    return own_term(chosen) + cost(hertz, watts)[chosen].sum()
