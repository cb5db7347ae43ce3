"""Profiling an inventory's boards, all at once."""

import os
from collections.abc import Sequence
from pathlib import Path

from deploy import children
from deploy.doctor.findings import BoardError, of_death
from deploy.experiment import Experiment
from deploy.launch import Launch
from deploy.site import Site
from deploy.ssh.board import Board, on_each, visiting
from deploy.ssh.inventory import Entry
from deploy.ssh.progress import say
from protocol.access import Access
from protocol.device import Profile
from workloads.prepare import Prepared

_SETTLING_S = 900.0
_NO_BROKER = Access(host="", port=0)


def survey_boards(
    entries: Sequence[Entry], experiment: Experiment, prepared: Prepared, seconds: float
) -> tuple[list[Profile], list[str]]:
    """Return the profiles, and a line on each board that failed. All train on the same samples."""

    def survey(board: Board) -> Profile:
        board.check()
        board.install(house)
        device = board.entry.device(board.facts["model"]).model_copy(update={"data": None})
        bundle = Launch(site, experiment, prepared, [device]).client_bundle(0, _NO_BROKER)
        board.send_shard(bundle)
        say(f"{board.name}: measuring.")
        argv = ["edge_client.survey", str(seconds)]
        status, lines = board.run(f"profile-{board.name}", bundle, argv, 3 * seconds + _SETTLING_S)
        if status:
            raise BoardError(of_death("profile", "Measuring it", status, lines))
        return Profile.model_validate_json(next(s for s in reversed(lines) if s.startswith("{")))

    site = Site(f"profile-{os.getpid()}", Path(), "ssh", children.identity(os.getpid()))
    try:
        with visiting(entries, experiment) as (boards, house):
            profiles, errors = on_each(boards, survey)
    finally:
        site.remove()
    return list(profiles.values()), [f"{board.name}: {error}" for board, error in errors.items()]
