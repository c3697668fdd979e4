import shutil
import ssl
import stat
from contextlib import suppress
from pathlib import Path

import pytest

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
        "devices/gate/node.key",
        "devices/cámara-2/node.key",
    }
    assert private == {SITE / name for name in names}
    assert {stat.S_IMODE(path.stat().st_mode) for path in private} == {0o600}
    assert len({path.read_bytes() for path in private}) == 4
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
    ],
    ids=str,
)
def test_bad_input_exits_2_and_writes_nothing(cli, args):
    assert cli("provision", *args, "--out", SITE)[0] == 2
    assert not SITE.exists()
