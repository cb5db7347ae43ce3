"""Who the base station runs as, so that the run folder ends up the user's own."""

import os
from contextlib import suppress
from pathlib import Path

from deploy.docker.image import USER_ID


def lend(folder: Path, rootless: bool) -> tuple[int, int]:
    """Return the user and group that can write `folder` from inside a container.

    Root lends its folder to the image's user, since no container runs as root. Under a rootless
    engine, user 0 inside is the unprivileged user outside.
    """
    if rootless:
        return 0, 0
    if os.geteuid() != 0:
        return os.geteuid(), os.getegid()
    _hand_over(folder, 0, (USER_ID, USER_ID))
    return USER_ID, USER_ID


def take_back(folder: Path) -> None:
    if os.geteuid() == 0:
        _hand_over(folder, USER_ID, (0, os.getegid()))


def _hand_over(folder: Path, old_user: int, new: tuple[int, int]) -> None:
    for path in (folder, *folder.rglob("*")):
        with suppress(OSError):  # it has just gone, or the file system knows no owners
            if path.lstat().st_uid == old_user:
                os.lchown(path, *new)
