import pytest
import torch

from fedsys.system.hardware import autocast


@pytest.mark.parametrize(
    ("flags", "precision", "expected"),
    [
        ({"avx2": True, "avx512_f": True, "avx512_bf16": False}, "auto", torch.float32),
        ({"avx512_bf16": True}, "auto", torch.bfloat16),
        ({"amx_bf16": True}, "auto", torch.bfloat16),
        ({"amx_bf16": True}, "fp32", torch.float32),
        ({}, "bf16", torch.bfloat16),
    ],
)
def test_auto_takes_bf16_only_where_it_is_native(monkeypatch, flags, precision, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: flags, raising=False)
    with autocast(torch.device("cpu"), precision):
        assert (torch.ones(2, 2) @ torch.ones(2, 2)).dtype == expected
