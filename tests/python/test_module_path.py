"""Which module is running, on classes that have what the search needs of torch.nn.Module."""

import ctypes
import functools
import weakref

import pytest

from tensalloc import _native


class Module:
    def __init__(self, **children):
        self._modules = children

    def __call__(self, *inner):
        """Run the given modules, each inside the one before, and ask in the last."""
        return inner[0](*inner[1:]) if inner else Module.ask()


class Net(Module):
    pass


@pytest.fixture(autouse=True)
def _fresh_names():
    Module.ask = ctypes.CFUNCTYPE(ctypes.c_char_p)(_native.watch_modules(Module.__call__))
    yield
    _native.watch_modules(None)


def test_paths_pass_through_containers_that_are_never_called():
    first, second = Module(), Module()
    net = Net(blocks=Module(**{"0": first, "1": second}), absent=None)
    for _ in range(2):
        assert (net(), net(first), net(second)) == (b"Net", b"Net.blocks.0", b"Net.blocks.1")
        assert Module.ask() is None


def test_a_module_keeps_its_path_when_it_is_run_alone():
    layer = Module()
    assert Net(layer=layer)(layer) == layer() == b"Net.layer"


def test_late_shared_circular_and_unregistered_modules():
    shared, late = Module(), Module()
    net = Net(first=shared, second=shared)
    shared._modules["parent"] = net
    assert net(shared) == b"Net.first"
    net._modules["late"] = late
    assert net(late) == b"Net.late"
    assert net(shared, Module()) == b"Net.first.Module"


def test_a_module_is_not_kept_alive_and_does_not_pass_its_path_on():
    for number in range(50):
        layer = Module()
        assert Net(**{f"n{number}": layer})(layer) == f"Net.n{number}".encode()
        reference = weakref.ref(layer)
        del layer
        assert reference() is None


def test_calls_that_began_before_the_profile_are_named():
    layer = Module()
    starter = Module(layer=layer)

    def start():
        _native.watch_modules(Module.__call__)
        return Module.ask(), layer()

    _native.watch_modules(None)
    assert Net(starter=starter)(starter, start) == (b"Net.starter", b"Net.starter.layer")


def test_a_class_may_override_the_call():
    class Wrapped(Module):
        def __call__(self, inner):
            return super().__call__(inner)

    for _ in range(100):  # often enough for the interpreter to specialise the call
        layer = Module()
        assert Wrapped(layer=layer)(layer) == b"Wrapped.layer"


def test_no_module_is_named_between_profiles():
    _native.watch_modules(None)
    net = Net()
    assert net() is None
    assert not weakref.getweakrefs(net)


def test_modules_that_are_alive_at_once_keep_their_own_paths():
    layers = {f"é{number}": Module() for number in range(20_000)}
    net = Net(**layers)
    assert [net(layer).decode() for layer in layers.values()] == [f"Net.{name}" for name in layers]


class Proxy:
    """Has a function's attributes without being one, as the wrappers of tracing libraries do."""

    __code__ = Module.__call__.__code__


@pytest.mark.parametrize("call", [lambda *args: None, functools.partial(print), print, Proxy()])
def test_a_call_that_cannot_be_hooked_gives_no_finder_and_leaves_no_hook(call):
    assert _native.watch_modules(call) is None
    net = Net()
    assert net() is None
    assert not weakref.getweakrefs(net)
