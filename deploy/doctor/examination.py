"""The checks of this machine, and of an inventory's boards."""

import contextlib
import json
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from deploy.broker.local import find_mosquitto, open_broker
from deploy.broker.settings import BrokerSettings
from deploy.doctor.findings import BoardError, Finding, of_clock, of_death, of_facts
from deploy.doctor.probes import METER_FILE
from deploy.ssh import agent
from deploy.ssh.addresses import station_addresses
from deploy.ssh.board import Board, on_each, visiting
from deploy.ssh.inventory import Entry
from edge_client.meters.settings import WITH_SECRETS, MeterSettings
from mfl_base.errors import InputError, RunError
from mfl_base.files import write_whole
from mfl_base.plugins import copy_code
from protocol.access import Access

if TYPE_CHECKING:
    from deploy.experiment import Experiment

_PROBE_TIMEOUT_S = 300.0
_WRITTEN_S = datetime(2026, 1, 1, tzinfo=UTC).timestamp()
"""No right clock shows a time before this program existed."""

Runner = Callable[[Path, list[str]], tuple[int, list[str]]]


def examine_here(meter: MeterSettings, broker: BrokerSettings) -> list[Finding]:
    facts = agent.facts()
    return [
        *of_facts(facts, install=False),
        of_clock(min(time.time() - _WRITTEN_S, 0), "the earliest possible date"),
        *_probed(_run_here, meter),
        _broker_here(broker),
        _docker(),
    ]


def examine_boards(entries: Sequence[Entry], experiment: "Experiment") -> dict[str, list[Finding]]:
    """Set each board up as a run would, since torch and the meter can be tried only then."""
    joins = Finding("ssh", "ok", "It joins by itself; run `mflctl doctor` on it.")
    found = {entry.name: [] if entry.ssh else [joins] for entry in entries}
    with visiting(entries, experiment) as (boards, house):
        reached, unreached = on_each(boards, Board.connect)
        callers = [board.facts["caller"] for board in reached]
        with _place_of_broker(experiment.broker, *station_addresses(entries, callers)) as access:

            def examine(board: Board) -> None:
                own = found[board.name]
                own += [*board.findings(), of_clock(board.clock_ahead_s, "this machine's clock")]
                if not any(each.level == "problem" and each.check != "data" for each in own):
                    board.install(house)
                    run = partial(board.run, f"doctor-{board.name}", timeout_s=_PROBE_TIMEOUT_S)
                    own += _probed(run, board.entry.meter)
                own.append(_route(board, access))

            _, failed = on_each(list(reached), examine)
    for board, error in (unreached | failed).items():
        found[board.name].append(error.finding)
    return found


def _probed(run: Runner, meter: MeterSettings) -> list[Finding]:
    found = []
    with tempfile.TemporaryDirectory() as scratch:
        bundle = Path(scratch)
        write_whole(bundle / METER_FILE, meter.model_dump_json(context=WITH_SECRETS), private=True)
        copy_code([meter.name], bundle)
        # The meter goes first, while the board is still idle.
        for what, doing in (("sensors", "Reading the meter"), ("torch", "A training step")):
            status, lines = run(bundle, ["deploy.doctor.probes", what])
            if status:
                found.append(of_death(what, doing, status, lines))
            else:
                answer = next(line for line in reversed(lines) if line.startswith("[{"))
                found += [Finding(**each) for each in json.loads(answer)]
    return found


def _run_here(bundle: Path, argv: list[str]) -> tuple[int, list[str]]:
    source = Path(__file__).parents[2]
    child = agent.start_module(sys.executable, source, [argv[0], str(bundle), *argv[1:]])
    watchdog = threading.Timer(_PROBE_TIMEOUT_S, child.terminate)
    watchdog.start()
    try:
        output = child.communicate()[0]
    finally:
        watchdog.cancel()
        agent.kill(child)
    return child.returncode, output.decode(errors="replace").splitlines()


def _broker_here(settings: BrokerSettings) -> Finding:
    install = "Install Mosquitto (`apt install mosquitto`, `brew install mosquitto`)."
    if settings.url is None and settings.kind != "mosquitto" and find_mosquitto() is None:
        text = "As a base station, it would use the built-in broker, which is slower."
        return Finding("broker", "warning", text, install)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        try:
            names = list(settings.clients)
            broker = open_broker(settings, "doctor", names, folder, folder / "broker.log")
            with contextlib.ExitStack() as stack:
                stack.callback(broker.stop)
                broker.start()
        except (InputError, RunError) as error:
            cause, _, fix = str(error).rpartition(". ")
            return Finding("broker", "problem", f"{cause or fix}.", fix if cause else install)
    if broker.kind == "amqtt" and settings.kind == "auto":
        text = "Mosquitto does not start with our files, so runs use the slower built-in broker."
        return Finding(
            "broker", "warning", text, "Install a build that no snap or AppArmor confines."
        )
    return Finding("broker", "ok", f"{settings.url or broker.kind} answers.")


def _docker() -> Finding:
    from deploy.docker.engine import connect, whereabouts

    try:
        connect(whereabouts()).close()
    except ImportError:
        return Finding("docker", "ok", "A client needs none.")
    except RunError as error:
        text = f"Emulated clients would run as processes, not containers: {error}."
        return Finding("docker", "warning", text, "For containers, install and start Docker.")
    return Finding("docker", "ok", "An engine answers.")


@contextlib.contextmanager
def _place_of_broker(settings: BrokerSettings, listen: str, dial: str) -> Iterator[Access]:
    """Listen where a run's broker would, unless the user has one."""
    if settings.url:
        yield Access(host=settings.address[0], port=settings.address[1])
        return
    family = socket.AF_INET6 if ":" in listen else socket.AF_INET
    try:
        server = socket.create_server((listen, settings.port), family=family, backlog=2048)
    except OSError as error:
        raise RunError(f"Cannot listen on broker.port at {listen}: {error.strerror}.") from None
    with server:
        yield Access(host=dial, port=server.getsockname()[1])


def _route(board: Board, access: Access) -> Finding:
    try:
        _, obstacle = board.route(access)
    except BoardError as error:
        return error.finding
    if not obstacle:
        return Finding("broker", "ok", f"It can dial {access.host}.")
    text = f"{obstacle}. A run would go through ssh, which costs the board some time and energy."
    return Finding("broker", "warning", text, "Set broker.port, and let it through the firewall.")
