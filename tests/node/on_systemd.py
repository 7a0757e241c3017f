"""The package, under a booted systemd."""

import json
import shlex
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from cases import documented, group
from host import equal, throughout, until
from rig import Rig, ladder, policy

OPTIONS = "--production unit:web --revocable slice:batch"
BUSY = "while :; do sleep 0.1; done"
# Seconds of work when it is free, and many minutes at 0.01 CPUs.
WORK = "i=0; while [ $i -lt 100000 ]; do i=$((i + 1)); done"
JOB = "batch.slice/job.service"
TENTH = "10000 100000"


class Host:
    def __init__(self, rig: Rig) -> None:
        self.rig, self.guest, self.sh = rig, rig.guest, rig.guest.sh

    def start(self, strategies: str, options: str = OPTIONS) -> None:
        self.sh(f"test -e /usr/bin/slackwater || dpkg --install {self.rig.package}")
        self.rig.set_harm(False)
        self.guest.put("/etc/slackwater/config.toml", policy("unit:web", strategies))
        self.guest.put("/etc/default/slackwater", f'SLACKWATER_OPTIONS="{options} --enforce"\n')
        self.sh("systemd-run --unit=web sleep infinity; systemctl start slackwater")

    def define(self, script: str = BUSY, settings: str = "", name: str = "job") -> None:
        """A unit with a file of its own, which asks for no controller."""
        self.guest.put(f"/run/rig/{name}", script)
        unit = f"[Service]\nSlice=batch.slice\nExecStart=sh /run/rig/{name}\n{settings}\n"
        self.guest.put(f"/run/systemd/system/{name}.service", unit)

    def throttle(self, cpus: float = 0.1, script: str = BUSY, settings: str = "") -> None:
        self.define(script, settings)
        self.sh("systemctl start job")
        self.start(ladder(cpus))
        self.rig.set_harm(True)
        self.await_quota(f"{cpus * 100000:.0f} 100000")

    def await_quota(self, quota: str, cgroup: str = JOB) -> None:
        until(f"quota of {quota}", lambda: self.guest.cgroup(f"{cgroup}/cpu.max") == quota)

    def release(self) -> None:
        self.rig.set_harm(False)
        until("release", lambda: not self.sh("find /run/systemd -path '*-undo/*CPUQuota'"))

    def show(self, name: str, unit: str = "job") -> str:
        return self.sh(f"systemctl show --value --property={name} {shlex.quote(unit)}")

    def status(self) -> Any:
        return json.loads(self.sh("slackwater status --output json"))

    def executor(self, name: str) -> Any:
        found = (it for it in self.status()["executors"] if it["executor"]["executor_id"] == name)
        return next(found, {})

    def log(self) -> str:
        return self.sh("journalctl --output=cat --unit=slackwater | tr -s ' '")

    def stop_cleanly(self) -> None:
        self.sh("systemctl stop slackwater")
        equal(self.show("Result", "slackwater"), "success")
        equal(self.guest.leftovers(), "")
        equal(
            self.sh(
                "find /run/systemd -name '50-[A-Z]*.conf' ! -path '*/rig.slice.d/*' -o -name job.service.d"
            ),
            "",
        )


@contextmanager
def scene(rig: Rig) -> Iterator[Host]:
    host = Host(rig)
    try:
        yield host
    except Exception:
        print(host.sh("journalctl --lines=40 --output=cat | cut -c-250"))
        raise
    finally:
        host.sh(r"""
            set +e
            systemctl disable --now slackwater
            systemctl kill --signal=KILL batch.slice 'a\x2db.slice'
            systemctl stop web batch.slice 'a\x2db.slice'
            rm -rf /run/systemd/system/* /run/systemd/system.control /etc/systemd/system.control
            rm -rf /run/slackwater /run/systemd/slackwater-undo /run/rig
            systemctl reset-failed
            journalctl --rotate --vacuum-files=1; rm -f /var/log/journal/*/*@*
        """)


case = group("systemd", scene)


@case
def a_limit_is_a_runtime_property_that_outlasts_a_reload_and_leaves_nothing(host: Host) -> None:
    host.throttle()
    equal(host.show("CPUQuotaPerSecUSec"), "100ms")
    equal(host.guest.cgroup("batch.slice/cpu.idle"), "1")
    host.sh("systemctl daemon-reload; systemctl daemon-reexec")
    throughout(4, "the quota", lambda: host.guest.cgroup(f"{JOB}/cpu.max") == TENTH)
    equal(host.status()["counts"], {"drifts": 0, "failures": 0})
    host.stop_cleanly()
    equal(
        [host.show("CPUQuotaPerSecUSec"), host.show("CPUWeight", "batch.slice")],
        ["infinity", "[not set]"],
    )


