"""The image and the chart, under a real kubelet. Cases share one release, unless they remove it."""

import json
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from cases import documented, group
from cluster import BUSYBOX, IMAGE, NODE
from host import Failed, equal, throughout, until
from rig import Rig, ladder, policy

BUSY = "while :; do sleep 0.1; done"
# Seconds of work when it is free, and many minutes at 0.01 CPUs.
WORK = "i=0; while [ $i -lt 30000 ]; do i=$((i + 1)); done"
CHART = "slackwater deploy/helm/slackwater --namespace slackwater --wait --timeout 5m"
VALUES = {
    "image": {"repository": IMAGE},
    # The emulated kubelet takes all the CPU time that it is let have.
    "resources": {"requests": {"cpu": "400m"}},
    "extraArgs": ["--publish-every=2s"],
    "extraVolumes": [{"name": "rig", "hostPath": {"path": "/run/rig"}}],
    "extraVolumeMounts": [{"name": "rig", "mountPath": "/run/rig"}],
    # A pod takes the guest many seconds, so the CronJob runs only when a case asks.
    "lapse": {"schedule": "0 0 29 2 *"},
}
# What an operator sees; the namespace's own objects and the Events aside.
OBJECTS = (
    "all,configmaps,secrets,leases,serviceaccounts,roles,rolebindings,networkpolicies,resourcequotas,"
    "clusterroles,clusterrolebindings,validatingadmissionpolicies,validatingadmissionpolicybindings"
)
REQUEST = {"requests": {"cpu": "100m"}}
THROTTLING = policy("shop", ladder(0.01) + "[estimator]\nhold = \"1s\"\n")
EVICTING = policy("shop", '[[strategy]]\nname = "evict"\ntype = "kill_all"\n')


