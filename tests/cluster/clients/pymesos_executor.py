"""A custom executor whose task finishes once it has answered a message."""

import getpass
import os

from pymesos import Executor, MesosExecutorDriver, decode_data, encode_data


class Echo(Executor):
    def launchTask(self, driver, task):
        self.task = task
        self.report(driver, "TASK_RUNNING")

    def frameworkMessage(self, driver, data):
        words = decode_data(data)
        if words == b"leave":
            os._exit(7)
        answer = [words, decode_data(self.task["data"]), getpass.getuser().encode()]
        driver.sendFrameworkMessage(encode_data(b" ".join(answer)))
        self.report(driver, "TASK_FINISHED")

    def report(self, driver, state):
        driver.sendStatusUpdate({"task_id": self.task["task_id"], "state": state})


MesosExecutorDriver(Echo()).run()
