"""Keys and certificates. A file that exists is used as it is, and never replaced."""

import os
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path
from typing import cast

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, PublicFormat

Key = ec.EllipticCurvePrivateKey
VALIDITY = timedelta(days=3650)


def write_new(path: Path, content: bytes | str, mode: int = 0o644) -> None:
    if path.exists():
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    # The mode is set as the file is made: a key is never readable by others, even for a moment.
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def _key(path: Path, form: PrivateFormat = PrivateFormat.PKCS8) -> Key:
    new = ec.generate_private_key(ec.SECP384R1())
    write_new(path, new.private_bytes(Encoding.PEM, form, serialization.NoEncryption()), 0o600)
    if form == PrivateFormat.OpenSSH:
        return cast(Key, serialization.load_ssh_private_key(path.read_bytes(), None))
    return cast(Key, serialization.load_pem_private_key(path.read_bytes(), None))


def device_key(path: Path) -> bytes:
    """Make the private key at `path`, and return the public one, as Flower registers it."""
    public = _key(path, PrivateFormat.OpenSSH).public_key()
    return public.public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH) + b"\n"


def certificates(authority: Path, server: Path, host: str) -> bytes:
    """Make the CA's and the server's keys and certificates, and return the CA's certificate."""
    if not (server / "server.crt").exists():  # after that, the CA's key may be kept elsewhere
        ca_key, server_key = _key(authority / "ca.key"), _key(server / "server.key")
        signs = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
        ca = _certificate("fedsys CA", ca_key, ca_key, x509.BasicConstraints(True, 0), signs)
        write_new(authority / "ca.crt", ca)
        # Loopback too: the server's own processes, and an operator on it, connect that way.
        names = x509.SubjectAlternativeName(
            map(_alternative_name, dict.fromkeys([host, "127.0.0.1"]))
        )
        serves = x509.ExtendedKeyUsage([x509.ExtendedKeyUsageOID.SERVER_AUTH])
        leaf = x509.BasicConstraints(False, None)
        write_new(
            server / "server.crt",
            _certificate("fedsys server", server_key, ca_key, leaf, names, serves),
        )
        write_new(server / "ca.crt", (authority / "ca.crt").read_bytes())
    return (server / "ca.crt").read_bytes()


def _alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _certificate(subject: str, key: Key, ca_key: Key, *extensions: x509.ExtensionType) -> bytes:
    def name(text: str) -> x509.Name:
        return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])

    start = datetime.now(UTC) - timedelta(days=1)  # a device's clock may lag
    builder = x509.CertificateBuilder(
        name("fedsys CA"), name(subject), key.public_key(), x509.random_serial_number()
    )
    builder = builder.not_valid_before(start).not_valid_after(start + VALIDITY)
    for extension in (
        *extensions,
        x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key()),
    ):
        critical = isinstance(extension, x509.BasicConstraints | x509.KeyUsage)
        builder = builder.add_extension(extension, critical)
    return builder.sign(ca_key, hashes.SHA384()).public_bytes(Encoding.PEM)