class Node:
    def __init__(self, rig: Rig) -> None:
        self.rig, self.guest, self.cluster = rig, rig.guest, rig.cluster
        self.sh, self.kubectl, self.get = self.cluster.sh, self.cluster.kubectl, self.cluster.get

    def helm(self, verb: str, **values: object) -> None:
        self.sh(f"helm {verb} {CHART} --values -", json.dumps(VALUES | values))

    def enforce(self, text: str = THROTTLING) -> None:
        """Returns once the sidecar enforces this policy."""
        if not self.get("-n=slackwater", "daemonset/slackwater"):
            self.helm("upgrade --install", mode="enforce", policy=text)
        elif (
            self.get("-n=slackwater", "configmap/slackwater-policy")["data"]["config.toml"] != text
        ):
            reloads = self.log().count(" reloaded ")
            self.set_policy(text)
            until("reload", lambda: self.log().count(" reloaded ") > reloads)
        until("enforcing sidecar", lambda: self.status()["enforcing"])

    def set_policy(self, text: str) -> None:
        patch = json.dumps({"data": {"config.toml": text}})
        self.kubectl("-n=slackwater", "patch", "configmap/slackwater-policy", "-p", patch)

    def uninstall(self) -> None:
        self.sh("helm uninstall slackwater --namespace slackwater --ignore-not-found --wait")
        until("end of the sidecar", lambda: not self.sidecars())

    def start(self, name: str, script: str = BUSY, *, grace: int = 1, **container: object) -> None:
        """Revocable, if its name begins with "job"."""
        labels = {"name": name} | (
            {"slackwater/revocable": "true"} if name.startswith("job") else {}
        )
        work = {
            "name": "work",
            "image": BUSYBOX,
            "imagePullPolicy": "Never",
            "command": ["sh", "-c", script],
        } | container
        spec = {
            "containers": [work],
            "terminationGracePeriodSeconds": grace,
            "enableServiceLinks": False,
        }
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": labels}}
        self.kubectl("create", "-f", "-", stdin=json.dumps(pod | {"spec": spec}))
        self.kubectl("wait", "--for=condition=Ready", "--timeout=180s", f"pod/{name}")

    def throttle(self, script: str = BUSY, *, grace: int = 1, **container: object) -> None:
        self.enforce()
        self.start("job", script, grace=grace, **container)
        self.rig.set_harm(True)
        until("throttle", self.is_throttled)

    def cgroup(self, pod: Any) -> str:
        tier = f"kubepods-{pod['status']['qosClass'].lower()}"
        return f"kubepods.slice/{tier}.slice/{tier}-pod{pod['metadata']['uid'].replace('-', '_')}.slice"

    def setting(self, file: str, name: str = "job") -> str:
        return self.guest.cgroup(f"{self.cgroup(self.get('pod', name))}/{file}")

    def is_throttled(self, name: str = "job") -> bool:
        return self.setting("cpu.max", name) == "1000 100000"

    def is_free(self) -> bool:
        return self.setting("cpu.max") == "max 100000"

    def items(self, *what: str) -> Any:
        return json.loads(self.kubectl("get", "-o=json", *what))["items"]

    def sidecars(self) -> Any:
        return self.items("-n=slackwater", "pods", "-l=app.kubernetes.io/name=slackwater")

    def status(self) -> Any:
        address = self.sidecars()[0]["status"].get("podIP")
        return json.loads(self.guest.sh(f"curl -sSf -m 20 {address}:9747/status"))

    def executors(self) -> dict[str, Any]:
        return {it["executor"]["executor_id"]: it for it in self.status()["executors"]}

    def log(self) -> str:
        return self.kubectl("-n=slackwater", "logs", "daemonset/slackwater")

    def events(self, name: str, reason: str) -> list[str]:
        found = self.items(
            "events", "-A", f"--field-selector=involvedObject.name={name},reason={reason}"
        )
        return [it["message"] for it in found]

    def offer(self, where: str = "allocatable") -> dict[str, str]:
        resources = self.get("node", NODE)["status"][where]
        return {
            name: amount for name, amount in resources.items() if name.startswith("slackwater/")
        }

    def await_withdrawal(self) -> None:
        until("withdrawal", lambda: not (self.offer() or self.offer("capacity")))

    def leftovers(self) -> list[str]:
        """But for what the kubelet and runc set: no quota, its period, and all pods' limit."""
        theirs = re.compile(r"CPUQuota=$|\.scope\.d/.*PeriodSec=100ms$|/kubepods\.slice\.d/")
        return [it for it in self.guest.leftovers().splitlines() if not theirs.search(it)]


@contextmanager
def scene(rig: Rig) -> Iterator[Node]:
    node = Node(rig)
    rig.set_harm(False)
    if not node.get("namespace/slackwater"):
        node.kubectl("create", "namespace", "slackwater")
    if not node.get("pod/shop"):
        node.start("shop", "sleep 999999", resources=REQUEST)
    try:
        yield node
    except Exception:
        with suppress(Failed):
            print(node.sh("kubectl get pods -A; kubectl get events -A | tail -15 | cut -c-250"))
            print(node.sh("kubectl -n slackwater logs ds/slackwater --tail=30 | cut -c-300"))
        raise
    finally:
        rig.set_harm(False)
        node.sh(f"""
            kubectl delete pods,poddisruptionbudgets,events -l 'name != shop'
            kubectl -n slackwater delete configmap slackwater-pause --ignore-not-found
            kubectl label node {NODE} slackwater/mode-
        """)


case = group("kubernetes", scene)


@case
def the_image_needs_no_shell_and_its_own_pod_is_no_victim(node: Node) -> None:
    node.enforce()
    node.start("idler", "sleep 999999")
    node.start("job")
    until("arrival", lambda: "job" in node.executors())
    classes = {name: it["class"] for name, it in node.executors().items()}
    equal(classes, {"shop": "production", "job": "revocable"})
    # It has the least weight already.
    assert not node.events("job", "Demoting") and not node.executors()["job"]["state"]["demoted"]
    inside = "kubectl -n slackwater exec daemonset/slackwater --"
    assert "shop (default): production" in node.sh(f"{inside} slackwater status")
    assert "executable file not found" in node.sh(f"! {inside} sh -c true 2>&1")


