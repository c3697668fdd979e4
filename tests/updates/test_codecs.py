import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fedsys.errors import Rejected
from fedsys.parts.context import Context
from fedsys.parts.layout import Layout
from fedsys.updates.bits import Reader, Writer
from fedsys.updates.uplink import Uplink
from strategies import CODECS, EF21Codec, QSGDCodec, STCCodec, TernaryCodec, TopKCodec

RNG = np.random.default_rng(0)


def model_of(*shapes):
    return Layout({f"layer{i}": torch.randn(shape) for i, shape in enumerate(shapes)})


def written(positions):
    writer = Writer()
    writer.positions(np.array(positions, np.int64))
    return writer


@given(positions=st.sets(st.integers(0, 10**7), max_size=80) | st.sets(st.integers(0, 90)))
def test_positions_come_back_as_they_went(positions):
    reader = Reader(bytes(written(sorted(positions)).data))
    size = max(positions, default=0) + 1
    assert list(reader.positions(size, at_most=len(positions))) == sorted(positions)
    reader.finish()


@pytest.mark.parametrize(("share", "bits"), [(0.01, 8.11), (0.1, 4.76)])
def test_positions_cost_what_golombs_formula_says(share, bits):
    positions = np.flatnonzero(np.random.default_rng(0).random(2_000_000) < share)
    assert 8 * len(written(positions).data) / len(positions) == pytest.approx(bits, abs=0.04)


@pytest.mark.parametrize("zeros", [0, 0.6, 0.95])
@given(size=st.integers(1, 300), kappa=st.floats(0.001, 1), seed=st.integers(0, 999))
def test_top_k_equals_torchs(zeros, size, kappa, seed):
    model, codec = model_of((size,)), TopKCodec(kappa=kappa)
    generator = torch.Generator().manual_seed(seed)
    update = torch.randn(size, generator=generator)
    update[torch.rand(size, generator=generator) < zeros] = 0
    kept = update.abs().topk(max(1, round(kappa * size))).indices
    expected = torch.zeros(size).index_copy(0, kept, update[kept])
    assert torch.equal(codec.decode(codec.encode(update, model, RNG), model), expected)


@pytest.mark.parametrize(
    ("update", "total"), [([1, -1, 1, -1, 5, 1], 7), ([0, 0, 2, 0, 0, 0], 2), ([0] * 6, 0)]
)
def test_top_k_keeps_its_budget_under_ties_and_zeros(update, total):
    model, codec = model_of((6,)), TopKCodec(kappa=0.5)
    payload = codec.encode(torch.tensor(update).float(), model, RNG)
    assert codec.decode(payload, model).abs().sum() == total


@pytest.mark.parametrize("kind", CODECS)
def test_a_diverged_update_does_not_pass_for_a_sound_one(kind):
    model, update = model_of((4, 5), (6, 5), (3, 6)), torch.randn(68)
    update[30] = float("nan")
    with pytest.raises(Rejected, match="NaN"), Context(model).lend(kind(), "codec") as codec:
        codec.decode(codec.encode(update, model, RNG), model)


@pytest.mark.parametrize(
    ("positions", "values", "reason"),
    [
        ([3, 100], 2, "out of range"),
        ([2**31], 1, "out of range"),
        (range(11), 11, "10 are allowed"),
        ([3, 4], 1, "cut short"),
        ([3, 4], 3, "too many"),
    ],
)
def test_a_crafted_top_k_payload_is_rejected(positions, values, reason):
    writer = written(positions)
    writer.floats(np.ones(values))
    with pytest.raises(Rejected, match=reason):
        TopKCodec().decode(bytes(writer.data), model_of((100,)))


@pytest.mark.parametrize("kind", [kind for kind in CODECS if kind is not EF21Codec])
def test_a_decoder_survives_random_corruption(kind):
    rng, model, codec = np.random.default_rng(0), model_of((10, 9), (40, 10), (7,), (3, 40)), kind()
    payload = codec.encode(torch.randn(model.size), model, rng)
    outcomes = set()
    for _ in range(1000):
        data = bytearray(payload)
        for place in rng.integers(rng.choice([16, len(data)]), size=rng.integers(1, 4)):
            data[place] = rng.choice([data[place] ^ (1 << rng.integers(8)), 0, 255])
        if rng.random() < 0.2:
            data = data[: rng.integers(len(data))] + rng.bytes(rng.integers(9))
        try:
            update = codec.decode(bytes(data), model)
        except Rejected:
            outcomes.add("rejected")
        else:
            outcomes.add("decoded")
            assert update.shape == (model.size,)
            assert not update.isnan().any()
    assert outcomes == {"rejected", "decoded"}


@pytest.mark.parametrize("error_feedback", [True, False])
def test_with_error_feedback_nothing_is_lost(error_feedback):
    model, codec = model_of((50,)), TopKCodec(error_feedback=error_feedback)
    remembered, meant, sent = {}, torch.zeros(50), torch.zeros(50)
    for update in torch.randn(6, 50):
        local = model.unflatten(model.flat + update)
        meant += update
        arrays = Uplink(Context(model, remembered), codec).pack(local, RNG)
        sent += Uplink(Context(model), codec).unpack(arrays)[0]
    assert torch.allclose(sent + remembered.get("residual", 0), meant, atol=1e-5) == error_feedback


def round_trip(codec, values, model, rng=RNG):
    return codec.decode(codec.encode(values, model, rng), model)


def test_stc_sends_each_tensors_top_signs_and_their_mean_magnitude():
    update = torch.tensor([1.0, -8, 4, 0.5, 0.1, -0.3])
    decoded = round_trip(STCCodec(sparsity=0.5), update, model_of((4,), (2,)))
    assert decoded.tolist() == pytest.approx([0, -6, 6, 0, 0, -0.3])


@pytest.mark.parametrize("levels", [1, 4])
def test_fedpaqs_quantiser_is_unbiased(levels):
    model, rng = model_of((13,), (3, 4), (2,)), np.random.default_rng(0)
    update = torch.cat([torch.randn(13), 100 * torch.randn(12), torch.zeros(2)])
    codec = QSGDCodec(levels=levels, bucket=8)
    draws = torch.stack([round_trip(codec, update, model, rng) for _ in range(2000)])
    norms = torch.cat([b.norm().expand(len(b)) for b in update.split([8, 5, 8, 4, 2])])
    step = norms / levels
    assert ((draws - update).abs() <= step * 1.001).all()
    assert max(len(column.unique()) for column in draws.T) == 2
    assert ((draws.mean(0) - update).abs() <= 4 * (step / 2) / 2000**0.5).all()  # four σ


def test_fttq_ternarises_only_the_inner_layers():
    weights = torch.tensor([0.7, 0.01, 1, -0.5, 0.04, 0.3, 0.02, -0.9])
    decoded = round_trip(TernaryCodec(), weights, model_of((1, 2), (2, 2), (2, 1)))
    assert decoded.tolist() == pytest.approx([0.7, 0.01, 0.6, -0.6, 0, 0.6, 0.02, -0.9])
