"""The three cameras again, each in a network namespace of its own, on a slow and lossy link.

    sudo python examples/bad_network.py [--narrow] PICTURES WORK_FOLDER [KEY=VALUE ...]

One camera's link is cut for a while. It has to rejoin, and every camera has to predict with the
model that it is given. With --narrow, a single camera sends an update of 11 MB over 350 kbit/s
instead. Its preset is fire-resnet, whose pretrained weights must be in Hugging Face's cache.

This needs Linux, iproute2 and nftables. It makes its own namespaces and the links between them,
touches no other, and removes them at the end.
"""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from three_cameras import CAMERAS, Machines, deal_pictures

SERVER = "198.18.0.1"  # of the range that is set aside for tests of networks
RATE, NARROW_RATE = "2mbit", "350kbit"
LOSS_PERCENT = 2
"""Of the packets, in each direction."""
CUT_SECONDS = 90
"""Longer than the minute after which the SuperLink takes a silent device to be offline."""
RESTART_SECONDS = 10


class Network(Machines):
    """Like the systemd unit, it starts a device again if that has ended."""

    def __init__(self, folder: Path, devices: list[str]) -> None:
        super().__init__(folder, devices, SERVER)
        self.devices = devices
        self.namespaces = ExitStack()
        self.started: dict[str, float] = {}

    def __exit__(self, *error: object) -> None:
        with self.namespaces:
            super().__exit__(*error)

    def namespace(self, name: str) -> str:
        return f"fedsys-{os.getpid()}-{f'device-{name}' if name in self.devices else 'server'}"

    def on(self, name: str, *command: str | Path) -> list[str | Path]:
        return ["ip", "netns", "exec", self.namespace(name), *command]

    def configure(self, name: str, command: str) -> None:
        self.call(name, *command.split())

    def wire(self, rate: str) -> None:
        for name in ["server", *self.devices]:
            subprocess.run(["ip", "netns", "add", self.namespace(name)], check=True)
            self.namespaces.callback(subprocess.run, ["ip", "netns", "del", self.namespace(name)])
            self.configure(name, "ip link set lo up")
        self.configure("server", f"ip address add {SERVER}/32 dev lo")
        for number, name in enumerate(self.devices, 1):
            peer = f"peer name uplink netns {self.namespace(name)}"
            self.configure("server", f"ip link add {name} type veth {peer}")
            for machine, link, host in (("server", name, 1), (name, "uplink", 2)):
                self.configure(machine, f"ip address add 198.18.{number}.{host}/24 dev {link}")
                self.configure(machine, f"ip link set {link} up gso_max_segs 1")
                bucket = f"tbf rate {rate} burst 4kb latency 200ms"
                self.configure(machine, f"tc qdisc add dev {link} root {bucket}")
            self.configure(name, f"ip route add {SERVER} via 198.18.{number}.1")
            self.lose(name, LOSS_PERCENT)

    def set_up(self, pictures: Path, rate: str) -> None:
        self.wire(rate)
        deal_pictures(pictures, self.folder)
        self.start_server()
        self.register()
        for name in self.devices:
            self.start_device(name)

    def lose(self, name: str, percent: int) -> None:
        """Both ends drop packets as they arrive, so that the sender hears nothing of it."""
        for machine, link in (("server", name), (name, "uplink")):
            chain = f"ip {link} arriving"
            rules = [
                f"add table ip {link}",
                f"add chain {chain} {{ type filter hook input priority 0; }}",
                f"flush chain {chain}",
                f"add rule {chain} iifname {link} numgen random mod 100 <= {percent - 1} drop",
            ]
            self.call(machine, "nft", "; ".join(rules))

    def answered(self, name: str) -> bool:
        """Whether it did in the last round."""
        attendance = json.loads((self.folder / "run" / "devices.json").read_text())
        return bool(attendance["devices"][name]["answered"] == attendance["round"])

    def start_device(self, name: str, *options: str) -> None:
        self.started[name] = time.monotonic()
        super().start_device(name, *options)

    def watch(self) -> None:
        for name, started in self.started.items():
            if (
                self.running[name].poll() is not None
                and time.monotonic() > started + RESTART_SECONDS
            ):
                print(f"{name} has ended, and is started again.")
                self.start_device(name)


def main(pictures: Path, folder: Path, overrides: list[str]) -> None:
    with Network(folder, list(CAMERAS)) as network:
        network.set_up(pictures, RATE)
        settings = ["partition.clients=3", "train.batches=2", "deploy.timeout=60"]
        network.start_run("fire", [*settings, "rounds=40", "eval.every=100", *overrides])

        network.wait_until(lambda: len(network.rounds()) >= 2)
        network.lose("gate", 100)
        mended = time.monotonic() + CUT_SECONDS
        network.wait_until(lambda: time.monotonic() > mended)
        print(network.status())
        if network.answered("gate"):
            raise SystemExit("No round has gone by without the camera whose link is cut.")
        network.lose("gate", LOSS_PERCENT)
        # If it never comes back, the run ends first, and this raises an error.
        network.wait_until(lambda: network.answered("gate"))
        print(f"It has done a round {time.monotonic() - mended:.0f} s after its link came back.")
        network.wait_until(network.finished)

        print((folder / "run" / "run.log").read_text())
        print(network.status())
        for name in CAMERAS:
            print(network.predict(name), end="")
    print("Seconds by round:", [round(row["round_seconds"], 1) for row in network.rounds()])


def narrow(pictures: Path, folder: Path, overrides: list[str]) -> None:
    with Network(folder, ["gate"]) as network:
        network.set_up(pictures, NARROW_RATE)
        settings = ["partition.clients=1", "rounds=1", "train.batches=2", "deploy.timeout=900"]
        settings += [f"data.path={folder / 'devices/roof/data'}"]  # the server's test pictures
        network.start_run("fire-resnet", [*settings, *overrides], more="onnx=false")
        network.wait_until(network.finished, seconds=2400)
        print((folder / "run" / "run.log").read_text())
        print(network.predict("gate"), end="")
    for row in network.rounds():
        print(f"{row['bytes_up'] / 1e6:.1f} MB came up in a round of {row['round_seconds']:.0f} s.")


if __name__ == "__main__":
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    pictures, folder, *overrides = (word for word in sys.argv[1:] if word != "--narrow")
    trial = narrow if "--narrow" in sys.argv else main
    trial(Path(pictures), Path(folder).absolute(), overrides)