@case
def the_owners_own_runtime_properties_come_back(host: Host) -> None:
    host.define()
    host.sh("systemctl start job; systemctl set-property --runtime job CPUQuota=80%")
    host.sh("systemctl set-property --runtime batch.slice CPUWeight=30")
    drop_ins = "grep -r . /run/systemd/system.control | sort"
    before = host.sh(drop_ins)
    host.start(ladder(0.1))
    host.rig.set_harm(True)
    until("throttle", lambda: host.show("CPUQuotaPerSecUSec") == "100ms")
    host.sh("systemctl stop slackwater")
    equal(host.sh(drop_ins), before)
    equal(
        [host.guest.cgroup(it) for it in (f"{JOB}/cpu.max", "batch.slice/cpu.weight")],
        ["80000 100000", "30"],
    )


@case
def restore_undoes_what_a_killed_sidecar_set(host: Host) -> None:
    host.throttle()
    host.sh(
        "systemctl kill --signal=STOP slackwater; systemctl kill --signal=KILL slackwater; systemctl stop slackwater"
    )
    assert "restored /sys/fs/cgroup/batch.slice/job.service/cpu.max" in host.log()
    equal(host.guest.leftovers(), "")
    equal(host.show("CPUQuotaPerSecUSec"), "infinity")


@case
def restore_leaves_a_property_that_the_owner_has_since_set_to_our_value(host: Host) -> None:
    host.throttle()
    until(
        "systemd's answer",
        lambda: host.sh("grep -A1 '\"ours\": \\[' /run/systemd/slackwater-undo/job*"),
    )
    host.sh("""
        systemctl kill --signal=STOP slackwater
        systemctl set-property --runtime job CPUQuota=10%
        systemctl set-property batch.slice CPUWeight=idle
        systemctl kill --signal=KILL slackwater; systemctl stop slackwater
    """)
    equal(
        [host.guest.cgroup(it) for it in (f"{JOB}/cpu.max", "batch.slice/cpu.idle")], [TENTH, "1"]
    )
    equal(host.show("CPUQuotaPerSecUSec"), "100ms")
    equal(
        host.sh("find /run/systemd /etc/systemd -name '50-[A-Z]*.conf' ! -path '*/rig.slice.d/*' -o -path '*-undo/*'").split(),
        ["/run/systemd/system.control/job.service.d/50-CPUQuota.conf",
         "/etc/systemd/system.control/batch.slice.d/50-CPUWeight.conf"],
    )  # fmt: skip


@case
def what_the_owner_sets_during_a_throttle_holds_after_it(host: Host) -> None:
    host.throttle()
    host.sh("systemctl set-property --runtime job CPUQuota=60%")
    until("second throttle", lambda: host.show("CPUQuotaPerSecUSec") == "100ms")
    host.release()
    host.await_quota("60000 100000")
    equal(host.status()["counts"]["drifts"], 1)


@case
def a_unit_file_edited_during_a_throttle_holds_after_it(host: Host) -> None:
    host.throttle()
    host.define(settings="CPUQuota=70%")
    host.sh("systemctl daemon-reload")
    equal(host.guest.cgroup(f"{JOB}/cpu.max"), TENTH)
    host.release()
    host.await_quota("70000 100000")


@case
def a_unit_file_edited_before_a_throttle_and_reloaded_during_it_holds_after_it(host: Host) -> None:
    host.define()
    host.sh("systemctl start job")
    host.define(settings="CPUQuota=70%")
    host.start(ladder(0.1))
    host.rig.set_harm(True)
    until("throttle", lambda: host.show("CPUQuotaPerSecUSec") == "100ms")
    host.sh("systemctl daemon-reload")
    host.release()
    host.await_quota("70000 100000")


@case
def a_restarted_unit_inherits_no_limit(host: Host) -> None:
    host.throttle()
    host.sh("systemctl restart job")
    host.await_quota(TENTH)
    host.release()
    assert host.guest.cgroup(f"{JOB}/cpu.max") in ("", "max 100000")
    host.stop_cleanly()


@case
def a_throttled_unit_that_is_told_to_stop_gets_to_clean_up(host: Host) -> None:
    script = f"trap '{WORK}; touch /run/rig/clean; exit 0' TERM; {BUSY}"
    host.throttle(0.01, script, "TimeoutStopSec=60")
    host.sh("systemctl stop job")
    equal(host.show("Result"), "success")
    host.sh("test -e /run/rig/clean")
    equal(host.status()["counts"], {"drifts": 0, "failures": 0})
    host.stop_cleanly()


@case
def a_frozen_unit_that_is_told_to_stop_gets_to_run_its_stop_command(host: Host) -> None:
    host.define(settings="TimeoutStopSec=30\nExecStop=touch /run/rig/clean")
    host.sh("systemctl start job")
    host.start(ladder(0.1, patience="15s"))
    host.rig.set_harm(True)
    until("freeze", lambda: host.guest.cgroup(f"{JOB}/cgroup.freeze") == "1")
    host.sh("systemctl stop job; test -e /run/rig/clean")
    assert "skipped freeze" in host.log(), "the freeze ran its course"
    host.stop_cleanly()


