"""Chooses the objects to name for a leak: those at which the paths to its buffers part ways."""

import collections
import gc
from collections.abc import Iterable
from typing import NamedTuple

from tensalloc._retainers import names
from tensalloc._retainers.heap import GARBAGE_ROOT, UNNAMED_ROOT, Heap
from tensalloc._retainers.holds import Buffer, Holds

DIRECTLY, BY_VIEWS, BY_GRAPH, AS_GARBAGE = range(4)  # ta_retention

_MOST_TRIED = 6
_MOST_NAMED = 3
_LONGEST_SAMPLE = 16
_FEW_ENTRIES = 3  # A dict with no more is a record, whose keys are names.
_LINKS_OF_A_CHAIN = 3


class Retainer(NamedTuple):
    name: str
    how: int
    size: int
    used: int = 0


class Finding(NamedTuple):
    size: int
    found: int
    retainers: list[Retainer]


class _Kept(NamedTuple):
    """What some holds keep alive."""

    used: dict[Buffer, int]  # those that their carriers have, and how much of each they use
    saved: set[Buffer]

    def of(self, leak: int) -> set[Buffer]:
        return {buffer for buffer in (*self.used, *self.saved) if buffer[0] == leak}


def _size(buffers: Iterable[Buffer]) -> int:
    return sum(size for _, _, size in buffers)


