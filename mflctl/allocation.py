"""One round's problem as a user writes it, put to the same policies that schedule a run."""

from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from bs_server.policies.bound import Bound
from bs_server.policies.demand import Indices
from bs_server.policies.nominal import nominal_view
from bs_server.policies.registry import policy_class
from bs_server.policies.seam import Grant, State, View
from bs_server.policies.settings import PolicySettings
from bs_server.uplink import Floats, Uplink
from mfl_base.errors import InputError, RunError, unknown
from mfl_base.settings import Section, tidy_key, validated
from mfl_base.streams import stream
from mfl_base.units import Hertz, Joules, Seconds, Watts, WattsPerHertz

MAX_CLIENTS, MAX_MODALITIES = 20_000, 32
EXACT_SUBSETS = 2**22
"""A single answer may take seconds, where a round's may not."""


def _in_range(value: float) -> float:
    if value > 1e30 or 0 < value < 1e-60:
        raise ValueError("must be between 1e-60 and 1e30 in SI units")
    return value


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


def _linear(value: Any) -> Any:
    if "db" in str(value).lower() or (isinstance(value, int | float) and value < 0):
        raise ValueError("a gain is a linear ratio, not decibels: write -100 dB as 1e-10")
    return value


def _id(value: Any) -> Any:
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise ValueError("an id is text or a whole number")
    return value


_POSITIVE = Field(gt=0), AfterValidator(_in_range)
Number = Annotated[float, BeforeValidator(_not_boolean)]
Amount = Annotated[Number, Field(ge=0, le=1e30)]
Id = Annotated[str | int, BeforeValidator(_id)]


def _key(modality: str | int) -> str:
    return str(modality).strip().casefold()


def _refuse_repeats(kind: str, ids: Iterable[str]) -> None:
    for name, count in Counter(ids).items():
        if count > 1:
            raise ValueError(f"{kind} '{name}' appears {count} times; each needs its own id")


class Client(Section):
    id: Id
    samples: Amount
    channel_gain: Annotated[Amount, BeforeValidator(_linear)]


class MultimodalClient(Client):
    queue_j: Annotated[Joules, Field(ge=0, le=1e30)]
    modalities: list[Id]
    delta: dict[str, Amount]

    def deltas(self, known: list[str]) -> dict[str, float]:
        """Return δ by held modality."""
        held = [_key(modality) for modality in self.modalities]
        delta = {_key(modality): value for modality, value in self.delta.items()}
        _refuse_repeats(f"client '{self.id}': modality", held)
        _refuse_repeats(f"client '{self.id}': the delta of", map(_key, self.delta))
        for modality in [*held, *delta]:
            if modality not in known:
                raise ValueError(f"client '{self.id}': {unknown('modality', modality, known)}")
            if modality not in delta:
                raise ValueError(f"client '{self.id}' holds '{modality}'; add it to its delta")
        return {modality: delta[modality] for modality in held}


class Modality(Section):
    id: Id
    upload_bits: Annotated[Number, *_POSITIVE]
    cycles_per_sample: Amount
    zeta: Amount


class Round(Section):
    total_bandwidth_hz: Annotated[Hertz, *_POSITIVE]
    deadline_s: Annotated[Seconds, *_POSITIVE]

    def _view(self, clients: Iterable[Client], **fields: Any) -> View:
        numbers = [(client.samples, client.channel_gain) for client in clients]
        samples, gain = np.array(numbers).reshape(-1, 2).T
        fields |= {"bandwidth_hz": self.total_bandwidth_hz, "deadline_s": self.deadline_s}
        return nominal_view(samples=samples, gain=gain, **fields)


