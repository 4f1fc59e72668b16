"""The pytest plugin's entry point, which every run of pytest loads.

It is outside the package because importing that loads the native library. Nothing here does so
until a run has `--tensalloc` or a test with a limit; `tensalloc._testing` then does the work.
"""

from __future__ import annotations

import pytest

MARKER = "memory_limit"
MEASURER = "tensalloc-measurer"  # its name among pytest's plugins
# The attribute of a test's report that has its figures. xdist sends it on from a worker.
FIGURES = "tensalloc_figures"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("tensalloc").addoption(
        "--tensalloc",
        action="store_true",
        help="measure each test's tensor memory, and list the highest peaks",
    )


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    # A conftest.py may make a tensor, after which TensorFlow's allocator cannot be changed.
    if early_config.known_args_namespace.tensalloc:
        _start(early_config)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        f'{MARKER}(size): fail the test if the tensors that it makes pass a size, as in "100MiB".',
    )
    if config.getoption("tensalloc"):
        _start(config)


def pytest_collection_finish(session: pytest.Session) -> None:
    # Starting before any test has run keeps what is seen from depending on their order.
    if not session.config.getoption("collectonly") and any(map(_has_limit, session.items)):
        _start(session.config)


# First, or an xfail marker would take a bad size for the failure that it expects.
@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    if marker := item.get_closest_marker(MARKER):
        from tensalloc import _testing

        _testing.read_limit(marker)


@pytest.hookimpl(tryfirst=True)  # pytest stops at the first hook that makes a report
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> None:
    if call.when == "setup" and _has_limit(item):  # a fixture may have added it
        _start(item.config)


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    everything = (report for reports in terminalreporter.stats.values() for report in reports)
    measured = [getattr(report, FIGURES) for report in everything if hasattr(report, FIGURES)]
    if measured:
        from tensalloc import _testing

        _testing.write_summary(terminalreporter, measured)


def _has_limit(item: pytest.Item) -> bool:
    return item.get_closest_marker(MARKER) is not None


def _start(config: pytest.Config) -> None:
    if not config.pluginmanager.has_plugin(MEASURER):
        from tensalloc import _testing

        config.pluginmanager.register(_testing.Measurer(MARKER, FIGURES), MEASURER)