class Blame:
    def __init__(self, heap: Heap, holds: Holds) -> None:
        self._heap, self._holds = heap, holds
        self._children: dict[int, list[int]] = {}  # also of each kind of root
        for node in sorted({*holds.direct, *holds.vertices}):
            self._add(node)
        self._by_id = {id(heap.objects[node]): node for node in self._children if node >= 0}
        self._bytes_by_leak: dict[int, dict[int, int]] = collections.defaultdict(dict)
        for hold in (*holds.direct, *holds.saved):
            own = [holds.direct[hold]] if hold in holds.direct else []
            shares: collections.Counter[int] = collections.Counter()
            for leak, _, size in {*own, *holds.saved.get(hold, ())}:
                shares[leak] += size
            for leak, size in shares.items():
                self._bytes_by_leak[leak][hold] = size
        self._kept: dict[int, _Kept] = {}
        self._garbage = self._sort_garbage()
        self._named = self._kept_under(
            root
            for kind in self._children
            if UNNAMED_ROOT < kind < 0
            for root in self._children[kind]
        )

    def judge(self, leak: int, size: int) -> Finding:
        weights = self._weigh(leak)
        retainers = []
        covered: set[Buffer] = set()
        above: set[int] = set()
        # One cycle with most of the buffers is what a function left behind as it returned.
        candidates = [
            root
            for kind in self._children
            if kind < 0
            for root in self._children[kind]
            if kind != GARBAGE_ROOT or weights[root] > size // 2
        ]
        for _ in range(_MOST_TRIED):
            roots = [root for root in candidates if weights[root] > 0]
            if not roots:
                break
            node = self._descend(max(roots, key=weights.__getitem__), weights)
            path = self._heap.path(node)
            kept = self._kept_by(node, path)
            held = kept.of(leak)
            # One that holds what another does matters too, since both must let go.
            is_notable = _size(held - covered) > size // 8 or _size(held) > size * 3 // 4
            if is_notable and node not in above and (name := self._name(path, weights)):
                retainers.append(_retainer(name, kept, held))
                covered |= held
            above.update(path)
            weight = weights[node]
            for each in (self._heap.parents[path[0]], *path):
                weights[each] -= weight

        alive = covered | self._named.of(leak)
        found = set(alive)
        for name, kept in self._garbage.items():
            held = kept.of(leak) - alive
            found |= held
            if _size(held) > size // 8:
                retainers.append(Retainer(name, AS_GARBAGE, _size(held)))
        retainers.sort(key=lambda each: -each.size)
        return Finding(size, _size(found), retainers[:_MOST_NAMED])

    def _add(self, node: int) -> None:
        while node >= 0:
            parent = self._heap.parents[node]
            is_known = parent in self._children
            self._children.setdefault(parent, []).append(node)
            node = -1 if is_known else parent

    def _weigh(self, leak: int) -> collections.Counter[int]:
        """Return the leak's bytes under each node. A buffer counts once for each of its holds."""
        weights = collections.Counter(self._bytes_by_leak[leak])
        nodes = set(weights)
        for node in weights:
            while (node := self._heap.parents[node]) >= 0 and node not in nodes:
                nodes.add(node)
        for node in sorted(nodes, reverse=True):
            weights[self._heap.parents[node]] += weights[node]
        return weights

    def _descend(self, node: int, weights: collections.Counter[int]) -> int:
        """Follow the heaviest child for as long as it stands for its parent."""
        first_forks: dict[int, int] = {}  # by type, the first node at which some weight was left
        forks: collections.Counter[int] = collections.Counter()
        while children := [each for each in self._children.get(node, ()) if weights[each] > 0]:
            heaviest = max(children, key=weights.__getitem__)
            share = weights[heaviest] / weights[node]
            if share < self._least_share(node, len(children)):
                break
            if share < 1 and self._heap.parents[node] >= 0:
                kind = id(type(self._heap.objects[node]))
                forks[kind] += 1
                if forks[kind] > _LINKS_OF_A_CHAIN:
                    return first_forks[kind]
                first_forks.setdefault(kind, node)
            node = heaviest
        return node

    def _least_share(self, node: int, children: int) -> float:
        value, parent = self._heap.objects[node], self._heap.parents[node]
        if (parent < 0 and parent != UNNAMED_ROOT) or names.is_frame(value):
            return 0  # its children are variables
        is_record = not names.is_collection(value) or (
            issubclass(type(value), dict)
            and (
                dict.__len__(value) < _FEW_ENTRIES  # type: ignore[arg-type]
                or (parent >= 0 and names.are_attributes(value, self._heap.objects[parent]))
            )
        )
        return 0.25 if is_record and children <= _FEW_ENTRIES else 0.9

    def _name(self, path: list[int], weights: collections.Counter[int]) -> str | None:
        sample = [path[-1]]
        while sample[-1] in self._children and len(sample) < _LONGEST_SAMPLE:
            sample.append(max(self._children[sample[-1]], key=weights.__getitem__))
        inner = self._heap.path(self._descend(sample[1], weights)) if sample[1:] else []
        outer, part, carrier = (
            [self._heap.objects[node] for node in nodes]
            for nodes in (path, inner[len(path) :], sample[1:])
        )
        if self._heap.parents[path[0]] == GARBAGE_ROOT:
            # The walk may have entered the cycle at a __dict__, which is named after its owner.
            cycle: tuple[object, ...] = outer[0]  # type: ignore[assignment]
            has_owner = len(cycle) > 1 and names.are_attributes(cycle[-1], cycle[-2])
            outer[:1] = cycle[-2:] if has_owner else cycle[-1:]
        return names.of_path(outer, part, carrier, self._heap.parents[path[0]])

    def _kept_by(self, node: int, path: list[int]) -> _Kept:
        if node not in self._kept:
            # The tree gives an item to a variable that also has it, as the newest often is.
            value = self._heap.objects[node]
            items = gc.get_referents(value) if names.is_collection(value) else ()
            shared = {self._by_id[each] for each in map(id, items) if each in self._by_id}
            self._kept[node] = self._kept_under({node} | shared.difference(path))
        return self._kept[node]

    def _kept_under(self, nodes: Iterable[int]) -> _Kept:
        under = set()
        todo = list(nodes)
        while todo:
            if (node := todo.pop()) not in under:
                under.add(node)
                todo += self._children.get(node, ())
        used: collections.Counter[Buffer] = collections.Counter()
        for hold in under.intersection(self._holds.direct):
            used[self._holds.direct[hold]] += self._holds.used[hold]
        return _Kept(used, self._holds.saved_by(under))

    def _sort_garbage(self) -> dict[str, _Kept]:
        """Cycles whose members have the same types are taken to be of one kind."""
        by_types = collections.defaultdict(list)
        for root in self._children.get(GARBAGE_ROOT, ()):
            cycle: tuple[object, ...] = self._heap.objects[root]  # type: ignore[assignment]
            by_types[frozenset(map(id, map(type, cycle)))].append(root)
        by_name: dict[str, list[int]] = collections.defaultdict(list)
        for roots in sorted(by_types.values(), key=len, reverse=True):
            is_rare = len(by_name) >= _MOST_TRIED
            by_name["cycles" if is_rare else names.of_cycle(self._heap.objects[roots[0]])] += roots
        return {name: self._kept_under(roots) for name, roots in by_name.items()}


def _retainer(name: str, kept: _Kept, held: set[Buffer]) -> Retainer:
    size = _size(held)
    own = [buffer for buffer in held if buffer in kept.used]
    if _size(own) <= size // 2:
        return Retainer(name, BY_GRAPH, size)
    used = size - _size(own) + sum(min(kept.used[buffer], buffer[2]) for buffer in own)
    if used <= size // 2:
        return Retainer(name, BY_VIEWS, size, used)
    return Retainer(name, DIRECTLY, size)
