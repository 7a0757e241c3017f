"""What a case runs on. Each part is made when a case first asks for it."""

import shlex
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from cluster import Cluster
from guest import Guest
from host import ROOT, run

FIGURE = "/run/rig/latency"


def policy(victim: str, strategies: str) -> str:
    """Times in the guest mean little, so harm is a figure in a file."""
    return f"""
[source]
interval = "200ms"

[[figure]]
name = "latency"
executor = "{victim}"
file = "{FIGURE}"
interval = "200ms"
max_age = "1h"

[[detector]]
name = "slow"
type = "missed_target"
input = "latency"
at_most = 1
sustain = 0
smoothing = 0
{strategies}"""


def ladder(throttle: float, patience: str = "1h") -> str:
    """Harm brings a throttle, and after `patience` a freeze. Its end brings a release."""
    return f"""
[[strategy]]
name = "demote"
type = "demote"

[[strategy]]
name = "ladder"
type = "ladder"
throttle = {throttle}
min_usage = 0.001
patience = "{patience}"
max_freeze = "2h"
hold = "1s"
max_hold = "1s"
steps = 0
"""


class Rig:
    def __init__(self, stack: ExitStack, scratch: Path, binary: Path) -> None:
        self.stack, self.scratch, self.binary = stack, scratch, binary

    @cached_property
    def guest(self) -> Guest:
        return Guest(self.stack, self.scratch)

    @cached_property
    def package(self) -> str:
        """Its path in the guest. It is not compressed, since unpacking is slow there."""
        build: list[str | Path] = [
            ROOT / "deploy/build-deb",
            "--binary",
            self.binary,
            "--out",
            self.scratch,
        ]
        built = Path(run("env", "DPKG_DEB_COMPRESSOR_TYPE=none", *build))
        self.guest.put(f"/root/target/debian/{built.name}", built.read_bytes())
        return shlex.quote(f"/root/target/debian/{built.name}")

    @cached_property
    def cluster(self) -> Cluster:
        return Cluster(self.stack, self.scratch, self.guest, self.binary)

    def set_harm(self, is_on: bool) -> None:
        self.guest.put(FIGURE, "5\n" if is_on else "0.5\n")
