"""docs/deployment.md, carried out on one machine: three cameras train with Top-κ and ACT.

    python examples/three_cameras.py PICTURES WORK_FOLDER [KEY=VALUE ...]

PICTURES is a folder or zip with fire/ and no_fire/, which are dealt out unequally. One camera is
killed after round 1, and started again once a round has gone by without it. At the end each camera
classifies a picture with the model that it has been given. Everything stays on loopback, and speaks
the installed Flower's transport.
"""

import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

APP = Path(__file__).parents[1]
CAMERAS = {"gate": 1, "roof": 2, "yard": 3}  # and how many of every six pictures each gets


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


class Machines:
    """A provisioned federation whose machines are processes here. Each has a log in `folder`."""

    def __init__(self, folder: Path, devices: list[str], host: str = "127.0.0.1") -> None:
        self.folder, self.server = folder, folder / "server"
        self.address = f"{host}:{free_port()}"
        self.running: dict[str, subprocess.Popen[bytes]] = {}
        self.peak_bytes: dict[str, int] = {}
        self.provision(devices)

    def provision(self, devices: list[str]) -> None:
        options = ["--out", str(self.folder), "--control-port", str(free_port())]
        command = ["fedsys", "provision", self.address, *devices, *options]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

    def __enter__(self) -> "Machines":
        return self

    def __exit__(self, *error: object) -> None:
        for name in list(self.running):
            self.kill(name)

    def on(self, name: str, *command: str | Path) -> list[str | Path]:
        """The command, as it is run on that machine. Here they are all one."""
        return list(command)

    def start(self, name: str, *command: str | Path) -> None:
        with (self.folder / f"{name}.log").open("ab") as log:
            self.running[name] = subprocess.Popen(self.on(name, *command), stdout=log, stderr=log)

    def call(self, name: str, *command: str | Path) -> str:
        return subprocess.check_output(self.on(name, *command), text=True)

    def start_server(self) -> None:
        self.start("server", self.server / "start.sh")

    def register(self) -> None:
        self.call("server", self.server / "register.sh")

    def start_device(self, name: str, *options: str) -> None:
        self.start(name, self.folder / "devices" / name / "start.sh", *options)

    def start_run(self, preset: str, overrides: list[str], app: Path = APP, more: str = "") -> None:
        settings = {
            "preset": preset,
            "overrides": shlex.join(overrides),
            "out": self.folder / "run",
        }
        config = " ".join(f"{key}={json.dumps(str(value))}" for key, value in settings.items())
        options = ["--stream", "--run-config", f"{config} {more}".strip()]
        self.start("run", self.server / "flwr.sh", "run", app, *options)

    def status(self) -> str:
        options = ["--server", self.server, self.folder / "run"]
        return self.call("server", "fedsys", "fleet", "status", *options)

    def predict(self, name: str) -> str:
        """What the device makes of its first picture, with the model that it was given."""
        home = self.folder / "devices" / name
        picture = min(home.glob("data/*/*"))
        return self.call(name, "fedsys", "predict", home / "models" / "latest", picture)

    def processes(self, name: str) -> list[psutil.Process]:
        with suppress(psutil.NoSuchProcess):
            top = psutil.Process(self.running[name].pid)
            return [top, *top.children(recursive=True)]
        return []

    def kill(self, name: str) -> None:
        """As a power cut would."""
        for process in self.processes(name):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.running.pop(name).wait()

    def rounds(self) -> list[dict[str, float]]:
        path = self.folder / "run" / "metrics.jsonl"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [json.loads(line) for line in lines]

    def finished(self) -> bool:
        """The run has ended, and that is after its model has been delivered."""
        return (
            self.running["run"].poll() is not None and (self.folder / "run/summary.json").exists()
        )

    def wait_until(self, done: Callable[[], object], seconds: float = 900) -> None:
        end = time.monotonic() + seconds
        while True:
            ended = "run" in self.running and self.running["run"].poll() is not None
            if done():
                return
            if ended or time.monotonic() > end:
                logs = (f"{p}:\n{p.read_text()[-3000:]}" for p in self.folder.glob("*.log"))
                raise RuntimeError("The federation did not get there.\n" + "\n".join(logs))
            self.watch()
            time.sleep(0.5)

    def watch(self) -> None:
        """Note each machine's peak memory."""
        for name in self.running:
            with suppress(psutil.NoSuchProcess):
                used = sum(process.memory_info().rss for process in self.processes(name))
                self.peak_bytes[name] = max(self.peak_bytes.get(name, 0), used)


def deal_pictures(source: Path, folder: Path, shares: dict[str, int] = CAMERAS) -> None:
    if source.is_file():
        shutil.unpack_archive(source, folder / "pictures")
        source = folder / "pictures"
    turns = [name for name, count in shares.items() for _ in range(count)]
    for kind in ("fire", "no_fire"):
        for position, picture in enumerate(sorted((source / kind).iterdir())):
            target = folder / "devices" / turns[position % len(turns)] / "data" / kind
            target.mkdir(parents=True, exist_ok=True)
            shutil.copy(picture, target)


def main(pictures: Path, folder: Path, overrides: list[str], app: Path = APP) -> Machines:
    with Machines(folder, list(CAMERAS)) as machines:
        deal_pictures(pictures, folder)
        machines.start_server()
        machines.register()
        for name in CAMERAS:
            machines.start_device(name)
        settings = ["partition.clients=3", "strategy.name=topk", "strategy.error_feedback=true"]
        settings += ["rounds=12", "eval.every=100", "deploy.timeout=120"]
        machines.start_run("fire", [*settings, *overrides], app)

        machines.wait_until(machines.rounds)
        machines.kill("gate")
        everyone = machines.rounds()[0]["samples"]
        machines.wait_until(lambda: machines.rounds()[-1]["samples"] < everyone)
        machines.start_device("gate")
        machines.wait_until(machines.finished)
        print((folder / "run" / "run.log").read_text())
        print(machines.status())

    for name in CAMERAS:
        print(machines.predict(name), end="")
    print("Samples by round:", [row["samples"] for row in machines.rounds()])
    print("Peak memory, MB:", {name: used // 10**6 for name, used in machines.peak_bytes.items()})
    if machines.rounds()[-1]["samples"] != everyone:
        raise SystemExit("The camera that was killed did not take part in the last round.")
    return machines


if __name__ == "__main__":
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    main(Path(sys.argv[1]), Path(sys.argv[2]).absolute(), sys.argv[3:])