@case
def a_unit_is_not_held_while_it_starts_but_a_oneshot_is(host: Host) -> None:
    host.define(name="once", settings="Type=oneshot\nTimeoutStartSec=1h")
    script = "while [ ! -e /run/rig/go ]; do sleep 0.1; done; systemd-notify --ready; "
    host.define(script + BUSY, "Type=notify\nNotifyAccess=all\nTimeoutStartSec=10min")
    host.sh("systemctl start --no-block job once")
    host.start(ladder(0.1))
    host.rig.set_harm(True)
    host.await_quota(TENTH, "batch.slice/once.service")
    throughout(5, "no quota", lambda: host.guest.cgroup(f"{JOB}/cpu.max") == "max 100000")
    equal(host.guest.cgroup("batch.slice/cpu.idle"), "1")
    host.sh("touch /run/rig/go")
    host.await_quota(TENTH)


@case
def units_that_come_and_go_are_never_reapplied(host: Host) -> None:
    host.throttle()
    for index in range(5):
        host.sh(f"systemd-run --unit=brief{index} --slice=batch -p CPUWeight=50 sh -c '{BUSY}'")
        host.await_quota(TENTH, f"batch.slice/brief{index}.service")
        host.sh(f"systemctl {'kill' if index % 2 else 'stop'} brief{index}")
    host.sh("systemctl stop job")
    until("last departure", lambda: len(host.status()["executors"]) == 1)
    equal(host.status()["counts"], {"drifts": 0, "failures": 0})
    host.stop_cleanly()


@case
def no_limit_is_claimed_where_systemd_keeps_the_controller_off(host: Host) -> None:
    def doctor(prefix: str = "") -> Any:
        lines = map(json.loads, host.sh(f"{prefix} slackwater doctor --output json").splitlines())
        return next(it for it in lines if it["name"] == "throttle")

    host.define()
    host.sh("systemctl start job")
    host.start(ladder(0.1))
    assert doctor()["available"]
    out_of_reach = doctor("systemd-run --pipe --quiet -p ReadOnlyPaths=/run/systemd")
    assert not out_of_reach["available"] and "batch.slice" in out_of_reach["detail"], out_of_reach

    host.guest.put("/run/systemd/system/batch.slice", "[Slice]\nDisableControllers=cpu\n")
    host.sh("systemctl daemon-reload")
    assert not doctor()["available"], doctor()
    host.rig.set_harm(True)
    until("failed throttle", lambda: host.executor(JOB)["failed"])
    equal([it["file"] for it in host.status()["limits"] if it["file"] == "cpu.max"], [])
    host.stop_cleanly()


@case
def a_release_does_not_wait_for_a_systemd_that_is_stuck(host: Host) -> None:
    host.throttle()
    # PID 1 answers nobody while a generator runs.
    stuck = "#!/bin/sh\nwhile [ -e /run/rig/stuck ]; do sleep 0.2; done\n"
    host.guest.put("/etc/systemd/system-generators/stuck", stuck)
    host.guest.put("/run/rig/stuck", "")
    host.sh(
        "chmod +x /etc/systemd/system-generators/stuck; systemctl daemon-reload >/dev/null 2>&1 &"
    )
    try:
        until("stuck systemd", lambda: host.sh("pgrep --exact stuck"))
        began = time.monotonic()
        host.rig.set_harm(False)
        host.await_quota("max 100000")
        host.rig.set_harm(True)
        host.await_quota(TENTH)
        assert time.monotonic() - began < 45, "systemd gives up on a generator by itself"
    finally:
        host.sh("rm /etc/systemd/system-generators/stuck /run/rig/stuck")
    host.stop_cleanly()


@case
def a_backslash_in_the_options_survives(host: Host) -> None:
    host.sh(rf"systemd-run --unit=job --slice='a\x2db' sh -c '{BUSY}'")
    host.start(ladder(0.1), r"--production 'unit:web' --revocable slice:a\x2db")
    host.rig.set_harm(True)
    host.await_quota(TENTH, r"a\x2db.slice/job.service")
    host.stop_cleanly()


@case
def the_docs_lead_from_apt_install_to_a_measured_slowdown_and_a_kill(host: Host) -> None:
    def follow(block: str) -> str:
        return host.sh('sudo() { "$@"; }\n' + block.replace("deploy/build-deb\n", ""))

    host.sh(f"test -e {host.rig.package}; dpkg --purge slackwater")
    follow(documented("systemd.md", "Install")[0])
    start, measure, enforce, hog = documented("systemd.md", "Try it")
    assert "batch.slice/job.service: revocable" in follow(start)
    follow(measure)

    def slowdown() -> Any:
        found = host.executor("system.slice/web.service").get("slowdown", {})
        return found if found.get("low", 0) > 0 else None

    print("  slowdown:", until("measured slowdown", slowdown, 600))
    follow(enforce)
    follow(hog)
    until("kill", lambda: "done kill batch.slice/hog.service" in host.log(), 300)
    equal(host.show("Result", "hog"), "signal")
    equal(host.show("ActiveState", "web"), "active")
    host.sh("apt-get --yes purge slackwater")
    equal(host.guest.leftovers(), "")
