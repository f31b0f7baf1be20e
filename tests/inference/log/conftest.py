import pytest

from .scenes import Networks


@pytest.fixture
def networks(monkeypatch):
    return Networks().install(monkeypatch.setattr)
