"""A policy: those who have waited longest go first, for as long as the band has room."""

import numpy as np

from mflctl import Decision, Grant, Policy, least_hz


class LongestWait(Policy):
    uses_gradients = False

    def decide(self, view, state, rng):
        waited = np.array(state.get("waited", [0] * len(view.gain))) + 1
        need_hz = least_hz(view)  # to be just in time; infinite for a client that cannot be
        grants, left_hz = [], view.bandwidth_hz
        for client in np.lexsort((need_hz, -waited)):
            if need_hz[client] <= left_hz:
                grants.append(Grant(client, need_hz[client]))
                left_hz -= need_hz[client]
                waited[client] = 0
        return Decision(grants, state={"waited": waited})
