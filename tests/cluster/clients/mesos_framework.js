// Runs three commands with npm's mesos-framework. Arguments: the master's address and port.
"use strict";

const { Scheduler, Mesos } = require("mesos-framework");

const mesos = Mesos.getMesos();
const [masterUrl, port] = process.argv.slice(2);
const say = (event, fields) => console.log(JSON.stringify({ event, ...fields }));
const task = (command) => ({
  instances: 1,
  resources: { cpus: 0.5, mem: 64, disk: 0, ports: 1 },
  commandInfo: new mesos.CommandInfo(null, null, true, command),
});
const tasks = { one: task("true"), två: task("echo två"), three: task('test -n "$HOST"') };

const scheduler = new Scheduler({
  masterUrl,
  port,
  tasks,
  frameworkName: "npm",
  user: "nobody",
  masterConnectionTimeout: 30,
  logging: { path: ".", fileName: "mesos-framework.log", level: "error" },
});

let unfinished = Object.keys(tasks).length;
let unacknowledged = 0;

scheduler.on("ready", () => scheduler.subscribe());
scheduler.on("update", ({ status }) => {
  if (status.uuid) unacknowledged += 1;
  if (["TASK_STARTING", "TASK_RUNNING"].includes(status.state)) return;
  say("ended", { status });
  unfinished -= 1;
});
scheduler.on("sent_acknowledge", () => {
  unacknowledged -= 1;
  if (unfinished === 0 && unacknowledged === 0) process.exit(0);
});
scheduler.on("error", (error) => {
  console.error(error);
  process.exit(1);
});
