import os
import shutil
import socket
import ssl
import stat
import subprocess
import sys
from contextlib import suppress
from datetime import timedelta
from importlib.metadata import PathDistribution
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
import released_fleet
from cryptography import x509

from fedsys.provision import keys, registry, wheel
from fedsys.runtime.patches.control import Registration

SITE = Path("site")


def files():
    return {path: path.read_bytes() for path in SITE.rglob("*") if path.is_file()}


def handshake(host):
    """Python's own TLS, at its strictest, between the server's files and a device's."""
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.load_cert_chain(SITE / "server/server.crt", SITE / "server/server.key")
    device = ssl.create_default_context(cafile=SITE / "devices/gate/ca.crt")
    device.verify_flags |= ssl.VERIFY_X509_STRICT
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    ends = [device.wrap_bio(down, up, server_hostname=host), server.wrap_bio(up, down, True)]
    for end in ends * 3:
        with suppress(ssl.SSLWantReadError):
            end.do_handshake()
    return ends[0].getpeercert()


@pytest.mark.parametrize(
    ("address", "host"),
    [
        ("Fire.example.org", "fire.example.org"),
        ("192.0.2.1:7000", "192.0.2.1"),
        ("[2001:db8::1]", "2001:db8::1"),
    ],
)
def test_a_device_trusts_the_server_at_its_address_only(cli, address, host):
    assert cli("provision", address, "gate", "--out", SITE)[0] == 0
    assert handshake(host)
    with pytest.raises(ssl.SSLCertVerificationError):
        handshake("other.example.org")


def test_private_keys_are_for_their_owner_and_stay_on_their_machine(cli):
    cli("provision", "192.0.2.1", "gate", "cámara-2", "--out", SITE)
    private = {path for path, content in files().items() if b"PRIVATE KEY" in content}
    names = {
        "authority/ca.key",
        "server/server.key",
        "server/signing.key",
        "devices/gate/node.key",
        "devices/cámara-2/node.key",
    }
    assert private == {SITE / name for name in names}
    assert {stat.S_IMODE(path.stat().st_mode) for path in private} == {0o600}
    assert len({path.read_bytes() for path in private}) == 5
    assert "ray" not in (SITE / "devices/gate/requirements.txt").read_text().split()


def test_a_device_can_be_added_and_nothing_is_overwritten(cli):
    cli("provision", "192.0.2.1", "gate", "moved", "--out", SITE, "--transport", "grpc")
    for taken_away in ("authority", "devices/moved"):
        shutil.rmtree(SITE / taken_away)
    before = files()
    assert cli("provision", "192.0.2.1", "gate", "moved", "roof", "--out", SITE)[0] == 0
    after = files()
    assert before.items() < after.items()
    assert all("roof" in str(path) for path in after.keys() - before.keys())
    assert after[SITE / "devices/roof/ca.crt"] == before[SITE / "devices/gate/ca.crt"]
    assert b"192.0.2.1:9092" in after[SITE / "devices/roof/start.sh"]
    assert b"--host 127.0.0.1" in after[SITE / "server/start.sh"]
    code, _, err = cli("provision", "192.0.2.9", "yard", "--out", SITE)
    assert (code, "is for 192.0.2.1:9092" in err, files()) == (2, True, after)


@pytest.mark.parametrize(
    "args",
    [
        *(
            [address, "gate"]
            for address in ["https://a.org", "a.org:99999", "0.0.0.0", "a b", "$(id)", ""]
        ),
        *(["a.org", name] for name in ["../up", "it's", "a b", ""]),
        ["a.org", "gate", "Gate"],
        ["a.org", "gate", "--transport", "udp"],
        ["a.org:7000", "gate", "--control-port", "7000"],
    ],
    ids=str,
)
def test_bad_input_exits_2_and_writes_nothing(cli, args):
    assert cli("provision", *args, "--out", SITE)[0] == 2
    assert not SITE.exists()


def expiry(path):
    return x509.load_pem_x509_certificate((SITE / path).read_bytes()).not_valid_after_utc


def renew(cli, authority=SITE / "authority"):
    return cli("fleet", "renew", authority, "--server", SITE / "server")


