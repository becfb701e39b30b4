"""Fixtures that the whole suite shares."""

import pytest


@pytest.fixture
def database(tmp_path):
    """An empty database's location."""
    return str(tmp_path / "memory.db")
