import pytest
import torch

from fewforge.backbones import text


@pytest.fixture(autouse=True)
def text_in_float32(monkeypatch):
    monkeypatch.setattr(text, "network_dtype", lambda _: torch.float32)
    monkeypatch.setattr(text, "best_device", lambda: torch.device("cpu"))