@case
def a_throttled_pod_that_is_deleted_gets_to_clean_up(node: Node) -> None:
    node.throttle(f"trap '{WORK}; echo clean; exit' TERM; {BUSY}", grace=90)
    assert "clean" in node.sh("kubectl logs -f job & sleep 5; kubectl delete pod job; wait")


@case
def a_pod_starts_and_serves_exec_and_its_probes_while_the_harm_lasts(node: Node) -> None:
    node.enforce()
    node.rig.set_harm(True)
    probe = {"periodSeconds": 30, "timeoutSeconds": 15, "failureThreshold": 1}
    node.start(
        "job",
        f"touch /ok; httpd -p 8080 -h /; {BUSY}",
        readinessProbe=probe | {"httpGet": {"path": "/ok", "port": 8080}, "failureThreshold": 3},
        livenessProbe=probe | {"exec": {"command": ["cat", "/ok"]}, "initialDelaySeconds": 20},
    )
    until("throttle", node.is_throttled)
    earlier = node.events("job", "Unhealthy")
    equal(node.sh("timeout 20 kubectl exec job -- echo through"), "through")
    until("throttle after the exec", node.is_throttled)
    throughout(70, "no failed probe", lambda: node.events("job", "Unhealthy") == earlier)
    equal(node.get("pod/job")["status"]["containerStatuses"][0]["restartCount"], 0)
    until("throttle after the probes", node.is_throttled)


@case
def a_label_chooses_the_mode_and_one_object_pauses_the_fleet(node: Node) -> None:
    node.throttle()
    node.sh("kubectl -n slackwater create configmap slackwater-pause")
    until("pause", node.is_free, 20)
    throughout(5, "the pause", node.is_free)
    node.sh("kubectl -n slackwater delete configmap slackwater-pause")
    until("throttle after the pause", node.is_throttled)

    node.sh(f"kubectl label node {NODE} slackwater/mode=observe")
    until("observing sidecar", lambda: not node.status()["enforcing"])
    assert node.is_free()
    node.await_withdrawal()
    node.sh(f"kubectl label node {NODE} slackwater/mode-")
    until("throttle without the label", node.is_throttled)

    node.set_policy("[[strategy]]\ntype = 'nonsense'")
    try:
        until("Event", lambda: node.events("slackwater-policy", "PolicyRefused"))
        throughout(3, "the old policy", node.is_throttled)
    finally:
        node.set_policy(THROTTLING)
    equal([it["restartCount"] for it in node.sidecars()[0]["status"]["containerStatuses"]], [0])


@case
def a_pods_own_figure_is_read_at_its_address_and_answered(node: Node) -> None:
    node.enforce(THROTTLING + "[pods]\nfigures = true\n")
    node.start("api", "echo 'wait 1' >/metrics; httpd -f -p 9100 -h /", resources=REQUEST)
    node.start("job")
    node.sh("kubectl annotate pod api slackwater/figure-{port=9100,metric=wait,at-most=2}")
    until("figure", lambda: node.executors()["api"]["signals"].get("pod_figure") == 0.5)
    assert node.is_free()
    node.sh("kubectl exec api -- sh -c 'echo wait 6 >/metrics'")
    assert "pod_figure of api" in until("Event", lambda: node.events("job", "Throttling"))[0]
    until("throttle", node.is_throttled)
    node.sh("kubectl annotate pod api --overwrite slackwater/figure-port=none")
    until("complaint", lambda: node.events("api", "BadAnnotation"))


@case
def an_eviction_that_is_refused_spends_no_kill_budget(node: Node) -> None:
    node.enforce(EVICTING + '[guard]\nmax_kills = 1\nwindow = "1h"\n')
    node.start("job")
    node.sh("kubectl create poddisruptionbudget keep --selector name=job --min-available 1")
    node.rig.set_harm(True)
    until("refusal", lambda: node.events("job", "EvictionFailed"))
    node.sh("kubectl delete poddisruptionbudget keep")
    until("eviction", lambda: not node.get("pod/job"))


