"""Carries one run from its settings to a finished folder, and leaves nothing else behind."""

import contextlib
import math
import signal
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bs_server import records
from bs_server.recording.summary_file import amend_summary, read_summary
from deploy.backend import Backend, LastingBackend, backend_class
from deploy.experiment import Experiment
from deploy.site import Site
from mfl_base.errors import InputError, RunError
from mfl_base.process import BAD_INPUT, DISK_FULL, DISK_FULL_REASON
from mfl_base.signals import on_interrupt
from mflctl import run_folder
from mflctl.display.text import printable
from mflctl.display.watch import watching
from mflctl.experiment_file import save_experiment

if TYPE_CHECKING:
    from deploy.launch import Launch

SIMULATED = "simulated"
_POLL_S = 0.1
_LAUNCH_POLL_S = 0.01
_STOP_TIMEOUT_S = 20.0


def choose_backend(experiment: Experiment, *, show: bool) -> str:
    """A named backend never falls back; `auto` says what it took, and why."""
    name, inventory = experiment.deploy.backend, experiment.deploy.inventory
    if inventory and name not in ("auto", "ssh"):
        raise InputError(f"An inventory needs --backend ssh, not {name}.")
    if name != "auto" or inventory:
        name = "ssh" if inventory else name
        if obstacle := backend_class(name).obstacle(experiment):
            raise RunError(f"Cannot use the {name} backend: {obstacle}")
        return name
    obstacle = backend_class("docker").obstacle(experiment)
    name = "process" if obstacle else "docker"
    if show:
        print(
            f"Backend: {name} ({obstacle or 'an engine answers and has the image'})",
            file=sys.stderr,
        )
    return name


def plan_launch(site: Site, experiment: Experiment, backend: Backend | None) -> "Launch":
    """Describe the fleet, and deal the data out to it."""
    devices = backend.devices(experiment) if backend else None
    from deploy.devices import virtual_devices
    from deploy.launch import Launch
    from workloads.prepare import prepare

    if devices:
        experiment = experiment.model_copy(update={"clients": len(devices)})
    dealt = experiment.clients - sum(bool(device.data) for device in devices or ())
    prepared = prepare(experiment.task, experiment.data, max(dealt, 1), experiment.seed)
    devices = devices or virtual_devices(experiment, prepared.blueprint.modalities)
    return Launch(site, experiment, prepared, devices)


