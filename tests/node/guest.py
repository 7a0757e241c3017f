"""An emulated Debian 13. It can reach the API server on the host's loopback, and nothing else."""

import base64
import shlex
from contextlib import ExitStack
from pathlib import Path

from host import INSTALLED, free_ports, run, serve, until

ADDRESS = "10.0.2.15"
# The first address of the services' range, so that pods find the API server with no kube-proxy.
SERVICES, API_ADDRESS = "10.0.2.96/28", "10.0.2.97"

# In a slice of its own, so that the rig's commands are nobody's executor and always get a CPU.
SSH_DROP_IN = f"""
[Service]
Slice=rig.slice
Nice=-10
ExecStartPre=modprobe virtio_net
ExecStartPre=ip address replace {ADDRESS}/24 dev eth0
ExecStartPre=ip link set eth0 up
ExecStartPre=ip route replace default via 10.0.2.2
ExecStart=
ExecStart=/usr/sbin/sshd -D -o UsePAM=no
"""
MASKED = ("containerd.service", "serial-getty@ttyS0.service", "getty.target", "timers.target")
# They are most of the time that a reload takes. The one that stays applies the settings above.
FEWER_GENERATORS = """
mkdir -p /etc/systemd/system-generators
for name in $(ls /usr/lib/systemd/system-generators | grep -v debug); do
    ln -s /dev/null "/etc/systemd/system-generators/$name"
done
"""


def credential(name: str, text: str) -> tuple[str, str]:
    encoded = base64.b64encode(text.encode()).decode()
    return "-smbios", f"type=11,value=io.systemd.credential.binary:{name}={encoded}"


class Guest:
    def __init__(self, stack: ExitStack, scratch: Path) -> None:
        ssh_port, self.api_port, self.kubelet_port = free_ports(3)
        key, disk, console = scratch / "key", scratch / "disk.qcow2", scratch / "console.log"
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
        run("qemu-img", "create", "-f", "qcow2", "-F", "raw", "-b", INSTALLED / "base.raw", disk)
        network = [
            "user,model=virtio-net-pci,restrict=on,ipv6=off",
            f"hostfwd=tcp:127.0.0.1:{ssh_port}-:22",
            f"hostfwd=tcp:127.0.0.1:{self.kubelet_port}-:{self.kubelet_port}",
            f"guestfwd=tcp:{API_ADDRESS}:443-cmd:socat - TCP:127.0.0.1:{self.api_port}",
        ]
        kernel = [
            "root=/dev/vda rw console=ttyS0 quiet panic=-1 net.ifnames=0 fsck.mode=skip apparmor=0",
            "mitigations=off cryptomgr.notests tsc=reliable init_on_alloc=0 systemd.hostname=localhost",
            *(f"systemd.mask={unit}" for unit in MASKED),
        ]
        self.qemu = serve(
            stack, console, "qemu-system-x86_64", "-machine", "q35", "-accel", "tcg,thread=multi",
            "-smp", "2", "-m", "2048", "-no-reboot", "-display", "none", "-monitor", "none",
            "-serial", "stdio", "-nic", ",".join(network), "-device", "virtio-rng-pci",
            "-drive", f"file={disk},if=virtio,cache=unsafe", "-append", " ".join(kernel),
            "-kernel", INSTALLED / "vmlinuz", "-initrd", INSTALLED / "initrd",
            *credential("ssh.authorized_keys.root", key.with_suffix(".pub").read_text()),
            *credential("systemd.unit-dropin.ssh.service", SSH_DROP_IN),
        )  # fmt: skip
        options = {
            "IdentityFile": key, "IdentitiesOnly": "yes", "BatchMode": "yes", "LogLevel": "ERROR",
            "UserKnownHostsFile": scratch / "hosts", "StrictHostKeyChecking": "accept-new",
            "ControlMaster": "auto", "ControlPath": scratch / "ssh", "ControlPersist": "yes",
            "ConnectTimeout": 20, "Port": ssh_port,
        }  # fmt: skip
        self.ssh = [
            "ssh",
            "-F",
            "none",
            *(f"-o{k}={v}" for k, v in options.items()),
            "root@127.0.0.1",
        ]

        def is_up() -> str:
            assert self.qemu.poll() is None, f"QEMU has ended:\n{console.read_text()}"
            return self.sh("echo up")

        until("boot", is_up, 600)
        self.sh(FEWER_GENERATORS)

    def sh(self, script: str, stdin: str | bytes = "") -> str:
        """Stops at the first command that fails."""
        return run(*self.ssh, f"set -e\n{script}", stdin=stdin)

    def put(self, path: str, content: str | bytes) -> None:
        """All at once, since the sidecar may be reading it."""
        quoted = shlex.quote(path)
        self.sh(f"install -D -m 644 /dev/stdin {quoted}.new; mv {quoted}.new {quoted}", content)

    def cgroup(self, path: str) -> str:
        """The text of a cgroup's file, which is empty if there is none."""
        return self.sh(f"cat /sys/fs/cgroup/{shlex.quote(path)} 2>/dev/null || true")

    def leftovers(self) -> str:
        """Whatever a sidecar could have left in the kernel or in systemd."""
        return self.sh(r"""
            cd /sys/fs/cgroup
            grep -rsx 1 --include=cpu.idle --include=cgroup.freeze . || true
            grep -rs '^[0-9]' --include=cpu.max --include=memory.high --include=io.max . || true
            grep -rsE '^(CPUQuota|CPUWeight=idle|AllowedCPUs|Memory(High|Max))' --include='50-*.conf' \
                /run/systemd/transient /run/systemd/system.control /etc/systemd/system.control || true
            find /run/systemd/slackwater-undo /run/slackwater/journal.json -type f 2>/dev/null || true
        """)