class JcsbaRound(Round):
    method: Literal["jcsba"]
    noise_psd_w_per_hz: Annotated[WattsPerHertz, *_POSITIVE]
    tx_power_w: Annotated[Watts, *_POSITIVE]
    cpu_hz: Annotated[Hertz, *_POSITIVE]
    energy_coeff_j_per_cycle_hz2: Amount
    fusion_cycles_per_sample: Amount
    v: Amount
    eta: Amount
    rho: Amount
    modalities: list[Modality] = Field(min_length=1, max_length=MAX_MODALITIES)
    clients: list[MultimodalClient] = Field(max_length=MAX_CLIENTS)

    @model_validator(mode="after")
    def _check_modalities(self) -> Self:
        known = [_key(modality.id) for modality in self.modalities]
        _refuse_repeats("modality", known)
        for client in self.clients:
            client.deltas(known)
        return self

    def pose(self) -> tuple[View, State, dict[str, Any]]:
        names = [_key(modality.id) for modality in self.modalities]
        deltas = [client.deltas(names) for client in self.clients]
        delta = np.array([[row.get(name, -1.0) for name in names] for row in deltas])
        delta = delta.reshape(-1, len(names))
        holds = delta >= 0
        bits, cycles, zeta = np.array(
            [(each.upload_bits, each.cycles_per_sample, each.zeta) for each in self.modalities]
        ).T
        fusion = self.fusion_cycles_per_sample * (holds.cumsum(axis=1) > 1)
        samples = np.array([client.samples for client in self.clients])
        cycles = holds * (cycles + fusion) * samples[:, None]
        view = self._view(
            self.clients,
            holds=holds,
            bits=bits,
            modalities=tuple(names),
            uplink=Uplink(noise_psd_w_per_hz=self.noise_psd_w_per_hz),
            max_power_w=self.tx_power_w,
            learning_rate=self.v * self.eta * self.rho,
            compute_s=cycles / self.cpu_hz,
            compute_j=cycles * self.energy_coeff_j_per_cycle_hz2 * self.cpu_hz**2,
            zeta=zeta,
            delta=delta * holds,
        )
        return view, {"queue_j": [client.queue_j for client in self.clients]}, {"guard": False}

    def objective(self, view: View, chosen: Indices, hertz: Floats, power_w: Floats) -> float:
        bound = Bound(view.samples, view.holds, view.zeta, view.delta)
        energy_j = view.compute_j[chosen].sum(axis=1)
        energy_j += power_w * _upload_s(view, chosen, hertz, power_w)
        queue_j = np.array([self.clients[client].queue_j for client in chosen])
        strays = bound(bound.features[:, chosen].sum(axis=1, keepdims=True))[0]
        return float(view.learning_rate * strays + queue_j @ energy_j)


class GreedyRound(Round):
    method: Literal["greedy"]
    upload_bits: Annotated[Number, *_POSITIVE]
    noise_power_w: Annotated[Watts, *_POSITIVE]
    max_power_w: Annotated[Watts, *_POSITIVE]
    cost_per_hz_w: Annotated[Number, Field(ge=0, le=1e12)]
    clients: list[Client] = Field(max_length=MAX_CLIENTS)

    def pose(self) -> tuple[View, State, dict[str, Any]]:
        view = self._view(
            self.clients,
            holds=np.ones((len(self.clients), 1), bool),
            bits=np.array([self.upload_bits]),
            uplink=Uplink(noise_power_w=self.noise_power_w),
            max_power_w=self.max_power_w,
        )
        return view, {}, {"cost_per_hz_w": self.cost_per_hz_w}

    def objective(self, view: View, chosen: Indices, hertz: Floats, power_w: Floats) -> float:
        return float(view.samples[chosen].sum() - self.cost_per_hz_w * hertz @ power_w)


_METHODS: dict[str, type[JcsbaRound | GreedyRound]] = {"jcsba": JcsbaRound, "greedy": GreedyRound}
_OPTIMAL = {"jcsba": "jcsba", "greedy": "max-utility"}


def _upload_s(view: View, chosen: Indices, hertz: Floats, power_w: Floats) -> Floats:
    with np.errstate(divide="ignore", invalid="ignore"):
        return view.upload_bits[chosen] / view.uplink.rate_bps(hertz, power_w, view.gain[chosen])


