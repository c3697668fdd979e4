"""A fleet's folders as fedsys 0.2.0 left them, from its stored files and with new keys."""

import re
from pathlib import Path

import yaml

from fedsys.provision import keys


def unpack(out, devices, transport, port=7000, control_port=7100):
    stored = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_text())
    ports = {"7000": str(port), "7100": str(control_port)}
    authority = keys.make_certificates(out / "authority", out / "server", "127.0.0.1", first=True)
    for name in devices:
        for path, text in (stored["both"] | stored[transport]).items():
            text = re.sub("7000|7100", lambda old: ports[old[0]], text.replace("gate", name))
            mode = 0o755 if path.endswith(".sh") else 0o644
            keys.write_new(out / path.replace("gate", name), text.encode(), mode)
        public = keys.device_key(out / "devices" / name / "node.key")
        keys.write_new(out / "server/keys" / f"{name}.pub", public)
        keys.write_new(out / "devices" / name / "ca.crt", authority)
