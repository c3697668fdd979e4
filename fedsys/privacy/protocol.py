"""Secure aggregation against an active server: Bonawitz et al., CCS 2017, Figure 4.

    y_u = x_u + PRG(b_u) + Σ_{v<u} PRG(s_uv) - Σ_{v>u} PRG(s_uv)    mod 2³²

The pairs' masks cancel in the sum. Each member shares its b_u and its key for the s_uv among all.
For one that has sent y_u the server gets b_u, and for one that has not, that key; but never both.

Round               Who is still there   A member gives
0 AdvertiseKeys     U1                   two public keys, signed
1 ShareKeys         U2                   a box of two shares for each other member
2 MaskedInput       U3                   y_u
3 ConsistencyCheck  U4                   its signature over U3
4 Unmasking         U5                   one share of each member's secrets
"""

import json
import secrets
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from hashlib import sha256
from typing import Annotated, Any, Self

import numpy as np
from cryptography.exceptions import InvalidSignature, InvalidTag, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.hashes import SHA256, SHA384
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    PublicFormat,
    load_ssh_public_key,
)
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from fedsys.errors import Rejected
from fedsys.privacy import sharing
from fedsys.privacy.sharing import SECRET_BYTES, SHARE_BYTES
from fedsys.updates.replies import MAX_EXAMPLES

MOST_MEMBERS = 500
SHARE, MASK, CONFIRM, UNMASK = range(1, 5)
WORD = np.dtype("<u4")
NONCE = bytes(12)
"""Each key seals one box."""
BASE64 = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", extra="forbid")

Identity = ec.EllipticCurvePrivateKey
Peers = Mapping[str, str]
"""Each name's public key, in OpenSSH's form. With none, each member's word is taken for its own."""
Key = Annotated[bytes, Field(min_length=32, max_length=32)]


class Advert(BaseModel):
    model_config = BASE64

    cipher: Key
    """c^PK, for the boxes."""
    mask: Key
    """s^PK, for the pairs' masks."""
    weight: int = Field(ge=1, le=MAX_EXAMPLES)
    identity: str = Field(max_length=1000)
    signature: bytes = Field(b"", max_length=200)

    def write_claim(self, session: bytes, name: str) -> bytes:
        return _spell("keys", session, name, self.cipher, self.mask, self.weight)

    def check(self, session: bytes, name: str, peers: Peers | None) -> None:
        if peers is not None and peers.get(name, "").split()[:2] != self.identity.split():
            raise Rejected(f"the key of {name!r:.80} is not one that the run was signed with")
        _verify(self.identity, self.signature, self.write_claim(session, name), name)
        for key in (self.cipher, self.mask):
            _agree(secrets.token_bytes(SECRET_BYTES), key, b"")


Adverts = TypeAdapter(dict[str, Advert])
Parcels = TypeAdapter(dict[str, bytes], config=BASE64)
"""A box, a share or a signature for each name."""
Names = TypeAdapter(list[str])


