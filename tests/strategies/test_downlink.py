import pytest
import torch
from federation import Loop
from runs import TINY_CNN, model_bytes, read_metrics

import fedsys
from fedsys.errors import InputError
from fedsys.parts.layout import Layout
from fedsys.updates import TensorCodec
from fedsys.updates.downlink import COPY
from fedsys.updates.replies import count_bytes
from strategies import DOWNLINKS, FedAvgSNN
from strategies.downlink import derive_downlink
from strategies.ef21 import EF21Codec


class Sketch(TensorCodec):
    name: str = "sketch"

    def draw(self, layout):
        return torch.randperm(layout.size, generator=self.generator)[:100]

    def compress(self, update, layout):
        return {"values": update[self.draw(layout)]}

    def decompress(self, sent, layout):
        return torch.zeros(layout.size).index_put((self.draw(layout),), sent["values"])


@pytest.mark.parametrize("kind", [*DOWNLINKS[1:], derive_downlink(Sketch)], ids=lambda k: k().name)
def test_every_client_starts_from_the_servers_model_and_pays_for_catching_up(tmp_path, kind):
    loop = Loop(FedAvgSNN(downlink=kind().build()), tmp_path)
    sizes = []
    for number, nodes in enumerate([[2, 3], [2], [2], [2, 3, 4]], 1):
        metrics = loop.play(nodes)
        for node in nodes:
            assert torch.equal(
                loop.clients[node].memory.recall(number + 1)[COPY], loop.open.model.flat
            )
        sizes = [count_bytes(job.download) for job in loop.open.jobs.values()]
        assert metrics["bytes_down"] == sum(sizes)
    assert sizes[0] < sizes[1] < sizes[2] == count_bytes(loop.open.model.state)


def test_what_the_server_leaves_out_it_keeps(tmp_path):
    plain = Loop(FedAvgSNN(), tmp_path / "a")
    coded = Loop(FedAvgSNN(downlink=DOWNLINKS[1]().build()), tmp_path / "b")
    coded.server_state.model = plain.server_state.model
    plain.play(), coded.play()
    whole, sent = (Layout(loop.server_state.model).flat for loop in (plain, coded))
    assert not torch.equal(whole, sent)
    torch.testing.assert_close(sent + coded.server_state.tensors["residual"], whole)


def test_a_decoder_that_remembers_is_refused(tmp_path):
    loop = Loop(FedAvgSNN(), tmp_path)
    with pytest.raises(InputError, match="keeps a state"):
        derive_downlink(EF21Codec)().build().check(loop.server, Layout(loop.state), {})


def test_it_goes_with_a_secure_sum():
    settings = TINY_CNN | {"strategy.name": "randk", "downlink.name": "randk", "rounds": 3}
    plain, secure = (
        fedsys.run("quickstart", settings | {"privacy.secure_sum": on}, engine="inprocess")
        for on in (False, True)
    )
    assert model_bytes(plain) != model_bytes(secure)
    torch.testing.assert_close(
        *(fedsys.load(r).state_dict() for r in (plain, secure)), atol=1e-4, rtol=1e-3
    )
    first, *_, last = read_metrics(secure)
    assert last["bytes_down"] < first["bytes_down"] / 2
