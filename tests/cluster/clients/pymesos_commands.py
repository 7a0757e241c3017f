"""Runs three commands that succeed and one that fails. Argument: the master."""

from pymesos_common import Batch, scalar

COMMANDS = {"one": "true", "two": "echo two", "três": "sleep 0.1", "bad": "exit 3"}
RESOURCES = [scalar("cpus", 1), scalar("mem", 64)]

Batch(
    {name: {"resources": RESOURCES, "command": {"value": line}} for name, line in COMMANDS.items()}
).run()