@case
def memory_is_judged_at_the_pods_limit_and_its_kill_waits_for_no_grace_period(node: Node) -> None:
    short = '[source]\ninterval = "200ms"\n[[detector]]\nname = "short"\ntype = "low_memory"\nmin_available = 0.3\n'
    node.enforce(short + '[[strategy]]\nname = "free"\ntype = "largest_memory"\n')
    # Most of what is allocatable, and a third of the guest's memory.
    node.start("job", "sleep 10; dd if=/dev/zero of=/dev/null bs=600M; sleep 999999", grace=3600)
    assert "kubepods" in until("eviction", lambda: node.events("job", "Evicting"))[0]
    until("end of the pod", lambda: not node.get("pod/job"), 60)


@case
def slack_comes_from_allocatable_and_holds_the_pod_that_takes_it(node: Node) -> None:
    node.enforce()
    asked = {"limits": {"slackwater/millicpus": "200", "slackwater/mebibytes": "64"}}

    def offered(name: str) -> int:
        return int(node.offer().get(f"slackwater/{name}", "0").replace("k", "000"))

    until("offer", lambda: offered("millicpus") >= 200 and offered("mebibytes") >= 64)
    # Of the guest's two CPUs and 2 GiB.
    throughout(
        10, "allocatable", lambda: offered("millicpus") <= 1000 and offered("mebibytes") < 800
    )
    try:
        node.start("unlabelled", resources=asked)
    except Failed as refusal:
        assert "needs the label" in str(refusal), refusal
    assert not node.get("pod/unlabelled")
    node.start("job", resources=asked)
    until("ceiling", lambda: node.setting("memory.max") == str(64 << 20))
    until("quota", lambda: node.setting("cpu.max") == "20000 100000")
    # systemd rewrites all of a unit's files whenever one property changes.
    node.rig.set_harm(True)
    until("throttle", node.is_throttled)
    throughout(5, "the ceiling", lambda: node.setting("memory.max") == str(64 << 20))
    equal(node.status()["counts"]["drifts"], 0)


@case
def deleting_the_daemonset_lifts_the_limits_and_withdraws_the_offer(node: Node) -> None:
    node.enforce()
    until("offer", lambda: node.offer("capacity"))
    node.throttle()
    node.sh("kubectl -n slackwater delete daemonset slackwater --cascade=foreground")
    node.await_withdrawal()
    equal(node.leftovers(), [])


@case
def an_offer_that_nobody_renews_lapses(node: Node) -> None:
    node.enforce()
    until("offer", lambda: node.offer("capacity"))
    [pod] = node.sidecars()
    cgroup = f"/sys/fs/cgroup/{node.cgroup(pod)}"
    node.guest.sh(f"echo 1 >{cgroup}/cgroup.freeze")
    node.sh("kubectl -n slackwater delete daemonset slackwater")
    node.sh(f"kubectl -n slackwater delete pod {pod['metadata']['name']} --force")
    node.guest.sh(f"echo 1 >{cgroup}/cgroup.kill; echo 0 >{cgroup}/cgroup.freeze")

    def run_the_cron_job() -> None:
        name = f"lapse-{time.time_ns()}"
        # The CronJob would delete a Job of its own before it could be waited for.
        job = node.get("-n=slackwater", "cronjob/slackwater-lapse")["spec"]["jobTemplate"]
        job |= {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}}
        node.kubectl("-n=slackwater", "create", "-f", "-", stdin=json.dumps(job))
        node.sh(f"""
            kubectl -n slackwater wait --for=condition=Complete --timeout=180s job/{name}
            kubectl -n slackwater delete job {name}
        """)

    run_the_cron_job()
    assert node.offer("capacity"), "it has gone before its Lease ran out"
    long_ago = json.dumps({"spec": {"renewTime": "2020-01-01T00:00:00.000000Z"}})
    node.kubectl("-n=slackwater", "patch", "lease", NODE, "-p", long_ago)
    run_the_cron_job()
    node.await_withdrawal()


