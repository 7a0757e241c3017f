"""Runs a task in a custom executor, and talks to it. Arguments: the master, and its command."""

import sys

from pymesos import decode_data, encode_data
from pymesos_common import Batch, say, scalar


class Talker(Batch):
    has_executor_exited = False

    def statusUpdate(self, driver, status):
        super().statusUpdate(driver, status)
        if status["state"] == "TASK_RUNNING":
            self.tell(driver, status, b"ping")
        elif status["state"] == "TASK_FINISHED":
            self.tell(driver, status, b"leave")

    def tell(self, driver, status, words):
        driver.sendFrameworkMessage(status["executor_id"], status["agent_id"], encode_data(words))

    def frameworkMessage(self, driver, executor_id, agent_id, data):
        say("message", text=decode_data(data).decode())

    def executorLost(self, driver, executor_id, agent_id, status):
        say("executor_lost", executor=executor_id["value"], status=status)
        self.has_executor_exited = True

    def is_done(self):
        return super().is_done() and self.has_executor_exited


TASK = {
    "resources": [scalar("cpus", 0.5), scalar("mem", 64)],
    "data": encode_data(b"parcel"),
    "executor": {
        "executor_id": {"value": "echo"},
        "resources": [scalar("cpus", 0.1), scalar("mem", 64)],
        "command": {"value": sys.argv[2]},
    },
}

Talker({"talk": TASK}).run()
