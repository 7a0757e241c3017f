"""Reads state, sets a quota, and then follows events. Arguments: the master and an agent."""

import sys

from pymesos import MesosOperatorAgentDriver, MesosOperatorMasterDriver, OperatorMaster
from pymesos_common import say, scalar


class Follower(OperatorMaster):
    def taskUpdated(self, update):
        say("task_updated", state=update["state"])


master = MesosOperatorMasterDriver(sys.argv[1], Follower())
master.setQuota({"role": "web", "guarantee": [scalar("cpus", 1)]})
say(
    "read",
    state=master.getState(),
    quota=master.getQuota(),
    metrics=master.getMetrics(5 * 10**9),
    containers=MesosOperatorAgentDriver(sys.argv[2]).getContainers(),
)
master.run()
