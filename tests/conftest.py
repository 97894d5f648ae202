import os
import signal

import pytest

from support.processes import Services


def pytest_configure():
    """A shell's `&` ignores SIGINT, and every program that a test interrupts would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def services(tmp_path):
    with Services(tmp_path) as started:
        yield started
        for service in started.started:
            print(f"--- {service.log_path.name}\n{service.log()[-4000:]}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Under CI a skip is a failure: a layer that did not run proves nothing."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"skipped under CI: {report.longrepr}"
    return report
