"""The text of what each machine is given."""

from typing import NamedTuple

from fedsys.provision.keys import SIGNER
from fedsys.provision.wheel import libraries, wheel, wheel_name

# The SuperLink and SuperNodes find their helper programs on PATH.
PREAMBLE = """\
#!/bin/sh
set -eu
here=$(cd "$(dirname "$0")" && pwd)
export PATH="$here/venv/bin:$PATH" FLWR_HOME="$here/flower"
export FLWR_TELEMETRY_ENABLED=0 FLWR_DISABLE_UPDATE_CHECK=1
"""


class Link(NamedTuple):
    """Where the devices reach the server, and how."""

    host: str
    port: int
    transport: str
    control_port: int
    """On the server's loopback: whoever reaches it can start a run there."""

    @property
    def address(self) -> str:
        return _address(self.host, self.port)


def _address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def machine(link: Link, name: str | None) -> dict[str, bytes]:
    """The files of that device's folder, or of the server's, that follow from this fedsys."""
    is_server = name is None
    texts = {
        "start.sh": server(link) if name is None else device(link, name),
        "fedsys.service": unit(f"fedsys {'server' if is_server else f'device {name}'}", is_server),
        "requirements.txt": requirements(link, is_server),
    }
    if is_server:
        texts |= {"flwr.sh": flwr(link), "register.sh": REGISTER}
    return {file: text.encode() for file, text in texts.items()} | {wheel_name(): wheel()}


def server(link: Link) -> str:
    everywhere = "::" if ":" in link.host else "0.0.0.0"
    listen = "127.0.0.1" if link.host in ("127.0.0.1", "localhost") else everywhere
    return f"""{PREAMBLE}cd "$here"
exec fedsys fleet serve --devices-host {listen} --devices-port {link.port} \\
  --host 127.0.0.1 --port {link.control_port} \\
  --ssl-ca-certfile ca.crt --ssl-certfile server.crt --ssl-keyfile server.key \\
  --enable-supernode-auth --database state.db --disable-runtime-dependency-installation "$@"
"""


def device(link: Link, name: str) -> str:
    return f"""{PREAMBLE}export XDG_CACHE_HOME="$here/cache"
cd "$here"
exec fedsys device --superlink '{link.address}' --signed-by {SIGNER} \\
  --root-certificates ca.crt --auth-supernode-private-key node.key \\
  --node-config "client-name='{name}' data-path='data' state-path='state' model-path='models'" \\
  "$@"
"""


# Flower wants the certificate's absolute path, so its config is written where it is used.
def flwr(link: Link) -> str:
    control = _address("127.0.0.1", link.control_port)
    return f"""{PREAMBLE}mkdir -p "$FLWR_HOME"
cat > "$FLWR_HOME/config.toml" <<END
[superlink]
default = "federation"

[superlink.federation]
address = "{control}"
root-certificates = '''$here/ca.crt'''
END
exec fedsys fleet flwr --server "$here" -- "$@"
"""


REGISTER = f"""{PREAMBLE}\
# Tells the running server the keys that it lacks, and those that have been revoked.
exec fedsys fleet register --server "$here" "$@"
"""


def unit(description: str, is_server: bool) -> str:
    # Each start registers the keys, so that a lost database mends itself.
    register = "ExecStartPost=-/opt/fedsys/register.sh\n" if is_server else ""
    return f"""\
[Unit]
Description={description}
Wants=network-online.target time-sync.target
After=network-online.target time-sync.target

[Service]
User=fedsys
# A board with no battery has yet to set its clock. On a network with no time server, it never will.
ExecStartPre=-/usr/bin/timeout 60 /lib/systemd/systemd-time-wait-sync
ExecStart=/opt/fedsys/start.sh
{register}Restart=always
RestartSec=10
# The main process is told to stop, and signs off. A worker that outlives it is killed.
KillMode=mixed
# A worker that runs out of memory does not take the service with it.
OOMPolicy=continue
NoNewPrivileges=true

[Install]
WantedBy=multi-user.target
"""


def requirements(link: Link, is_server: bool) -> str:
    flower = "flwr>=1.39,<1.40" if link.transport == "grpc" else "flwr>=1.40,<1.43"
    return "\n".join([f"./{wheel_name()}", flower, *libraries(is_server)]) + "\n"
