"""Decides which optimizer updates, and which calls of profile.step(), end an iteration."""

import threading
import weakref


class _Unnamed:
    """Stands for the optimizers of an adapter that cannot tell them apart."""


_UNNAMED = _Unnamed()


class StepRule:
    """Each method returns whether the event ends a step.

    Where optimizers take turns, as in a GAN, only one of them ends steps. It is the one that was
    seen for the first time most recently, since that one comes last in an iteration. If another
    optimizer updates twice while it does not, the other ends steps from then on.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._by_hand = False
        self._known: weakref.WeakValueDictionary[int, object] = weakref.WeakValueDictionary()
        self._counting: weakref.ref[object] | None = None
        self._stepped_since: set[int] = set()  # ids of the others that have updated since it did

    def marked_by_hand(self) -> bool:
        # If an optimizer updated before the first call of step(), it has ended this step already.
        counted = not self._by_hand and self._counting is not None
        self._by_hand = True
        return not counted

    def optimizer_stepped(self, optimizer: object) -> bool:
        if self._by_hand:
            return False
        if optimizer is None:
            optimizer = _UNNAMED
        with self._lock:
            counting = self._counting and self._counting()
            ends = counting is None or counting is optimizer or id(optimizer) in self._stepped_since
            if ends or id(optimizer) not in self._known:
                self._known[id(optimizer)] = optimizer
                self._counting = weakref.ref(optimizer)
                self._stepped_since.clear()
            else:
                self._stepped_since.add(id(optimizer))
            return ends
