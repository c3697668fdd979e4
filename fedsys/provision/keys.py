"""Keys and certificates. A key that exists is used as it is, and never replaced."""

import os
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path
from typing import cast

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, PublicFormat

from fedsys.errors import InputError
from fedsys.system.files import write_atomically

Key = ec.EllipticCurvePrivateKey
VALIDITY = timedelta(days=3650)
AUTHORITY_VALIDITY = 3 * VALIDITY
NOTICE = timedelta(days=180)
"""So long before a certificate expires, the warnings begin."""
RENEW = "Run `fedsys fleet renew` on the server."
HAND_OUT = "Copy the server's ca.crt to every device, restart them, and delete {}."
REPLACED = "replaced"
"""The folder, in a machine's, that keeps the files from before a renewal or an upgrade."""
SIGNING_KEY, SIGNER = "signing.key", "signing.pub"


def write_new(path: Path, content: bytes, mode: int = 0o644) -> None:
    if path.exists():
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    # The mode is set as the file is made: a key is never readable by others, even for a moment.
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        file.write(content)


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


def public_key(path: Path) -> bytes:
    """A device's .pub file, in the form in which the SuperLink knows it."""
    try:
        key = serialization.load_ssh_public_key(path.read_bytes())
    except (ValueError, UnsupportedAlgorithm):
        raise InputError(f"{path} is no public key. Copy it again, or delete it.") from None
    return key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)


def make_signer(server: Path) -> bytes:
    """The public key that devices check runs with. Its private half may since have moved away."""
    if not (server / SIGNER).exists():
        new = Ed25519PrivateKey.generate()
        private = new.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, serialization.NoEncryption())
        write_new(server / SIGNING_KEY, private, 0o600)
        public = read_signing_key(server / SIGNING_KEY).public_key()
        pem = public.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
        write_new(server / SIGNER, pem)
    return (server / SIGNER).read_bytes()


def read_signing_key(path: Path) -> Ed25519PrivateKey:
    with suppress(OSError, ValueError, TypeError):
        key = serialization.load_pem_private_key(path.read_bytes(), None)
        if isinstance(key, Ed25519PrivateKey):
            return key
    raise InputError(
        f"{path} is missing, or is no signing key, and devices run only what that has signed. "
        "Set FEDSYS_SIGNING_KEY to where it is, or see docs/deployment.md."
    )


def read_signer(path: Path) -> Ed25519PublicKey:
    with suppress(OSError, ValueError):
        key = serialization.load_pem_public_key(path.read_bytes())
        if isinstance(key, Ed25519PublicKey):
            return key
    raise InputError(f"{path} is missing, or is no public key. Copy the server's {SIGNER} here.")


def read_certificate(path: Path) -> x509.Certificate:
    try:
        return x509.load_pem_x509_certificate(path.read_bytes())
    except (OSError, ValueError):
        raise InputError(f"{path} is missing, or is no certificate. Copy it again.") from None


def make_certificates(authority: Path, server: Path, host: str, first: bool) -> bytes:
    """Make the server's key and certificate if it has none, and return the CA's certificate.

    Only the `first` time is an authority made, as a second one would lock every device out.
    """
    if (server / "server.crt").exists():  # after that, the CA's key may be kept elsewhere
        return (server / "ca.crt").read_bytes()
    if first and not (server / "ca.crt").exists():
        write_new(authority / "ca.crt", _authority_certificate(_key(authority / "ca.key")))
    trusted = server / "ca.crt" if (server / "ca.crt").exists() else authority / "ca.crt"
    ca_key = _read_authority_key(authority, trusted)
    write_new(server / "ca.crt", trusted.read_bytes())
    # Loopback too: the server's own processes, and an operator on it, connect that way.
    names = x509.SubjectAlternativeName(map(_parse_host, dict.fromkeys([host, "127.0.0.1"])))
    write_new(server / "server.crt", _certify_server(server, ca_key, names))
    return trusted.read_bytes()


