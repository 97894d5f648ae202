"""What the conftest of every folder that runs PyTorch jobs imports."""

import pytest

from support.jobs import torch_release
from support.processes import Services

__all__ = ["pytest_collection_modifyitems", "pytest_configure", "shared_shards"]


def pytest_configure(config):
    config.addinivalue_line("markers", "needs_torch(major, minor): deselected on older releases")
    config.addinivalue_line("markers", "not_on_torch(major, minor): stock PyTorch of this release fails too")


def pytest_collection_modifyitems(config, items):
    def unfit(item):
        marker = item.get_closest_marker("needs_torch")
        broken = item.get_closest_marker("not_on_torch")
        return (marker and torch_release() < marker.args) or (broken and torch_release() == broken.args)

    config.hook.pytest_deselected(items=[item for item in items if unfit(item)])
    items[:] = [item for item in items if not unfit(item)]


@pytest.fixture(scope="session")
def shared_shards(tmp_path_factory):
    with Services(tmp_path_factory.mktemp("shards")) as services:
        yield services.shards(2)
