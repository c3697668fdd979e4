"""Downloads, from a server on this machine that fails as real ones do."""

import hashlib
import io
import pickle
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

from fedsys.data import Data
from fedsys.data.readers import cards as download
from fedsys.data.readers.cache import find_cache_folder
from fedsys.data.readers.cards import load_card
from fedsys.errors import InputError

pytestmark = pytest.mark.slow  # torchvision takes seconds to import
ROWS = np.random.default_rng(0).integers(256, size=(3, 3072), dtype=np.uint8)


@pytest.fixture
def archive(monkeypatch):
    """A small CIFAR-10, which torchvision takes for the official one."""
    from torchvision.datasets import CIFAR10

    batch = pickle.dumps({"data": ROWS, "labels": [0, 1, 2], "label_names": ["a", "b", "c"]})
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        for name in ("data_batch_1", "test_batch", "batches.meta"):
            member = tarfile.TarInfo(f"cifar-10-batches-py/{name}")
            member.size = len(batch)
            tar.addfile(member, io.BytesIO(batch))
    checksum = hashlib.md5(batch).hexdigest()
    monkeypatch.setattr(CIFAR10, "train_list", [["data_batch_1", checksum]])
    monkeypatch.setattr(CIFAR10, "test_list", [["test_batch", checksum]])
    monkeypatch.setitem(CIFAR10.meta, "md5", checksum)
    return packed.getvalue()


@pytest.fixture
def answers(archive, monkeypatch):
    """What the server will answer to each request in turn: a status, and a body."""
    queue = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = queue.pop(0)
            self.send_response(status)
            self.send_header("Content-Length", str(len(archive)))
            self.send_header("Location", "/moved.tar.gz")
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/cifar-10-python.tar.gz"
        checksum = f"md5:{hashlib.md5(archive).hexdigest()}"
        local = load_card("cifar10").model_copy(update={"downloads": {url: checksum}})
        monkeypatch.setattr(download, "load_card", lambda name: local)
        monkeypatch.setattr(download, "PAUSES", (0, 0))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield queue
        server.shutdown()


def assert_loads():
    pixels = Data(name="cifar10").load(0).test.pixels
    assert np.array_equal(pixels, ROWS.reshape(3, 3, 32, 32).transpose(0, 2, 3, 1))


def test_a_download_is_tried_again_and_then_kept(archive, answers):
    answers += [(503, b""), (200, archive[:500]), (200, archive)]
    assert_loads()
    assert not answers
    (find_cache_folder("cifar10") / "cifar-10-batches-py/test_batch").write_bytes(b"torn")
    assert_loads()


@pytest.mark.parametrize("fault", ["cut", "gone", "another file"])
def test_a_failed_download_leaves_nothing_and_says_where_to_put_the_file(archive, answers, fault):
    faults = {"cut": [(200, archive[:500])] * 3, "gone": [(404, b"")]}
    answers += faults.get(fault, [(200, bytes(len(archive)))])
    folder = find_cache_folder("cifar10")
    with pytest.raises(InputError, match=r"Could not download http.*tar\.gz") as raised:
        Data(name="cifar10").load(0)
    assert (answers, list(folder.iterdir())) == ([], [])
    target = folder / "cifar-10-python.tar.gz"
    assert f"save it as {target}" in str(raised.value)
    target.write_bytes(archive)
    assert_loads()


def test_a_damaged_archive_is_set_aside_and_a_moved_one_is_followed(archive, answers):
    target = find_cache_folder("cifar10") / "cifar-10-python.tar.gz"
    target.parent.mkdir(parents=True)
    target.write_bytes(b"torn")
    answers += [(302, archive), (200, archive)]
    assert_loads()
    assert target.with_suffix(".gz.damaged").read_bytes() == b"torn"


def test_the_card_has_the_checksum_that_torchvision_knows():
    from torchvision.datasets import CIFAR10

    assert list(load_card("cifar10").downloads.values()) == [f"md5:{CIFAR10.tgz_md5}"]
