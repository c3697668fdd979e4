"""The scripts that `fedsys provision` wrote at the first release. Leave them as they are."""

from importlib.metadata import requires
from typing import NamedTuple

SIMULATION_ONLY = ("flwr", "ray")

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
    """Under HTTPS, the same port."""

    @property
    def address(self) -> str:
        return _address(self.host, self.port)


def _address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def server(link: Link) -> str:
    everywhere = "::" if ":" in link.host else "0.0.0.0"
    listen = "127.0.0.1" if link.host in ("127.0.0.1", "localhost") else everywhere
    ports = f"--host {listen} --port {link.port}"
    if link.transport == "grpc":  # whoever reaches the control port can start a run
        fleet = f"--fleet-api-address '{_address(listen, link.port)}'"
        ports = f"{fleet} --host 127.0.0.1 --port {link.control_port}"
    return f"""{PREAMBLE}cd "$here"
exec flower-superlink {ports} \\
  --ssl-ca-certfile ca.crt --ssl-certfile server.crt --ssl-keyfile server.key \\
  --enable-supernode-auth --database state.db --disable-runtime-dependency-installation "$@"
"""


def device(link: Link, name: str) -> str:
    return f"""{PREAMBLE}export XDG_CACHE_HOME="$here/cache"
cd "$here"
exec flower-supernode --superlink '{link.address}' \\
  --root-certificates ca.crt --auth-supernode-private-key node.key \\
  --node-config "client-name='{name}' data-path='data' state-path='state'" "$@"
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
exec flwr "$@"
"""


REGISTER = """\
#!/bin/sh
# Tells the running server each device's public key. It remembers them across restarts.
set -eu
cd "$(dirname "$0")"
for key in keys/*.pub; do
  if [ ! -e "$key.registered" ]; then
    ./flwr.sh supernode register "$key"
    touch "$key.registered"
  fi
done
"""


def unit(description: str) -> str:
    return f"""\
[Unit]
Description={description}
Wants=network-online.target
After=network-online.target

[Service]
User=fedsys
ExecStart=/opt/fedsys/start.sh
Restart=always
RestartSec=10
NoNewPrivileges=true

[Install]
WantedBy=multi-user.target
"""


def requirements(link: Link) -> str:
    """Flower ships fedsys itself with each run, and real machines have no use for Ray."""
    flower = "flwr>=1.39,<1.40" if link.transport == "grpc" else "flwr>=1.40,<1.43"
    needed = (line for line in requires("fedsys") or () if "extra ==" not in line)
    return (
        "\n".join([flower, *(line for line in needed if not line.startswith(SIMULATION_ONLY))])
        + "\n"
    )