def _parsed(given: Any, source: str) -> JcsbaRound | GreedyRound:
    if isinstance(given, list):
        raise InputError(
            f'{source} is a list. Save the "problem" of one case in a file of its own.'
        )
    fields = {tidy_key(key): given[key] for key in given} if isinstance(given, dict) else {}
    if isinstance(fields.get("problem"), dict):
        return _parsed(fields["problem"], source)
    if "method" not in fields:
        raise InputError(f'{source} must be a JSON object with "method": "jcsba" or "greedy".')
    method = str(fields["method"]).strip().lower()
    if method not in _METHODS:
        raise InputError(f"{source}: {unknown('method', method, _METHODS)}")
    if isinstance(fields.get("clients"), list) and len(fields["clients"]) > MAX_CLIENTS:
        raise InputError(f"{source} has more than the limit of {MAX_CLIENTS} clients.")
    problem = validated(_METHODS[method], given, source)
    try:
        _refuse_repeats("client", (str(client.id) for client in problem.clients))
    except ValueError as error:
        raise InputError(f"{source}: {error}") from None
    return problem


def _columns(view: View, granted: Iterable[Grant], policy: str) -> tuple[Indices, Floats, Floats]:
    """Return the clients in order, their bandwidths and their powers, if they are allowed."""
    granted = sorted(granted, key=lambda grant: grant.client)
    chosen = np.array([grant.client for grant in granted], np.intp)
    hertz = np.array([grant.bandwidth_hz for grant in granted])
    power_w = np.array([grant.power_w or view.max_power_w for grant in granted])
    if not (
        len(np.intersect1d(chosen, np.arange(len(view.gain)))) == len(chosen)
        and hertz.sum() <= view.bandwidth_hz * (1 + 1e-9)
        and ((hertz > 0) & (power_w > 0) & (power_w <= view.max_power_w * (1 + 1e-9))).all()
    ):
        raise RunError(
            f"Policy '{policy}' must grant known clients once each, within the band and the power."
        )
    for grant in granted:
        sent = view.holds[grant.client].sum() if grant.modalities is None else len(grant.modalities)
        terms = grant.clock, grant.work, grant.bits_per_weight or 32, sent
        if terms != (1, 1, 32, view.holds[grant.client].sum()):
            raise InputError(
                f"Policy '{policy}' changes what clients train or send, which this problem's "
                "objective does not cover. Try it with mflctl simulate."
            )
    return chosen, hertz, power_w


def allocate(
    given: Any, policy: str | None = None, seed: int = 0, source: str = "problem"
) -> dict[str, Any]:
    """Solve a problem given as parsed JSON. `late` lists any grants that miss the deadline."""
    problem = _parsed(given, source)
    name = policy or _OPTIMAL[problem.method]
    chooser = policy_class(name)
    if chooser.uses_gradients and problem.method == "greedy":
        raise InputError(
            f"Policy '{name}' needs gradient statistics, which a \"greedy\" problem lacks. "
            "Try max-utility, greedy or max-clients."
        )
    view, state, knobs = problem.pose()
    settings = PolicySettings(name=name, exact_subsets=EXACT_SUBSETS, **knobs)
    granted = chooser(settings).decide(view, state, stream(seed, "policy")).grants
    chosen, hertz, power_w = _columns(view, granted, name)
    with np.errstate(invalid="ignore"):
        objective = problem.objective(view, chosen, hertz, power_w)
    ids = [problem.clients[client].id for client in chosen]
    answer: dict[str, Any] = {
        "objective": objective if np.isfinite(objective) else None,
        "selected": ids,
        "bandwidth_hz": hertz.tolist(),
    }
    if problem.method == "greedy" or (power_w < view.max_power_w).any():
        answer["power_w"] = power_w.tolist()
    over_s = _upload_s(view, chosen, hertz, power_w) - view.upload_window_s[chosen]
    if late := [ids[place] for place in np.flatnonzero(over_s > 1e-9 * view.deadline_s)]:
        answer["late"] = late
    return answer