def renew(authority: Path, server: Path) -> None:
    """Give the server a new certificate under the old authority, so that no device need change.

    If the authority's own certificate would expire first, it gets a longer one for the same key.
    Devices accept the server with either.
    """
    old = read_certificate(server / "server.crt")
    ca_key = _read_authority_key(authority, server / "ca.crt")
    if not (server / "server.key").exists():
        raise InputError(f"{server} has no server.key. Renew on the server, in its own folder.")
    if read_certificate(server / "ca.crt").not_valid_after_utc < datetime.now(UTC) + VALIDITY:
        _replace(server / "ca.crt", _authority_certificate(ca_key))
    names = old.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    _replace(server / "server.crt", _certify_server(server, ca_key, names))


def _replace(path: Path, certificate: bytes) -> None:
    old = read_certificate(path)
    name = f"{path.stem}-{old.not_valid_after_utc:%Y%m%d}-{old.serial_number % 16**6:06x}.crt"
    write_new(path.parent / REPLACED / name, path.read_bytes())
    write_atomically(path, certificate)


def _read_authority_key(authority: Path, trusted: Path) -> Key:
    path = authority / "ca.key"
    if not path.exists():
        raise InputError(
            f"{path} is missing, and only that key can sign a certificate that the devices trust. "
            "Bring the folder authority/ back. If it is lost, provision every machine anew, with "
            "another --out."
        )
    try:
        key = _key(path)
    except (ValueError, TypeError):
        raise InputError(f"{path} is damaged, or has a passphrase. Copy it again.") from None
    if key.public_key() != read_certificate(trusted).public_key():
        raise InputError(f"{path} is not the key of {trusted}. It is another federation's.")
    return key


def _authority_certificate(key: Key) -> bytes:
    signs = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
    extensions = x509.BasicConstraints(True, 0), signs
    return _certify("fedsys CA", key, key, AUTHORITY_VALIDITY, *extensions)


def _certify_server(server: Path, ca_key: Key, names: x509.SubjectAlternativeName) -> bytes:
    serves = x509.ExtendedKeyUsage([x509.ExtendedKeyUsageOID.SERVER_AUTH])
    extensions = x509.BasicConstraints(False, None), names, serves
    return _certify("fedsys server", _key(server / "server.key"), ca_key, VALIDITY, *extensions)


def _parse_host(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _certify(
    subject: str, key: Key, ca_key: Key, validity: timedelta, *extensions: x509.ExtensionType
) -> bytes:
    def name(text: str) -> x509.Name:
        return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])

    start = datetime.now(UTC) - timedelta(days=1)  # a device's clock may lag
    builder = x509.CertificateBuilder(
        name("fedsys CA"), name(subject), key.public_key(), x509.random_serial_number()
    )
    builder = builder.not_valid_before(start).not_valid_after(start + validity)
    for extension in (
        *extensions,
        x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key()),
    ):
        critical = isinstance(extension, x509.BasicConstraints | x509.KeyUsage)
        builder = builder.add_extension(extension, critical)
    return builder.sign(ca_key, hashes.SHA384()).public_bytes(Encoding.PEM)


def check_expiry(folder: Path) -> Iterator[str]:
    """The warnings for the folder of a server or of a device. Any other folder has none."""
    is_server = (folder / "server.crt").exists()
    if when := _describe_expiry(folder / "server.crt"):
        yield f"The server's certificate {when}. {RENEW}"
    if when := _describe_expiry(folder / "ca.crt"):
        remedy = RENEW if is_server else f"{RENEW} Then copy its ca.crt to this device."
        yield f"The authority's certificate {when}. {remedy}"
    for earlier in sorted(folder.glob(f"{REPLACED}/ca-*.crt")):
        if when := _describe_expiry(earlier):
            remedy = HAND_OUT.format(earlier)
            yield f"The devices' copy of the authority's certificate {when}. {remedy}"


def _describe_expiry(path: Path) -> str | None:
    try:
        end = read_certificate(path).not_valid_after_utc
    except InputError:  # there is none, or it is someone else's. Flower names one it cannot use
        return None
    left = end - datetime.now(UTC)
    if left > NOTICE:
        return None
    return f"{'expires' if left > timedelta() else 'expired'} on {end:%Y-%m-%d}"