def choose_threshold(members: int, fewest: int) -> int:
    """t. It is a majority, so that no two accounts of who has dropped out can both be signed."""
    return max(members // 2 + 1, fewest, 2)


class Member(BaseModel):
    """One client's side of one sum. It takes each step once, and raises Rejected if cheated."""

    model_config = BASE64

    name: str
    session: bytes
    """Stands for the run, the round and the model, which all members have to agree on."""
    fewest: int
    cipher_key: bytes
    mask_key: bytes
    seed: bytes
    advert: Advert
    done: int = 0
    adverts: dict[str, Advert] = {}
    """Of U1."""
    held: dict[str, bytes] = {}
    """Its shares of the mask key and of the seed, for each of U2."""
    survivors: list[str] = []
    """U3."""

    @classmethod
    def begin(cls, name: str, identity: Identity, session: bytes, weight: int, fewest: int) -> Self:
        cipher_key, mask_key, seed = (secrets.token_bytes(SECRET_BYTES) for _ in range(3))
        public = identity.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH)
        advert = Advert(
            cipher=_publish(cipher_key),
            mask=_publish(mask_key),
            weight=weight,
            identity=public.decode(),
        )
        advert.signature = _sign(identity, advert.write_claim(session, name))
        own = {"cipher_key": cipher_key, "mask_key": mask_key, "seed": seed, "advert": advert}
        return cls(name=name, session=session, fewest=fewest, **own)

    def share(self, message: bytes, peers: Peers | None) -> bytes:
        self._take_step(SHARE)
        self.adverts = dict(sorted(_read(Adverts, message).items()))
        keys = {key for own in self.adverts.values() for key in (own.cipher, own.mask)}
        if self.adverts.get(self.name) != self.advert or len(keys) < 2 * len(self.adverts):
            raise Rejected("the list of keys lacks this device's, or has one twice")
        self._require(self.adverts)
        for name, advert in self.adverts.items():
            advert.check(self.session, name, peers)

        terms = self.threshold, len(self.adverts)
        pairs = zip(*(sharing.split(s, *terms) for s in (self.mask_key, self.seed)), strict=True)
        shares = dict(zip(self.adverts, map(b"".join, pairs), strict=True))
        self.held = {self.name: shares.pop(self.name)}
        view = _digest(self.session, self.adverts)
        return Parcels.dump_json(
            {
                name: self._make_lock(view, self.name, name).encrypt(NONCE, own, None)
                for name, own in shares.items()
            }
        )

    def mask(self, message: bytes, words: np.ndarray) -> bytes:
        """The boxes are opened first, so that only members who are really there count."""
        self._take_step(MASK)
        view = _digest(self.session, self.adverts)
        for name, box in _read(Parcels, message).items():
            if name == self.name or name not in self.adverts:
                raise Rejected(f"{name!r:.80} is no other member")
            try:
                self.held[name] = self._make_lock(view, name, self.name).decrypt(NONCE, box, None)
            except InvalidTag:
                raise Rejected(f"the shares from {name!r:.80} are not genuine") from None
        self._require(self.held)
        others = {name: self.adverts[name] for name in self.held if name != self.name}
        masked = words + _expand(self.seed, len(words))
        masked += _add_pairs(self.name, self.mask_key, others, view, len(words))
        return masked.astype(WORD, copy=False).tobytes()

    def confirm(self, message: bytes, identity: Identity) -> bytes:
        self._take_step(CONFIRM)
        self.survivors = sorted(set(_read(Names, message)))
        if not {self.name} <= set(self.survivors) <= self.held.keys():
            raise Rejected("the list of survivors lacks this device, or has one that it never met")
        self._require(self.survivors)
        return _sign(identity, _write_outcome(self.session, self.adverts, self.survivors))

    def unmask(self, message: bytes) -> bytes:
        self._take_step(UNMASK)
        signatures = _read(Parcels, message)
        if not signatures.keys() <= set(self.survivors):
            raise Rejected("one who is no survivor has signed the list of survivors")
        self._require(signatures)
        outcome = _write_outcome(self.session, self.adverts, self.survivors)
        for name, signature in signatures.items():
            _verify(self.adverts[name].identity, signature, outcome, name)
        return Parcels.dump_json(
            {
                name: both[SHARE_BYTES:] if name in self.survivors else both[:SHARE_BYTES]
                for name, both in self.held.items()
            }
        )

    @property
    def threshold(self) -> int:
        return choose_threshold(len(self.adverts), self.fewest)

    def _take_step(self, step: int) -> None:
        if step != self.done + 1:
            raise Rejected("the steps of the secure sum came out of order, or one came twice")
        self.done = step

    def _require(self, names: Collection[str]) -> None:
        if not self.threshold <= len(names) <= MOST_MEMBERS:
            raise Rejected(f"the sum would have {len(names)} members, and needs {self.threshold}")

    def _make_lock(self, view: bytes, sender: str, receiver: str) -> ChaCha20Poly1305:
        other = self.adverts[receiver if sender == self.name else sender]
        purpose = _spell("box", view, sender, receiver)
        return ChaCha20Poly1305(_agree(self.cipher_key, other.cipher, purpose))


Exchange = Callable[[int, dict[str, bytes]], Mapping[str, bytes | Rejected]]
"""Gives some members a message for a step, and returns each one's answer, or why it has none."""