def test_a_renewed_certificate_is_trusted_by_devices_as_they_are(cli, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(keys, "VALIDITY", timedelta(days=30))
        _, _, err = cli("provision", "fire.example.org", "gate", "--out", SITE)
    assert f"The server's certificate expires on {expiry('server/server.crt'):%Y-%m-%d}" in err
    before, serial = files(), handshake("fire.example.org")["serialNumber"]
    assert renew(cli)[0] == 0
    assert handshake("fire.example.org")["serialNumber"] != serial
    assert expiry("server/ca.crt") - expiry("server/server.crt") > timedelta(days=7000)
    assert [path.name for path in before if files()[path] != before[path]] == ["server.crt"]
    assert before[SITE / "server/server.crt"] in files().values()
    assert cli("provision", "fire.example.org", "gate", "--out", SITE)[2] == ""


def test_an_authority_that_expires_with_the_server_is_extended_and_both_copies_work(
    cli, monkeypatch
):
    with monkeypatch.context() as patched:
        patched.setattr(keys, "AUTHORITY_VALIDITY", timedelta(days=30))
        _, _, err = cli("provision", "192.0.2.1", "gate", "--out", SITE)
    assert "The authority's certificate expires" in err
    assert "Copy the server's ca.crt to every device" in renew(cli)[1]
    assert handshake("192.0.2.1")
    assert "The devices' copy" in cli("provision", "192.0.2.1", "gate", "--out", SITE)[2]
    shutil.copy(SITE / "server/ca.crt", SITE / "devices/gate")
    assert handshake("192.0.2.1")
    assert expiry("devices/gate/ca.crt") > expiry("server/server.crt")


@pytest.mark.parametrize("lost", ["server/server.crt", "server"])
def test_no_second_authority_is_ever_made(cli, lost):
    cli("provision", "192.0.2.1", "gate", "--out", SITE)
    cli("provision", "192.0.2.1", "gate", "--out", "other")
    (SITE / "authority").rename("safe")
    assert "ca.key is missing" in renew(cli)[2]
    assert "another federation's" in renew(cli, "other/authority")[2]
    (SITE / lost).rename("lost")
    before = files()
    code, _, err = cli("provision", "192.0.2.1", "gate", "--out", SITE)
    assert (code, "ca.key is missing" in err, files()) == (2, True, before)
    Path("safe").rename(SITE / "authority")
    assert cli("provision", "192.0.2.1", "gate", "--out", SITE)[0] == 0
    assert handshake("192.0.2.1")


def test_a_revoked_key_never_comes_back_and_a_server_that_is_down_is_named(cli):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unanswered.getsockname()[1]}"
        options = ["--transport", "https", "--control-port", address.partition(":")[2]]
        cli("provision", "127.0.0.1:9", "gate", "--out", SITE, *options)
        code, _, err = cli("fleet", "revoke", "gate", "--server", SITE / "server")
    assert (code, f"Cannot reach the SuperLink at {address}" in err) == (1, True)
    address = "127.0.0.1:9"
    assert "is revoked" in cli("provision", address, "gate", "--out", SITE)[2]
    assert not list(SITE.glob("server/keys/*"))
    (SITE / "devices/gate").rename("stolen")
    assert cli("provision", address, "gate", "--out", SITE)[0] == 0
    assert files()[SITE / "devices/gate/node.key"] != Path("stolen/node.key").read_bytes()


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["add", "gate"], "revoke it first"),
        (["add", "Gate"], "letter case"),
        (["add", "../up"], "cannot name a device"),
        (["add", "roof", "--out", SITE], "exists"),
        (["revoke", "gaet"], "Did you mean 'gate'"),
        (["status", "--server", "."], "no server's folder"),
    ],
)
def test_a_fleet_command_names_its_mistake_and_changes_nothing(cli, args, cause):
    cli("provision", "127.0.0.1", "gate", "--out", SITE)
    before = files()
    code, _, err = cli("fleet", args[0], "--server", SITE / "server", *args[1:])
    assert (code, cause in err, files()) == (2, True, before)


@pytest.mark.parametrize("moved", [False, True])
def test_one_command_upgrades_a_released_fleet_and_keeps_its_keys(cli, moved):
    released_fleet.unpack(SITE, ["gate", "roof"], "https")
    server = SITE / "server"
    for command in (
        ["provision", "127.0.0.1:7000", "yard", "--out", SITE],
        ["fleet", "add", "yard", "--server", server],
        ["fleet", "promote", "--server", server],
    ):
        code, _, err = cli(*command)
        assert (code, "`fedsys fleet upgrade`" in err) == (2, True)
    if moved:
        (SITE / "devices").rename("far away")
        (SITE / "federation.json").unlink()
    before = files()
    code, out, _ = cli("fleet", "upgrade", "--server", server)
    assert (code, "at port 7001" in out) == (0, True)

    after = files()
    assert set(before.values()) < set(after.values())
    secrets = {path: old for path, old in before.items() if path.suffix in (".key", ".crt", ".pub")}
    assert secrets.items() < after.items()
    assert b"--host 127.0.0.1 --port 7001" in after[server / "start.sh"]
    for name in ("gate", "roof"):
        home = (server if moved else SITE) / "devices" / name
        assert str(home.resolve()) in out and (home / "node.key").exists() != moved
        assert after[home / "signing.pub"] == after[server / "signing.pub"]
        assert b"--signed-by signing.pub" in after[home / "start.sh"]
        assert b"After=network-online.target time-sync.target" in after[home / "fedsys.service"]

    (server / "signing.key").rename("kept elsewhere")
    after = files()
    wheel.build_wheel.cache_clear()
    assert cli("fleet", "upgrade", "--server", server)[0] == 0
    assert files() == after


