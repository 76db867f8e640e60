"""A cluster whose node is a real kubelet on containerd. It runs only under isolate.sh."""

import json
import socket
from pathlib import Path

from container_images import PAUSE, REPOSITORY, TAGS
from rollout_sandbox.certificates import Certificates
from rollout_sandbox.control_plane import ControlPlane
from rollout_sandbox.environment import private_environment
from rollout_sandbox.loopback import HOST, Port
from rollout_sandbox.processes import run
from rollout_sandbox.programs import KUBELET, SCHEDULER, locate

NODE_ADDRESS = "10.244.0.1"
API_SERVICE_ADDRESS = "10.96.0.1"
SOCKET = Path("/run/containerd/containerd.sock")

CONTAINERD = """\
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
disable_cgroup = true
disable_apparmor = true
disable_hugetlb_controller = true
restrict_oom_score_adj = true
cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "{networks}" }}
"""
BRIDGE = {
    "type": "bridge",
    "bridge": "pods",
    "ipam": {
        "type": "host-local",
        "subnet": "10.244.0.0/24",
        "routes": [{"dst": f"{API_SERVICE_ADDRESS}/32", "gw": NODE_ADDRESS}],
    },
}
KUBELET_SETTINGS = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "address": NODE_ADDRESS,
    "containerRuntimeEndpoint": f"unix://{SOCKET}",
    "featureGates": {"KubeletInUserNamespace": True},
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "failSwapOn": False,
    "failCgroupV1": False,
    "makeIPTablesUtilChains": False,
    "localStorageCapacityIsolation": False,
    "oomScoreAdj": 0,
    "resolvConf": "",
    "imageGCHighThresholdPercent": 100,
    "evictionHard": {"memory.available": "0%"},
    "volumePluginDir": "/var/lib/kubelet/volume-plugins",
}


class RealCluster(ControlPlane):
    def __init__(self, directory, images):
        interfaces = {name for _, name in socket.if_nameindex()}
        assert "pods" in interfaces, "This changes the machine unless it runs under isolate.sh."
        super().__init__(directory)
        self._images = images
        self._keys = Certificates(self._keys.directory, (HOST, NODE_ADDRESS, API_SERVICE_ADDRESS))
        self._port = Port(443)
        self.url = f"https://{self._port.address}"

    def start(self, name, *argv):
        process = self._process(name, argv)
        process.start()
        return process

    def kill_container(self, status):
        """With no SIGTERM first, which a kubelet sends even when there is no grace period."""
        container = status["containerID"].removeprefix("containerd://")
        self._ctr("tasks", "kill", "--signal=SIGKILL", container)

    def _process(self, name, argv, env=()):
        for_pods = ["--bind-address=0.0.0.0"] if name == "kube-apiserver" else []
        return super()._process(name, [*argv, *for_pods], dict(env))

    def _launch(self):
        super()._launch()
        networks = self._home / "networks"
        networks.mkdir()
        network = {"cniVersion": "1.0.0", "name": "pods", "plugins": [BRIDGE]}
        (networks / "pods.conflist").write_text(json.dumps(network))
        config = self._home / "containerd.toml"
        config.write_text(CONTAINERD.format(pause=PAUSE, networks=networks))
        self.start("containerd", "containerd", f"--config={config}").wait_until(SOCKET.exists)
        for archive in self._images.glob("*.tar"):
            self._ctr("images", "import", archive)
        self._ctr("images", "tag", *(f"{REPOSITORY}:{tag}" for tag in TAGS))

    def _wait_until_ready(self):
        super()._wait_until_ready()
        settings = KUBELET_SETTINGS | {
            "tlsCertFile": self._keys.server,
            "tlsPrivateKeyFile": self._keys.server_key,
            "authentication": {"x509": {"clientCAFile": self._keys.authority}},
        }
        config = self._home / "kubelet.json"
        config.write_text(json.dumps(settings, default=str))
        login = f"--kubeconfig={self.kubeconfig}"
        self.start(
            "kube-scheduler", *locate(SCHEDULER), login, "--secure-port=0", "--leader-elect=false"
        )
        kubelet = self.start(
            "kubelet", *locate(KUBELET), login, f"--config={config}", f"--node-ip={NODE_ADDRESS}"
        )
        kubelet.wait_until(lambda: " Ready " in self.kubectl("get", "nodes"))

    def _ctr(self, *args):
        command = ["ctr", f"--address={SOCKET}", "--namespace=k8s.io", *args]
        result = run(command, private_environment(self._home), 300)
        assert result.returncode == 0, result.stderr