class Supervisor:
    def __init__(
        self, experiment: Experiment, folder: Path, backend: str, started_s: float, *, show: bool
    ) -> None:
        self._experiment, self._folder, self._show = experiment, folder, show
        self._backend_name, self._started_s = backend, started_s
        self._earlier = read_summary(folder) if (folder / records.SUMMARY).exists() else None
        self._launch_s = self._earlier["launch_s"] if self._earlier else None
        self._had_rounds = self._earlier is not None and self._has_rounds
        self._limits_saved = self._begun = self._took_over = self._lasts = self._fault = False
        self._look_s = -math.inf

    def run(self, going: Site | None = None) -> None:
        """Return once the summary says how the run ended. Bad input raises instead.

        `going` is the site of a lasting run, which is then followed instead of started.
        """
        site = going.taken_over() if going else Site.create(self._folder, self._backend_name)
        self._begun = self._took_over = going is not None
        backend = None if site.backend == SIMULATED else backend_class(site.backend)(site)
        ending: dict[str, Any] = {"status": "failed"}
        code, stays = None, False
        try:
            with on_interrupt(_raise_interrupt):
                launch = None if going else self._prepare(site, backend)
                tensorboard = self._experiment.tensorboard
                with watching(self._folder, show=self._show, tensorboard=tensorboard) as look:
                    if backend:
                        code = self._deploy(backend, launch, look)
                    else:
                        assert launch is not None
                        code = self._simulate(launch, look)
            ending = self._ending(code)
        except KeyboardInterrupt:
            ending = {"status": "interrupted", "reason": None}
            if not self._begun:
                raise
        except (RunError, OSError) as error:
            ending["reason"], self._fault = str(error), True
            if stays := self._lasts and isinstance(error, OSError):  # a fault of this machine
                raise RunError(f"{error}. The run goes on; `mflctl resume` follows it.") from None
            if not self._begun:
                raise
        finally:
            try:
                if not stays:
                    self._clear_away(site, backend, ending)
            finally:
                with contextlib.suppress(OSError):  # as a rule the site is gone by now
                    site.let_go()
        if code == BAD_INPUT:
            raise InputError(read_summary(self._folder)["reason"])

    def _prepare(self, site: Site, backend: Backend | None) -> "Launch":
        launch = plan_launch(site, self._experiment, backend)
        self._experiment = launch.experiment
        with on_interrupt(lambda _: site.ask_to_stop()):
            if self._earlier:
                run_folder.reopen(launch)
            else:
                run_folder.write_first_files(launch)
            self._begun = True
        if site.stop_asked:
            raise KeyboardInterrupt
        return launch

    def _simulate(self, launch: "Launch", look: Callable[[], None]) -> int:
        from deploy.simulated import run_simulated

        def going() -> bool:
            if time.monotonic() < self._look_s:
                return True
            self._look_s = time.monotonic() + self._follow(look)
            return not launch.site.stop_asked

        return run_simulated(launch, going)

    def _deploy(self, backend: Backend, launch: "Launch | None", look: Callable[[], None]) -> int:
        if launch:
            backend.start(launch)
        if isinstance(backend, LastingBackend):
            self._let_last()
        told = 0
        try:
            while (code := backend.poll()) is None:
                if backend.site.stop_asked:
                    raise KeyboardInterrupt
                for note in backend.notes[told:]:
                    told += 1
                    self._tell(note)
                time.sleep(self._follow(look))
        except KeyboardInterrupt:
            # The station gets time to record what it has. A second Ctrl-C ends the wait.
            backend.interrupt()
            give_up_s = time.monotonic() + _STOP_TIMEOUT_S
            while backend.poll() is None and time.monotonic() < give_up_s:
                time.sleep(_LAUNCH_POLL_S)
            raise
        return code

    def _let_last(self) -> None:
        """From here on a closed terminal ends this command, and not the run."""
        self._lasts = True
        in_main_thread = threading.current_thread() is threading.main_thread()
        if in_main_thread and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
            signal.signal(signal.SIGHUP, signal.SIG_DFL)  # on_interrupt restores the caller's
        self._tell("The run goes on if this terminal closes; `mflctl resume` follows it again.")

    def _tell(self, line: str) -> None:
        if self._show:
            print(printable(line), file=sys.stderr, flush=True)

    def _follow(self, look: Callable[[], None]) -> float:
        """Keep the display and the experiment file current, and return when to come again."""
        self._time_launch()
        look()
        if self._is_launching:
            return _LAUNCH_POLL_S
        self._save_limits()
        return _POLL_S

    @property
    def _is_launching(self) -> bool:
        """A launch that its own command did not live to record stays unknown."""
        return self._launch_s is None and not (self._took_over or self._had_rounds)

    @property
    def _has_rounds(self) -> bool:
        rounds = self._folder / records.ROUNDS
        return rounds.exists() and rounds.stat().st_size > 0

    def _time_launch(self) -> None:
        """The station may be on another clock, so this waits until it has recorded the round."""
        if self._is_launching and self._has_rounds:
            self._launch_s = time.monotonic() - self._started_s

    def _save_limits(self) -> None:
        """Write calibrated values into the experiment file, so that it repeats the run."""
        if self._limits_saved or (summary := read_summary(self._folder))["budget_j"] is None:
            return
        experiment, self._limits_saved = self._experiment, True
        deadline_s = experiment.radio.deadline_s or summary["deadline_s"]
        radio = {"bandwidth_hz": summary["bandwidth_hz"], "deadline_s": deadline_s}
        sections = {
            "radio": experiment.radio.model_copy(update=radio),
            "energy": experiment.energy.model_copy(update={"budget_j": summary["budget_j"]}),
        }
        with contextlib.suppress(OSError):  # a full disk is the station's to report
            save_experiment(
                experiment.model_copy(update=sections), self._folder / records.EXPERIMENT
            )

    def _ending(self, code: int) -> dict[str, Any]:
        if code == DISK_FULL:
            return {"status": "failed", "reason": DISK_FULL_REASON}
        logs = self._folder / records.LOGS
        how = f"was killed by signal {code - 128}" if code > 128 else f"ended with status {code}"
        reason = f"The base station {how}. Its log is in {logs}; `mflctl resume` goes on from here."
        return {"status": "failed", "reason": reason}

    def _clear_away(self, site: Site, backend: Backend | None, ending: dict[str, Any]) -> None:
        """If the backend cannot be taken down, the site stays, so that `mflctl down` finds it."""
        with on_interrupt(lambda _: None):
            if backend:
                backend.down()
            try:
                if self._begun:
                    self._finish(ending, backend.notes if backend else [])
            finally:
                site.remove()

    def _finish(self, ending: dict[str, Any], notes: list[str]) -> None:
        """`ending` counts unless the station ended by itself, and said how."""
        (self._folder / records.LIVE).unlink(missing_ok=True)
        self._time_launch()
        self._save_limits()
        wall_s = (
            time.monotonic() - self._started_s + (self._earlier["wall_s"] if self._earlier else 0)
        )
        summary = read_summary(self._folder)
        changes: dict[str, Any] = {"notes": summary["notes"] + notes}
        changes |= {} if self._took_over else {"launch_s": self._launch_s, "wall_s": wall_s}
        if summary["status"] == "running" or (summary["status"] == "interrupted" and self._fault):
            changes |= ending
        try:
            amend_summary(self._folder, **changes)
        except OSError as error:
            raise RunError(ending.get("reason") or str(error)) from None


def _raise_interrupt(_: int) -> None:
    raise KeyboardInterrupt