@case
def install_upgrade_rollback_and_uninstall_leave_nothing_behind(node: Node) -> None:
    node.uninstall()
    objects = f"kubectl -n slackwater get {OBJECTS} -o name"
    before = node.sh(objects)
    assert "slackwater" not in before, before
    node.start("job")
    node.rig.set_harm(True)
    node.helm("install", policy=THROTTLING)
    until("dry run", lambda: "would throttle" in node.log())
    assert node.is_free() and not node.offer()
    node.helm("upgrade", mode="enforce")
    until("throttle", node.is_throttled)
    node.helm("upgrade")
    assert node.status()["enforcing"], "an upgrade that names no mode has dropped it"
    edited = THROTTLING + "# edited"
    node.helm("upgrade", policy=THROTTLING)
    node.set_policy(edited)
    node.sh(f"helm upgrade {CHART} --reuse-values --set mode=enforce")
    equal(node.get("-n=slackwater", "configmap/slackwater-policy")["data"]["config.toml"], edited)
    node.sh("helm rollback slackwater 1 --namespace slackwater --wait")
    until("observing sidecar", lambda: node.is_free() and not node.offer("capacity"))
    node.sh(f"kubectl label node {NODE} slackwater/mode=enforce")
    node.rig.set_harm(False)
    until("offer", lambda: node.offer("capacity"))
    node.rig.set_harm(True)
    until("throttle by the label", node.is_throttled)
    node.uninstall()
    node.await_withdrawal()
    until("end of every object", lambda: node.sh(objects) == before)
    equal(node.leftovers(), [])


@case
def the_released_manifests_flags_still_work(node: Node) -> None:
    node.uninstall()
    # Their janitor is a shell script.
    node.cluster.load_with_busybox(f"{IMAGE}:shell", node.cluster.image)
    node.guest.put(
        "/run/slackwater/rig.toml", THROTTLING.replace("/run/rig", "/proc/1/root/run/rig")
    )
    released = "fixtures/released-manifests"
    flags = (
        "- --kubernetes\\n            - --enforce\\n            - --config=/run/slackwater/rig.toml"
    )
    edits = f"-e 's|slackwater:0.1.0|{IMAGE}:shell|' -e 's|- --kubernetes|{flags}|'"
    node.sh(f"kubectl apply -f {released}/account.yaml -f {released}/enforce.yaml")
    try:
        node.sh(f"sed {edits} {released}/daemonset.yaml | kubectl apply -f -")
        node.sh("kubectl -n slackwater rollout status daemonset/slackwater --timeout=5m")
        node.start("job")
        node.rig.set_harm(True)
        until("throttle", node.is_throttled)
        until("Event", lambda: node.events("job", "Throttling"))
    finally:
        node.sh(f"""
            kubectl -n slackwater delete daemonset slackwater --cascade=foreground
            kubectl delete -f {released}/enforce.yaml
            kubectl delete clusterrole,clusterrolebinding slackwater-observe
            kubectl -n slackwater delete serviceaccount slackwater
        """)
        node.guest.sh("rm /run/slackwater/rig.toml")
    node.await_withdrawal()
    equal(node.leftovers(), [])


@case
def the_docs_lead_from_helm_install_to_a_measured_slowdown_and_an_eviction(node: Node) -> None:
    node.uninstall()
    node.sh("kubectl delete namespace slackwater")
    node.sh(documented("kubernetes.md", "Install")[1])
    try:
        measure, status, enforce, grow = documented("kubernetes.md", "Try it")
        node.sh(measure)

        def slowdown() -> Any:
            found = node.executors().get("web", {}).get("slowdown") or {}
            return found if found.get("low", 0) > 0 else None

        print("  slowdown:", until("measured slowdown", slowdown, 600))
        assert "web (default): production" in node.sh(status)
        node.sh(enforce)
        until("demotion", lambda: node.events("antagonist", "Demoting"))
        assert "Evicting" in node.sh(grow)
    finally:
        node.uninstall()
