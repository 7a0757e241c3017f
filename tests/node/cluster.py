"""A cluster of one node: the control plane on the host's loopback, and the kubelet in the guest."""

import json
import secrets
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from guest import ADDRESS, API_ADDRESS, SERVICES, Guest
from host import INSTALLED, ROOT, free_ports, run, serve, until

# The API server reaches a kubelet by its node's name, and QEMU forwards the port from there.
NODE = "localhost"
PODS = "10.88.0.0/24"
IMAGE, BUSYBOX = "localhost/slackwater", "busybox:latest"

CONTAINERD = """
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:rig"
disable_apparmor = true
cni.bin_dir = "/usr/lib/cni"
containerd.runtimes.runc = { runtime_type = "io.containerd.runc.v2", options.SystemdCgroup = true }
"""
NETWORK = {
    "cniVersion": "1.0.0",
    "name": "pods",
    "plugins": [{
        "type": "bridge", "bridge": "cni0", "isDefaultGateway": True,
        "ipam": {"type": "host-local", "ranges": [[{"subnet": PODS}]]},
    }],
}  # fmt: skip
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "authentication": {"x509": {"clientCAFile": "/etc/kubernetes/ca.crt"}},
    "authorization": {"mode": "AlwaysAllow"},
    "cgroupDriver": "systemd",
    "systemReserved": {"cpu": "1", "memory": "1200Mi"},
    "evictionHard": {"memory.available": "1Mi"},
    "makeIPTablesUtilChains": False,
    "resolvConf": "",
    "clusterDNS": ["127.0.0.1"],
    # So that a changed ConfigMap or node shows soon.
    "syncFrequency": "10s",
}


def kubeconfig(server: str, authority: str | Path, token: str) -> str:
    return json.dumps({
        "clusters": [{"name": "rig", "cluster": {"server": server, "certificate-authority": str(authority)}}],
        "users": [{"name": "rig", "user": {"token": token}}],
        "contexts": [{"name": "rig", "context": {"cluster": "rig", "user": "rig"}}],
        "current-context": "rig",
    })  # fmt: skip


