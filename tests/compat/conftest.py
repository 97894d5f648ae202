import subprocess

import pytest

from support.release import NOT_IN_HISTORY, as_released, unpack_release


@pytest.fixture(scope="session")
def release():
    """The folder with the release's packages."""
    try:
        return unpack_release()
    except subprocess.CalledProcessError as error:
        (pytest.skip if error.returncode == NOT_IN_HISTORY else pytest.fail)(error.stderr.strip())


@pytest.fixture(scope="session")
def versions(release):
    """The options that start a sidecar or a shard of each."""
    return {"old": {"prefix": as_released(release)}, "new": {}}
