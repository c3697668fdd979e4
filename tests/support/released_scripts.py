"""A fleet's folders as the releases of formats 1 and 2 left them: open, and with no signer."""

import json

from fedsys.provision import federation
from fedsys.provision.scripts import Link, _address

# The SuperLink and SuperNodes find their helper programs on PATH.
PREAMBLE = """\
#!/bin/sh
set -eu
here=$(cd "$(dirname "$0")" && pwd)
export PATH="$here/venv/bin:$PATH" FLWR_HOME="$here/flower"
export FLWR_TELEMETRY_ENABLED=0 FLWR_DISABLE_UPDATE_CHECK=1
"""


def provision(address, devices, out, transport=None, control_port=None):
    link = federation.provision(address, devices, out, transport, control_port)
    if link.transport == "https":
        link = link._replace(control_port=link.port)
    for path in list(out.rglob("signing.*")):
        path.unlink()
    for folder in (out, out / "server"):
        (folder / "federation.json").write_text(json.dumps(link._asdict()))
    (out / "server/start.sh").write_text(server(link))
    (out / "server/flwr.sh").write_text(flwr(link))
    for name in devices:
        (out / "devices" / name / "start.sh").write_text(device(link, name))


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
