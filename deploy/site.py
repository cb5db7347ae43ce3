"""A run's presence on this machine: its folder, and a private one that lasts while it runs.

The private folder holds the secrets, and enough for another process to find and remove the run.
"""

import json
import os
import secrets
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from deploy import children
from mfl_base.errors import RunError
from mfl_base.files import user_folder, write_whole

_RECORD = "site.json"
_NOBODY = 0, -1e9


@dataclass(frozen=True)
class Site:
    run_id: str
    """New for each start and each resumption."""
    folder: Path
    backend: str
    supervisor: tuple[int, float] = _NOBODY

    @classmethod
    def create(cls, folder: Path, backend: str) -> Self:
        site = cls(secrets.token_hex(5), folder, backend)
        try:
            site.state_folder.mkdir(mode=0o700, parents=True)
        except OSError as error:
            raise RunError(
                f"Cannot make this run's private folder in {site.state_folder.parent}: "
                f"{error.strerror}. Set XDG_STATE_HOME to a folder that you can write."
            ) from None
        return site.taken_over()

    def taken_over(self) -> Self:
        """Record this process as the run's supervisor."""
        return replace(self, supervisor=children.identity(os.getpid()))._saved()

    def let_go(self) -> None:
        """Record that the run has no supervisor, although this process may live on."""
        replace(self, supervisor=_NOBODY)._saved()

    def _saved(self) -> Self:
        record = {
            "folder": str(self.folder),
            "backend": self.backend,
            "supervisor": self.supervisor,
        }
        write_whole(self.state_folder / _RECORD, json.dumps(record))
        return self

    @classmethod
    def all(cls, folder: Path | None = None) -> list[Self]:
        """Return this user's runs that are going or were not cleared away, or those in `folder`."""
        sites = []
        for path in sorted(user_folder("state").glob(f"*/{_RECORD}")):
            try:
                record = json.loads(path.read_text())
            except FileNotFoundError:  # it has just ended
                continue
            known = record["backend"], tuple(record["supervisor"])
            sites.append(cls(path.parent.name, Path(record["folder"]), *known))
        return [site for site in sites if folder is None or site.folder == folder.resolve()]

    @property
    def state_folder(self) -> Path:
        return user_folder("state").absolute() / self.run_id

    @property
    def supervised(self) -> bool:
        return children.is_running(self.supervisor)

    @property
    def stop_asked(self) -> bool:
        return (self.state_folder / "stop").exists()

    def ask_to_stop(self) -> None:
        (self.state_folder / "stop").touch()

    def remove(self) -> None:
        children.stop(self.state_folder)
        shutil.rmtree(self.state_folder, ignore_errors=True)
