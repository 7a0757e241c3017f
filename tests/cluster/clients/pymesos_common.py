"""What the pymesos scripts share. Each prints what it sees as lines of JSON."""

import json
import sys

from pymesos import MesosSchedulerDriver, Scheduler

ON_THE_WAY = {"TASK_STAGING", "TASK_STARTING", "TASK_RUNNING"}


def say(event, **fields):
    print(json.dumps({"event": event, **fields}), flush=True)


def scalar(name, value, **more):
    return {"name": name, "type": "SCALAR", "scalar": {"value": value}, **more}


def amount_in(offer, name, is_revocable):
    return sum(
        resource["scalar"]["value"]
        for resource in offer["resources"]
        if resource["name"] == name and ("revocable" in resource) == is_revocable
    )


class Batch(Scheduler):
    """Launches each task once, on an offer with its CPUs and memory, and stops when all have ended."""

    def __init__(self, tasks):
        self.waiting = list(tasks)
        self.unfinished = set(tasks)
        self.tasks = tasks

    def resourceOffers(self, driver, offers):
        at_once = {"refuse_seconds": 0}
        for offer in offers:
            name = next((name for name in self.waiting if self.fits(name, offer)), None)
            if name is None:
                driver.declineOffer(offer["id"], at_once)
                continue
            self.waiting.remove(name)
            ids = {"name": name, "task_id": {"value": name}, "agent_id": offer["agent_id"]}
            driver.launchTasks(offer["id"], [{**ids, **self.tasks[name]}], at_once)

    def fits(self, name, offer):
        # New slack comes in an offer of its own while an earlier one holds the memory.
        task, kinds = self.tasks[name], [("cpus", False), ("cpus", True), ("mem", False)]
        return all(amount_in(task, *kind) <= amount_in(offer, *kind) for kind in kinds)

    def statusUpdate(self, driver, status):
        if status["state"] == "TASK_LOST" and status.get("reason") == "REASON_INVALID_OFFERS":
            # A new estimate has rescinded the offer under the launch.
            self.waiting.append(status["task_id"]["value"])
        elif status["state"] not in ON_THE_WAY:
            say("ended", status=status)
            self.unfinished.discard(status["task_id"]["value"])

    def processHeartBeat(self, driver):
        # Not in statusUpdate, which the driver follows with an acknowledgement.
        if self.is_done():
            driver.stop()

    def is_done(self):
        return not self.unfinished

    def run(self, **framework):
        framework = {"name": "pymesos", "user": "nobody", **framework}
        MesosSchedulerDriver(self, framework, sys.argv[1]).run()
