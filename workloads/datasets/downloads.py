"""Fetches the files of a free data set."""

import http.client
import shutil
import urllib.request
from pathlib import Path

from mfl_base.errors import RunError

TIMEOUT_S = 30
_OTHERWISE = "Try again, or get the set yourself and run `mflctl data NAME YOUR_COPY`."


def fetch(address: str, file: Path) -> Path:
    """Download `file` unless an earlier try did. The caller checks its content."""
    if file.exists():
        return file
    file.parent.mkdir(parents=True, exist_ok=True)
    partial = file.with_name(f".{file.name}.partial")
    try:
        with urllib.request.urlopen(address, timeout=TIMEOUT_S) as reply, partial.open("wb") as out:
            shutil.copyfileobj(reply, out)
            if reply.length:
                raise ConnectionError("the connection closed early")
        return partial.replace(file)
    except (OSError, http.client.HTTPException) as error:
        cause = getattr(error, "reason", error)
        raise RunError(f"Cannot download {address}: {cause}. {_OTHERWISE}") from None
    finally:
        partial.unlink(missing_ok=True)


def mismatch(file: Path) -> RunError:
    """Remove a download that is not the release, so that the next try fetches it afresh."""
    file.unlink(missing_ok=True)
    return RunError(f"The downloaded {file.name} fails its checksum and was removed. {_OTHERWISE}")
