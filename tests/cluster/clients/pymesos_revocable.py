"""Spins on revocable CPUs until something ends the task. Argument: the master."""

from pymesos_common import Batch, scalar

SPINNER = {
    "resources": [scalar("cpus", 0.5, revocable={}), scalar("mem", 64)],
    "command": {"value": "while :; do :; done"},
}

Batch({"spinner": SPINNER}).run(capabilities=[{"type": "REVOCABLE_RESOURCES"}])
