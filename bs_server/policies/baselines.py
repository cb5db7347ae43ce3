"""The policies that the two papers compare themselves with, and two fairer ones."""

from dataclasses import replace

import numpy as np

from bs_server.policies.demand import Indices, first_fit, fits, least_hz, shared_out
from bs_server.policies.seam import Decision, Policy, State, View


class Baseline(Policy):
    uses_gradients = False

    def count(self, view: View) -> int:
        """Return the setting, or how many of the median schedulable client the band carries."""
        count = self.settings.count
        if count is None:
            need_hz = least_hz(view)
            need_hz = need_hz[fits(need_hz, view.bandwidth_hz)]
            count = max(int(view.bandwidth_hz / np.median(need_hz)), 1) if len(need_hz) else 1
        return min(count, int(view.online.sum()))

    def drawn(self, view: View, rng: np.random.Generator) -> Indices:
        return np.sort(rng.permutation(np.flatnonzero(view.online))[: self.count(view)])


class Everyone(Baseline):
    """Every online client, on equal shares."""

    def decide(self, view: View, state: State, rng: np.random.Generator) -> Decision:
        return Decision(shared_out(view, np.flatnonzero(view.online)))


class Random(Baseline):
    """Random clients on random shares, as in the JCSBA paper."""

    def decide(self, view: View, state: State, rng: np.random.Generator) -> Decision:
        clients = self.drawn(view, rng)
        return Decision(shared_out(view, clients, 1 - rng.random(len(clients))))


class FedAvg(Baseline):
    """Random clients on equal shares: the greedy paper's benchmark 1."""

    def decide(self, view: View, state: State, rng: np.random.Generator) -> Decision:
        return Decision(shared_out(view, self.drawn(view, rng)))


class RandomFeasible(Baseline):
    """Clients in random order, each taken if it can still be in time; they share what is spare."""

    def decide(self, view: View, state: State, rng: np.random.Generator) -> Decision:
        need_hz = least_hz(view)
        taken = first_fit(rng.permutation(len(need_hz)), need_hz, view.bandwidth_hz)
        clients = np.sort(taken[: self.settings.count])
        return Decision(shared_out(view, clients, need_hz[clients]))


class RoundRobin(Baseline):
    """Online clients in turn, on equal shares."""

    def decide(self, view: View, state: State, rng: np.random.Generator) -> Decision:
        online = np.flatnonzero(view.online)
        turn = np.roll(online, -np.searchsorted(online, state.get("next", 0)))[: self.count(view)]
        state = {"next": int(turn[-1]) + 1} if len(turn) else state
        return Decision(shared_out(view, np.sort(turn)), state)


class Selection(Baseline):
    """A fixed ratio of each combination of modalities: those furthest from the first model.

    Places seldom divide evenly, so the state carries each combination's remainder forward.
    """

    uses_gradients = True

    def decide(self, view: View, state: State, rng: np.random.Generator) -> Decision:
        online = rng.permutation(np.flatnonzero(view.online))
        distance = np.linalg.norm(np.where(view.holds, view.drift, 0), axis=1)
        queues: dict[str, list[int]] = {}
        for client in online[np.argsort(distance[online], kind="stable")].tolist():
            queues.setdefault(view.holds[client].tobytes().hex(), []).append(client)
        count, before = self.count(view), state.get("owed", {})
        owed = {
            combination: before.get(combination, 0) + count * len(queue) / len(online)
            for combination, queue in sorted(queues.items())
        }
        clients = []
        for _ in range(count):
            combination = max(filter(queues.get, owed), key=owed.__getitem__)
            owed[combination] -= 1
            clients.append(queues[combination].pop())
        return Decision(shared_out(view, np.array(sorted(clients), np.intp)), {"owed": owed})


class Dropout(Baseline):
    """Random clients on equal shares; a multimodal one leaves a random modality out by chance."""

    def decide(self, view: View, state: State, rng: np.random.Generator) -> Decision:
        granted = shared_out(view, self.drawn(view, rng))
        for place, grant in enumerate(granted):
            held = np.flatnonzero(view.holds[grant.client]).tolist()
            if len(held) > 1 and rng.random() < self.settings.drop_probability:
                del held[rng.integers(len(held))]
                granted[place] = replace(grant, modalities=held)
        return Decision(granted)
