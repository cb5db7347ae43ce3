"""The keeper: hands each pod its bundle, and holds the copy of the run folder that outlasts pods.

`python -m deploy.kubernetes.keeper pods` serves the pods over TLS. `... owner` serves the command
on standard input and output, under `kubectl exec`. Both keep all their state in files. Every
request is answered with the `State` first, and what follows depends on it.
"""

import contextlib
import hashlib
import hmac
import io
import json
import signal
import socket
import socketserver
import ssl
import sys
import time
from pathlib import Path
from typing import Any, TypedDict

from bs_server import records
from deploy.kubernetes import layout, mirror
from deploy.kubernetes.mirror import ANY_FILE, RUN_FILE, Stream, hear, say
from mfl_base.files import write_whole

_SILENCE_S = 60


class State(TypedDict):
    began_s: float | None
    """When the run began, on the keeper's clock; None until the command has sent the bundles."""
    holder: str | None
    """The one base station whose records count."""
    stop: bool
    code: int | None
    """The base station's exit status, once all that it wrote is here."""


def digest(password: str) -> str:
    return hashlib.sha256(password.encode()).hexdigest()


def source_hash() -> str:
    """The command and the image compare theirs."""
    from deploy import sources

    return sources.content_hash(sources.package_files())


class Keeper:
    def __init__(self, root: Path) -> None:
        self._bundles, self._run = root / "bundles", root / "run"
        self._record, self._lock = root / "state.json", root / "lock"
        (self._run / records.LOGS).mkdir(parents=True, exist_ok=True)

    def serve_owner(self, stream: Stream) -> None:
        """Take the first files if there are none yet; otherwise send what the command lacks."""
        request = hear(stream)
        state = self._change(stop=True) if request["stop"] else self._state()
        say(stream, state)
        if state["began_s"] is not None:
            mirror.send(stream, self._run, RUN_FILE, request["known"], mirror.locked(self._lock))
        else:
            say(stream, source_hash())
            mirror.receive(stream, self._bundles, ANY_FILE)
            mirror.receive(stream, self._run, RUN_FILE)
            say(stream, self._change(began_s=time.time() - hear(stream)))

    def serve_pod(self, stream: Stream, digests: dict[str, str]) -> None:
        request = hear(stream)
        name, verb = request["name"], request["verb"]
        if not hmac.compare_digest(digests.get(name, ""), digest(request["password"])):
            return
        state = self._state()
        say(stream, state)
        if state["began_s"] is None:
            return
        if verb == "bundle" and state["code"] is None:
            mirror.send(stream, self._bundles / layout.bundle_name(name), ANY_FILE, {})
        elif verb == "log":
            with (self._run / records.LOGS / f"{name}.log").open("ab") as log:
                log.write(request["text"].encode())
            say(stream, None)
        elif verb == "claim" and name == layout.STATION:
            self._change(holder=request["holder"])
            mirror.send(stream, self._run, RUN_FILE, {}, mirror.locked(self._lock))
        elif verb == "push" and name == layout.STATION:
            self._take_push(stream, request["holder"], request["code"], state["began_s"])

    def _take_push(self, stream: Stream, holder: str, code: int | None, began_s: float) -> None:
        say(stream, mirror.versions(self._run, RUN_FILE))
        with mirror.received(stream, self._run, RUN_FILE) as place, mirror.locked(self._lock):
            state = self._state()
            # A pod that was deleted without grace may still be running beside its successor.
            if state["holder"] in (None, holder) and state["code"] is None:
                place()
                if code is not None and (path := self._run / records.SUMMARY).exists():
                    summary = json.loads(path.read_bytes()) | {"wall_s": time.time() - began_s}
                    write_whole(path, json.dumps(summary, indent=1))
                state["holder"], state["code"] = holder, code
                write_whole(self._record, json.dumps(state))
        say(stream, state)

    def _state(self) -> State:
        if not self._record.exists():
            return State(began_s=None, holder=None, stop=False, code=None)
        state: State = json.loads(self._record.read_bytes())
        return state

    def _change(self, **changes: Any) -> State:
        with mirror.locked(self._lock):
            write_whole(self._record, json.dumps({**self._state(), **changes}))
            return self._state()


def pod_server(keeper: Keeper, secrets: Path, address: tuple[str, int]) -> socketserver.TCPServer:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(secrets / layout.CERTIFICATE)
    digests = json.loads((secrets / layout.DIGESTS).read_bytes())

    class Server(socketserver.ThreadingTCPServer):
        allow_reuse_address = daemon_threads = True
        request_queue_size = 1024

        def finish_request(self, request: Any, _: Any) -> None:
            request.settimeout(_SILENCE_S)
            request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with (
                contextlib.suppress(ConnectionError, TimeoutError, ssl.SSLError),
                context.wrap_socket(request, server_side=True) as secure,
                secure.makefile("rwb") as stream,
            ):
                keeper.serve_pod(stream, digests)

    return Server(address, socketserver.BaseRequestHandler)


def main(audience: str) -> None:
    keeper = Keeper(layout.SCRATCH)
    if audience == "pods":
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # process 1 has no default action
        pod_server(keeper, layout.SECRETS, ("", layout.KEEPER_PORT)).serve_forever()
    stream = io.BufferedRWPair(io.FileIO(0), io.FileIO(1, "w"))
    with contextlib.suppress(ConnectionError):
        while True:
            keeper.serve_owner(stream)


if __name__ == "__main__":
    main(sys.argv[1])
