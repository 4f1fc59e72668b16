"""The pytest plugin, once _tensalloc_pytest.py has found that a run needs it."""

import gc
from collections.abc import Generator

import pytest

from tensalloc import _native
from tensalloc._alongside import install_frameworks, profile_alongside
from tensalloc._host import read_size
from tensalloc._profile import ONLY_NEW
from tensalloc._testing import wording
from tensalloc._testing.wording import Figures

_MEMRAY_MARKERS = "limit_memory", "limit_leaks"  # of pytest-memray

_FIGURES = pytest.StashKey[Figures]()
_EXCESS = pytest.StashKey[str]()


def read_limit(marker: pytest.Mark) -> int:
    """Return the marker's size in bytes, or fail the test."""
    sizes = [*marker.args, *marker.kwargs.values()]
    if len(sizes) != 1 or set(marker.kwargs) - {"size"}:
        problem = f'{marker.name} takes one size, as in {marker.name}("100MiB")'
    else:
        try:
            return read_size(marker.name, sizes[0])
        except (TypeError, ValueError) as error:
            problem = str(error)
    pytest.fail(problem, pytrace=False)


class Measurer:
    """Profiles the call of each test that has a limit, or of all under `--tensalloc`."""

    def __init__(self, marker: str, attribute: str) -> None:
        self._marker = marker
        self._attribute = attribute
        install_frameworks()

    # Innermost, so that what other plugins do around the test is not charged to it.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        if any(map(item.get_closest_marker, _MEMRAY_MARKERS)):
            # memray sees only what the pool maps, so memory that it reused would escape the limit.
            _native.trim()
        marker = item.get_closest_marker(self._marker)
        if marker is None and not item.config.getoption("tensalloc"):
            return (yield)
        limit = None if marker is None else read_limit(marker)
        if limit is not None:
            # When the test's own garbage is collected must not depend on what ran before it.
            gc.collect()
        _native.mark_files(str(item.path), True)  # even in an installed package

        recording = profile_alongside()
        recording._flags |= ONLY_NEW
        recording._explains_leaks = False
        recording.__enter__()
        try:
            yield
        finally:
            recording.__exit__()
            report = recording.to_dict()
            item.stash[_FIGURES] = wording.figures(item.nodeid, report, limit)
            item.stash[_EXCESS] = "" if limit is None else wording.excess(report, limit)
        if item.stash[_EXCESS]:
            pytest.fail(item.stash[_EXCESS], pytrace=False)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if call.when == "call" and _FIGURES in item.stash:
            setattr(report, self._attribute, item.stash[_FIGURES])
            del item.stash[_FIGURES]  # the test may be run again
            excess = item.stash[_EXCESS]
            if excess and call.excinfo and str(call.excinfo.value) != excess:
                report.sections.append(("tensalloc", excess))  # beside the test's own failure
        return report


def write_summary(terminal: pytest.TerminalReporter, measured: list[Figures]) -> None:
    lists_peaks = terminal.config.getoption("tensalloc")
    terminal.write_sep("=", "tensalloc")
    terminal.write(
        wording.summary(measured, lists_peaks, lists_all=terminal.config.getoption("verbose") > 1)
    )
    reports = (report for reports in terminal.stats.values() for report in reports)
    were_run = (each for each in reports if isinstance(each, pytest.TestReport))
    if any(name in each.keywords for each in were_run for name in _MEMRAY_MARKERS):
        terminal.write(wording.BESIDE_MEMRAY)