class Coordinator:
    """The server's side of one sum."""

    def __init__(
        self, session: bytes, peers: Peers | None, fewest: int, exchange: Exchange
    ) -> None:
        self.session = session
        self.peers = peers
        self.fewest = fewest
        self.exchange = exchange
        self.adverts: dict[str, Advert] = {}
        self.dropped: dict[str, str] = {}
        """Why each one has dropped out. After its masked input, it is in the sum all the same."""

    def admit(self, name: str, message: bytes) -> None:
        try:
            advert = _read(TypeAdapter(Advert), message)
            advert.check(self.session, name, self.peers)
            taken = {key for own in self.adverts.values() for key in (own.cipher, own.mask)}
            if len({advert.cipher, advert.mask} - taken) < 2:
                raise Rejected("its keys are not its own")
            self.adverts = dict(sorted((self.adverts | {name: advert}).items()))
        except Rejected as reason:
            self.dropped[name] = str(reason)

    def add_up(self, length: int) -> tuple[list[str], np.ndarray]:
        """U3, and the sum of their words. Raises Rejected if too few stay to the end."""
        adverts = self.adverts
        self._require(adverts)

        def read_boxes(name: str, answer: bytes) -> dict[str, bytes]:
            return _read_parcels(answer, adverts.keys() - {name}, 2 * SHARE_BYTES + 16)

        total = np.zeros(length, WORD)

        def add_words(name: str, answer: bytes) -> None:
            if len(answer) != total.nbytes:
                raise Rejected("its masked update has the wrong length")
            np.add(total, np.frombuffer(answer, WORD), out=total)

        boxes = self._ask(SHARE, dict.fromkeys(adverts, Adverts.dump_json(adverts)), read_boxes)
        mail = {v: Parcels.dump_json({u: boxes[u][v] for u in boxes if u != v}) for v in boxes}
        survivors = sorted(self._ask(MASK, mail, add_words))
        outcome = _write_outcome(self.session, adverts, survivors)

        def read_signature(name: str, answer: bytes) -> bytes:
            _verify(adverts[name].identity, answer, outcome, name)
            return answer

        question = Names.dump_json(survivors)
        signatures = self._ask(CONFIRM, dict.fromkeys(survivors, question), read_signature)
        question = Parcels.dump_json(signatures)
        shares = self._ask(
            UNMASK,
            dict.fromkeys(signatures, question),
            lambda _, answer: _read_parcels(answer, boxes.keys(), SHARE_BYTES),
        )

        places = {name: x for x, name in enumerate(adverts, 1)}
        view, alive = _digest(self.session, adverts), {name: adverts[name] for name in survivors}
        for name in boxes:
            secret = sharing.combine({places[holder]: own[name] for holder, own in shares.items()})
            if name in alive:
                total -= _expand(secret, length)
            else:  # the masks that it would have added cancel those of the survivors
                total += _add_pairs(name, secret, alive, view, length)
        return survivors, total

    def _ask(
        self, step: int, questions: dict[str, bytes], read: Callable[[str, bytes], Any]
    ) -> dict[str, Any]:
        answers = {}
        for name, answer in self.exchange(step, questions).items():
            try:
                if isinstance(answer, Rejected):
                    raise answer
                answers[name] = read(name, answer)
            except Rejected as reason:
                self.dropped[name] = str(reason)
        self._require(answers)
        return answers

    def _require(self, names: Collection[str]) -> None:
        threshold = choose_threshold(len(self.adverts), self.fewest)
        if len(names) < threshold:
            raise Rejected(f"the secure sum had {len(names)} member(s) left, and needs {threshold}")


def _add_pairs(
    name: str, key: bytes, others: Mapping[str, Advert], view: bytes, length: int
) -> np.ndarray:
    """Σ_{v<u} PRG(s_uv) - Σ_{v>u} PRG(s_uv)"""
    total = np.zeros(length, WORD)
    for other, advert in others.items():
        mask = _expand(_agree(key, advert.mask, _spell("mask", view)), length)
        (np.add if other < name else np.subtract)(total, mask, out=total)
    return total


def _expand(seed: bytes, length: int) -> np.ndarray:
    """PRG: ChaCha20's stream, with all 256 bits of the seed for its key."""
    stream = Cipher(algorithms.ChaCha20(seed, bytes(16)), None).encryptor()
    return np.frombuffer(stream.update(bytes(length * WORD.itemsize)), WORD)


def _publish(key: bytes) -> bytes:
    return X25519PrivateKey.from_private_bytes(key).public_key().public_bytes_raw()


def _agree(key: bytes, public: bytes, purpose: bytes) -> bytes:
    own = X25519PrivateKey.from_private_bytes(key)
    try:
        shared = own.exchange(X25519PublicKey.from_public_bytes(public))
    except ValueError:
        raise Rejected("a public key is degenerate") from None
    return HKDF(SHA256(), SECRET_BYTES, None, purpose).derive(shared)


def _sign(identity: Identity, claim: bytes) -> bytes:
    return identity.sign(claim, ec.ECDSA(SHA384()))


def _verify(identity: str, signature: bytes, claim: bytes, name: str) -> None:
    with suppress(InvalidSignature, UnsupportedAlgorithm, ValueError):
        key = load_ssh_public_key(identity.encode())
        if isinstance(key, ec.EllipticCurvePublicKey):
            return key.verify(signature, claim, ec.ECDSA(SHA384()))
    raise Rejected(f"the signature of {name!r:.80} is false, or is for another round or model")


def _digest(session: bytes, adverts: Mapping[str, Advert]) -> bytes:
    """Of a member's view of U1. With different views, none can open another's boxes."""
    claims = (advert.write_claim(session, name) for name, advert in sorted(adverts.items()))
    return sha256(_spell("view", *claims)).digest()


def _write_outcome(session: bytes, adverts: Mapping[str, Advert], survivors: list[str]) -> bytes:
    return _spell("survivors", _digest(session, adverts), survivors)


def _spell(kind: str, *parts: object) -> bytes:
    """No two statements are spelt alike, and none as anything else that a device's key signs."""
    return json.dumps(["fedsys secure sum", kind, *parts], default=bytes.hex).encode()


def _read(form: TypeAdapter[Any], message: bytes) -> Any:
    try:
        return form.validate_json(message)
    except ValidationError:
        raise Rejected("a message of the secure sum is garbled") from None


def _read_parcels(message: bytes, names: Collection[str], size: int) -> dict[str, bytes]:
    parcels = _read(Parcels, message)
    if parcels.keys() != set(names) or any(len(own) != size for own in parcels.values()):
        raise Rejected("its shares are not whole")
    return parcels
