"""Commands, servers and waits on the machine that runs the rig."""

import os
import socket
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TypeVar

ROOT = Path(__file__).resolve().parents[2]
INSTALLED = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "slackwater/node"

T = TypeVar("T")


class Failed(AssertionError):
    """A command has failed."""


def run(*command: str | Path, stdin: str | bytes = "", timeout: float = 300) -> str:
    data = stdin.encode() if isinstance(stdin, str) else stdin
    done = subprocess.run(command, input=data, capture_output=True, timeout=timeout, check=False)
    out, err = (it.decode(errors="replace") for it in (done.stdout, done.stderr))
    if done.returncode != 0:
        raise Failed(f"{' '.join(map(str, command[-6:]))}: status {done.returncode}\n{out}{err}")
    return out.strip()


def serve(stack: ExitStack, log: Path, *command: str | Path) -> subprocess.Popen[bytes]:
    """Starts a server that ends with `stack`, or with this process if that is killed."""
    with log.open("wb") as out:
        guarded = ["setpriv", "--pdeathsig=KILL", *command]
        server = subprocess.Popen(guarded, stdin=subprocess.DEVNULL, stdout=out, stderr=out)
    stack.callback(server.wait)
    stack.callback(server.kill)
    return server


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [it.getsockname()[1] for it in held]


def until(what: str, look: Callable[[], T | None], seconds: float = 120) -> T:
    """Waits for `look` to give something. Nothing that passes waits this long."""
    deadline, last = time.monotonic() + seconds, ""
    while time.monotonic() < deadline:
        try:
            if found := look():
                return found
        except Failed as failure:
            last = f"; last: {failure}"
        time.sleep(0.5)
    raise AssertionError(f"no {what} within {seconds} s{last}")


def throughout(seconds: float, what: str, look: Callable[[], object]) -> None:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        assert look(), f"not throughout {seconds} s: {what}"
        time.sleep(0.5)


def equal(found: T, wanted: T) -> None:
    assert found == wanted, f"found {found!r}, wanted {wanted!r}"