def test_a_device_does_not_start_without_the_operators_key(cli):
    code, _, err = cli("device", "--superlink", "127.0.0.1:9", "--root-certificates", "ca.crt")
    assert (code, "`fedsys fleet upgrade`" in err) == (2, True)


def test_a_device_gets_the_command_but_no_plots_and_a_server_can_pass_that_on(cli, monkeypatch):
    cli("provision", "192.0.2.1", "gate", "--out", SITE)
    lists = {
        name: (SITE / name / "requirements.txt").read_text() for name in ("server", "devices/gate")
    }
    for library in ("tensorboard", "matplotlib", "spikingjelly", "onnxscript"):
        assert library in lists["server"] and library not in lists["devices/gate"]
    assert "onnxruntime" in lists["devices/gate"]

    packed = (SITE / "devices/gate" / lists["devices/gate"].split()[0]).absolute()
    shutil.unpack_archive(packed, "installed", "zip")
    (about,) = map(PathDistribution, Path("installed").glob("*.dist-info"))
    assert [entry.value for entry in about.entry_points] == ["fedsys.app.cli:main"]
    script = "from fedsys.system.files import list_bundled; print(list_bundled('configs')['fire'])"
    found = subprocess.check_output([sys.executable, "-S", "-E", "-c", script], cwd="installed")
    assert Path(found.decode().strip()) == Path("installed/fedsys/configs/fire.yaml").resolve()

    monkeypatch.setattr(wheel, "requires", lambda name: about.requires)
    assert wheel.list_libraries(is_server=False) == lists["devices/gate"].split()[2:]
    assert wheel.list_libraries(is_server=True) == lists["server"].split()[2:]


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
@pytest.mark.parametrize("machine", ["server", "devices/gate"])
def test_systemd_accepts_the_unit(cli, machine):
    cli("provision", "192.0.2.1", "gate", "--out", SITE)
    unit = (SITE / machine / "fedsys.service").absolute()
    unit.write_text(unit.read_text().replace("/opt/fedsys", str(unit.parent)))
    checked = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert (checked.returncode, "fedsys" in checked.stderr) == (0, False), checked.stderr


def test_a_run_is_fetched_whole_or_not_at_all(cli, monkeypatch):
    Path("bin").mkdir()
    Path("bin/scp").write_text('#!/bin/sh\nshift 3\nexec cp -r "server/${1#host:}" "$2"\n')
    Path("bin/scp").chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path('bin').absolute()}{os.pathsep}{os.environ['PATH']}")
    Path("server/my run/checkpoint").mkdir(parents=True)
    Path("server/my run/config.yaml").write_text("rounds: 1")
    for source, code in {"host:gone": 1, "host:my run/checkpoint": 2, "my run": 2}.items():
        assert cli("fleet", "fetch", source)[0] == code
        assert not list(Path("runs").iterdir())
    assert cli("fleet", "fetch", "host:my run/")[0] == 0
    assert Path("runs/my run/config.yaml").read_text() == "rounds: 1"
    assert "exists" in cli("fleet", "fetch", "host:my run")[2]


@pytest.mark.parametrize("afterwards", ["unregistered", "online"])
def test_a_refusal_to_revoke_is_an_error_unless_a_run_has_been_first(cli, monkeypatch, afterwards):
    assert cli("provision", "127.0.0.1", "gate", "--out", SITE)[0] == 0
    key = keys.public_key(SITE / "server/keys/gate.pub")
    nodes = {key: Registration(1, "online")}

    def refuse(node):
        nodes[key] = Registration(node, afterwards)
        raise httpx.HTTPStatusError("", request=None, response=httpx.Response(404))

    control = SimpleNamespace(nodes=nodes.copy, unregister=refuse)
    monkeypatch.setattr(registry, "Control", lambda *_: control)
    code, out, _ = cli("fleet", "revoke", "gate", "--server", SITE / "server")
    assert (code, out) == ((0, "gate is revoked.\n") if afterwards == "unregistered" else (1, ""))