class Cluster:
    def __init__(self, stack: ExitStack, scratch: Path, guest: Guest, binary: Path) -> None:
        self.scratch, self.guest = scratch, guest
        self.config, self.certificate = scratch / "kubeconfig", scratch / "ca.crt"
        node_token = secrets.token_hex()
        self.start_control_plane(stack, node_token)
        self.start_containerd()
        self.load_other_images()
        self.load_slackwater(binary)
        self.start_kubelet(node_token)

    def start_control_plane(self, stack: ExitStack, node_token: str) -> None:
        scratch, admin_token, key = self.scratch, secrets.token_hex(), self.scratch / "ca.key"
        # One key serves the authority, the server, its calls to the kubelet and the accounts' tokens.
        run(
            "openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=rig-ca",
            "-keyout", key, "-out", self.certificate,
        )  # fmt: skip
        own = scratch / "server.crt"
        run(
            "openssl", "req", "-x509", "-key", key, "-CA", self.certificate, "-CAkey", key,
            "-subj", "/CN=kube-apiserver", "-addext", "basicConstraints=CA:FALSE",
            "-addext", f"subjectAltName=IP:127.0.0.1,IP:{API_ADDRESS}", "-out", own,
        )  # fmt: skip
        (scratch / "tokens").write_text(
            f"{admin_token},admin,1,system:masters\n{node_token},system:node:{NODE},2,system:nodes\n"
        )
        server = f"https://127.0.0.1:{self.guest.api_port}"
        self.config.write_text(kubeconfig(server, self.certificate, admin_token))
        clients, peers = (f"http://127.0.0.1:{port}" for port in free_ports(2))

        def start(name: str, *flags: str) -> None:
            serve(stack, scratch / f"{name}.log", INSTALLED / "bin" / name, *flags)

        start(
            "etcd", f"--data-dir={scratch}/etcd", "--unsafe-no-fsync", f"--listen-peer-urls={peers}",
            f"--listen-client-urls={clients}", f"--advertise-client-urls={clients}",
        )  # fmt: skip
        start(
            "kube-apiserver", f"--etcd-servers={clients}", "--bind-address=127.0.0.1",
            f"--secure-port={self.guest.api_port}", "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none", f"--service-cluster-ip-range={SERVICES}",
            f"--tls-cert-file={own}", f"--tls-private-key-file={key}", "--allow-privileged",
            f"--kubelet-client-certificate={own}", f"--kubelet-client-key={key}",
            "--kubelet-preferred-address-types=Hostname", f"--token-auth-file={scratch}/tokens",
            "--authorization-mode=Node,RBAC", "--enable-admission-plugins=NodeRestriction",
            f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}",
            "--service-account-issuer=https://kubernetes.default.svc",
        )  # fmt: skip
        until("API server", lambda: self.kubectl("get", "--raw=/readyz"))
        common = (f"--kubeconfig={self.config}", "--leader-elect=false", "--secure-port=0")
        start("kube-scheduler", *common)
        start(
            "kube-controller-manager", *common, f"--root-ca-file={self.certificate}",
            # A slow guest is no dead node.
            "--node-monitor-grace-period=1h",
        )  # fmt: skip

    def start_containerd(self) -> None:
        self.guest.put("/etc/containerd/config.toml", CONTAINERD)
        self.guest.put("/etc/cni/net.d/pods.conflist", json.dumps(NETWORK))
        self.guest.sh(f"""
            echo 127.0.0.1 localhost >/etc/hosts
            iptables -t nat -A POSTROUTING -s {PODS} -o eth0 -j MASQUERADE
            systemd-run --unit=runtime --slice=rig -p Delegate=yes -p Type=notify containerd
        """)

    def buildah(self, *command: str | Path) -> str:
        """Runs a command with an image store that ends with the rig."""
        conf, store = self.scratch / "storage.conf", self.scratch / "images"
        conf.write_text(f'[storage]\ndriver="vfs"\ngraphroot="{store}"\nrunroot="{store}.run"\n')
        return run("env", f"CONTAINERS_STORAGE_CONF={conf}", "BUILDAH_ISOLATION=chroot", *command)

    def load(self, archive: Path) -> None:
        self.guest.sh("ctr -n k8s.io images import -", archive.read_bytes())
        archive.unlink()

    def load_with_busybox(self, tag: str, base: str, then: str = "") -> None:
        tools, archive = self.scratch / "busybox/bin", self.scratch / "image.tar"
        if not tools.exists():
            run("install", "-D", INSTALLED / "busybox", tools / "busybox")
            for name in set(run(tools / "busybox", "--list").split()) - {"busybox"}:
                (tools / name).symlink_to("busybox")
        recipe = f"FROM {base}\nCOPY bin /bin\nENV PATH=/usr/local/bin:/bin\n{then}\n"
        (tools.parent / "Containerfile").write_text(recipe)
        self.buildah("buildah", "build", "--pull=never", "--tag", tag, tools.parent)
        self.buildah("buildah", "push", tag, f"docker-archive:{archive}:{tag}")
        self.load(archive)

    def load_other_images(self) -> None:
        self.load_with_busybox("localhost/pause:rig", "scratch", 'ENTRYPOINT ["sleep", "999999"]')
        self.load_with_busybox(BUSYBOX, "scratch")

    def load_slackwater(self, binary: Path) -> None:
        archive = self.scratch / "image.tar"
        build = ROOT / "deploy/build-image"
        self.image = f"{IMAGE}:{run(binary, '--version').split()[-1]}"
        self.buildah(build, "--binary", binary, "--tag", self.image, "--out", archive)
        self.load(archive)

    def start_kubelet(self, token: str) -> None:
        authority = "/etc/kubernetes/ca.crt"
        self.guest.put(authority, self.certificate.read_text())
        self.guest.put(
            "/etc/kubernetes/api", kubeconfig(f"https://{API_ADDRESS}", authority, token)
        )
        settings = KUBELET | {"port": self.guest.kubelet_port}
        self.guest.put("/etc/kubernetes/kubelet.json", json.dumps(settings))
        self.guest.sh(f"""
            systemctl set-property --runtime rig.slice CPUWeight=15
            systemd-run --unit=kubelet --slice=rig kubelet --node-ip={ADDRESS} --housekeeping-interval=1m \
                --config=/etc/kubernetes/kubelet.json --kubeconfig=/etc/kubernetes/api
        """)
        until(
            "ready node", lambda: self.kubectl("wait", "--for=condition=Ready", "node", NODE), 300
        )
        until("default account", lambda: self.kubectl("get", "serviceaccount", "default"))

    def sh(self, script: str, stdin: str = "") -> str:
        """Runs commands as an operator does, from the top of the checkout."""
        path = f"PATH={INSTALLED}/bin:/usr/bin:/bin"
        environment = ("env", "-C", ROOT, path, f"HOME={self.scratch}", f"KUBECONFIG={self.config}")
        return run(
            *environment,
            f"IMAGE={IMAGE}",
            f"NODE={NODE}",
            "bash",
            "-ec",
            script,
            stdin=stdin,
            timeout=600,
        )

    def kubectl(self, *arguments: str, stdin: str = "") -> str:
        flags = (f"--kubeconfig={self.config}", f"--cache-dir={self.scratch}/.kube")
        return run(INSTALLED / "bin/kubectl", *flags, *arguments, stdin=stdin)

    def get(self, *what: str) -> Any:
        """`None` if there is no such object."""
        return json.loads(self.kubectl("get", "--ignore-not-found", "-o=json", *what) or "null")
