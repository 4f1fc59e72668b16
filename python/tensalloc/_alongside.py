"""What a tool needs to measure code that was not written for it, and may have its own profile."""

import functools
import sys

from tensalloc import _adapters, _unseen
from tensalloc._import_hook import call_after_import
from tensalloc._notice import notice
from tensalloc._profile import ALONGSIDE, profile


@functools.cache
def install_frameworks() -> None:
    """Install each framework that is imported, now or later. GPUs keep their allocators."""
    for framework in _adapters.FRAMEWORKS:
        call_after_import(framework, _install)


def _install(framework: str) -> None:
    if sys.modules.get(framework) is None:  # which forbids its import
        return
    try:
        _adapters.install(framework, gpu="watch")
    except Exception as error:  # the module may be a test's mock, and its import must still work
        notice(f"{framework} is left on its own allocator: {error}")
        _unseen.note_failed_install(framework, str(error).partition("\n")[0])


def profile_alongside() -> profile:
    """Return a profile that may overlap any other, and has not begun."""
    recording = profile()
    recording._flags = ALONGSIDE
    return recording
