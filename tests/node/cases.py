"""The list of cases, and their running."""

import re
import time
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TypeVar

from host import ROOT
from rig import Rig

Scene = TypeVar("Scene")

CASES: dict[str, Callable[[Rig], None]] = {}


def group(
    name: str, scene: Callable[[Rig], AbstractContextManager[Scene]]
) -> Callable[[Callable[[Scene], None]], None]:
    """Gives a decorator for the cases that run in `scene`, which cleans up after each."""

    def add(case: Callable[[Scene], None]) -> None:
        def run_in_scene(rig: Rig) -> None:
            with scene(rig) as entered:
                case(entered)

        CASES[f"{name}::{case.__name__}"] = run_in_scene

    return add


def pick(parts: list[str]) -> list[str]:
    """Those on systemd come first, while no kubelet takes the guest's time."""
    picked = [name for name in CASES if not parts or any(part in name for part in parts)]
    return sorted(picked, key=lambda name: not name.startswith("systemd::"))


def run(names: list[str], rig: Rig) -> bool:
    failed = []
    for name in names:
        began, verdict = time.monotonic(), "ok"
        try:
            CASES[name](rig)
        except Exception:
            traceback.print_exc()
            failed.append(name)
            verdict = "FAILED"
        print(f"{name} ... {verdict} ({time.monotonic() - began:.0f} s)", flush=True)
        if verdict != "ok" and rig.guest.qemu.poll() is not None:
            # QEMU's threads can run a breakpoint that the kernel has patched out: "Oops: int3".
            print((rig.scratch / "console.log").read_text(errors="replace"))
            print("the guest has died, so no further case is run")
            return False
    print(f"{len(names) - len(failed)} passed, {len(failed)} failed", *failed, sep="\n  ")
    return not failed


def documented(page: str, heading: str) -> list[str]:
    """The blocks of shell commands in one section of a page of the docs."""
    section = (ROOT / "docs" / page).read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(r"```sh\n(.*?)```", section, re.DOTALL)
