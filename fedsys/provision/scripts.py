"""The text of what each machine is given."""

from fedsys.provision.keys import SIGNER
from fedsys.provision.link import RECORD, Link
from fedsys.provision.wheel import build_wheel, list_libraries

# The SuperLink and SuperNodes find their helper programs on PATH.
PREAMBLE = """\
#!/bin/sh
set -eu
here=$(cd "$(dirname "$0")" && pwd)
export PATH="$here/venv/bin:$PATH" FLWR_HOME="$here/flower"
export FLWR_TELEMETRY_ENABLED=0 FLWR_DISABLE_UPDATE_CHECK=1
"""
REGISTER = f"""{PREAMBLE}\
# Tells the running server the keys that it lacks, and those that have been revoked.
exec fedsys fleet register --server "$here" "$@"
"""


def render_server(link: Link) -> dict[str, bytes]:
    """The files of the server's folder that follow from this fedsys, by name."""
    everywhere = "::" if ":" in link.host else "0.0.0.0"
    listen = "127.0.0.1" if link.host in ("127.0.0.1", "localhost") else everywhere
    start = f"""{PREAMBLE}cd "$here"
exec fedsys fleet serve --devices-host {listen} --devices-port {link.port} \\
  --host 127.0.0.1 --port {link.control_port} \\
  --ssl-ca-certfile ca.crt --ssl-certfile server.crt --ssl-keyfile server.key \\
  --enable-supernode-auth --database state.db --disable-runtime-dependency-installation "$@"
"""
    # Flower wants the certificate's absolute path, so its config is written where it is used.
    flwr = f"""{PREAMBLE}mkdir -p "$FLWR_HOME"
cat > "$FLWR_HOME/config.toml" <<END
[superlink]
default = "federation"

[superlink.federation]
address = "127.0.0.1:{link.control_port}"
root-certificates = '''$here/ca.crt'''
END
exec fedsys fleet flwr --server "$here" -- "$@"
"""
    own = {RECORD: link.to_json(), "flwr.sh": flwr.encode(), "register.sh": REGISTER.encode()}
    return own | _render_common(link, start, "fedsys server", is_server=True)


def render_device(link: Link, name: str, signer: bytes) -> dict[str, bytes]:
    """The same for a device, which runs what the `signer` has signed."""
    start = f"""{PREAMBLE}export XDG_CACHE_HOME="$here/cache"
cd "$here"
exec fedsys device --superlink '{link.address}' --signed-by {SIGNER} \\
  --root-certificates ca.crt --auth-supernode-private-key node.key \\
  --node-config "client-name='{name}' data-path='data' state-path='state' model-path='models'" \\
  "$@"
"""
    return {SIGNER: signer} | _render_common(link, start, f"fedsys device {name}", is_server=False)


def _render_common(link: Link, start: str, description: str, is_server: bool) -> dict[str, bytes]:
    wheel_name, wheel = build_wheel()
    flower = "flwr>=1.39,<1.40" if link.transport == "grpc" else "flwr>=1.40,<1.43"
    requirements = [f"./{wheel_name}", flower, *list_libraries(is_server)]
    return {
        "start.sh": start.encode(),
        "fedsys.service": _render_unit(description, is_server).encode(),
        "requirements.txt": "".join(f"{line}\n" for line in requirements).encode(),
        wheel_name: wheel,
    }


def _render_unit(description: str, is_server: bool) -> str:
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
