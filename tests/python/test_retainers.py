"""What keeps a leak alive, for NumPy's arrays. Each script runs in a process of its own."""

import json
import signal
import subprocess
import sys
import textwrap

import pytest

MIB = 2**20
STEPS = 12

# `grow` calls a function with a new MiB in each step, and gives the leak as the report has it.
PRELUDE = f"""
import collections, functools, gc, json, sys, threading, time
import numpy as np
import tensalloc

tensalloc.install("numpy")

def grow(keep, make=lambda: np.empty({MIB}, "u1"), steps={STEPS}):
    with tensalloc.profile() as profile:
        for _ in range(steps):
            keep(make())
            profile.step()
    (leak,) = profile.to_dict()["devices"]["cpu"]["leaks"]
    return leak
"""


@pytest.fixture
def run(python, write):
    """Runs a script after the prelude, and gives the JSON that it prints."""

    def run(source):
        result = python(write("script.py", PRELUDE + textwrap.dedent(source)))
        assert (result.returncode, result.stderr) == (0, "")
        return json.loads(result.stdout)

    return run


def test_each_kind_of_variable_is_named_as_its_user_would(run, write):
    write("utils.py", "SEEN = {}")
    found = run("""
        import utils
        found = []

        def check(keep, **options):
            leak = grow(keep, **options)
            search = leak["search"]
            assert search["bytes"] == search["found_bytes"] == leak["live_bytes"], leak
            assert [each["bytes"] for each in search["retainers"]] == [search["bytes"]], leak
            found.append(leak["held_by"])

        history = []
        check(history.append)
        check(lambda array: utils.SEEN.setdefault(len(utils.SEEN), array))
        logs = {"train": {"loss": [], "steps": 3}, 7: collections.deque(maxlen=100)}
        check(lambda array: logs["train"]["loss"].append({"value": (array, 1)}))
        check(lambda array: logs[7].append(array))

        class Slotted:
            __slots__ = "items",

        class Trainer:
            shared = []

            def fit(self):
                self.cache = {}
                check(lambda array: self.cache.setdefault(id(array), array))
                self.part = Slotted()
                self.part.items = []
                check(lambda array: self.part.items.append(array))

        Trainer().fit()
        check(lambda array: Trainer.shared.append(array))

        def main(argument):
            outputs = []
            check(outputs.append)
            check(lambda array: argument.append(array))  # which makes it a cell

        main([])

        def make_hook():
            seen = []
            def hook(array):
                seen.append(array)
            return hook

        hooks = [None, make_hook()]
        check(lambda array: hooks[1](array))

        @functools.lru_cache(maxsize=100)
        def embed(key):
            return np.empty(2**20, "u1")

        check(id, make=lambda: embed(embed.cache_info().misses))

        def remember(array, memo=[]):
            memo.append(array)

        check(lambda array: remember(array))

        def collect():
            batches = []
            while True:
                batches.append((yield))

        stream = collect()
        next(stream)
        check(lambda array: stream.send(array))

        def fail(array):
            raise ValueError

        def keep_error(array):
            try:
                fail(array)
            except ValueError as error:
                errors.append(error)

        errors = []
        check(keep_error)

        class Link:
            def __init__(self, array, previous):
                self.array, self.previous = array, previous

        def extend(array):
            global newest
            newest = Link(array, newest)

        newest = None
        check(extend, steps=40)
        views = []
        check(lambda array: views.append(array[100:104]))
        print(json.dumps(found))
    """)
    qualified = "Trainer." if sys.version_info >= (3, 11) else ""
    assert found == [
        "history, a list of 12",
        "utils.SEEN, a dict of 12",
        "logs['train']['loss'], a list of 12",
        "logs[7], a deque of 12",
        f"self.cache in {qualified}fit(), a dict of 12",
        f"self.part.items in {qualified}fit(), a list of 12",
        "Trainer.shared, a list of 12",
        "outputs in main(), a list of 12",
        "argument in main(), a list of 12",
        "seen in the closure of hook(), a list of 12, reached from hooks[1]",
        "the lru_cache of embed(), with 12 entries",
        "remember.__defaults__[0], a list of 12",
        "batches in collect(), a list of 12, reached from stream",
        "errors, a list of 12, whose tracebacks keep array in keep_error()",
        "newest, a chain of Link objects",
        "views, a list of 12, through views that use only 48 B",
    ]


def test_a_cache_of_classes_is_not_blamed_for_what_a_class_keeps(run):
    assert (
        run("""
        @functools.cache
        def registry():
            return type("Registry", (), {"items": []})

        print(json.dumps(grow(lambda array: registry().items.append(array))["held_by"]))
    """)
        == f"Registry.items, a list of {STEPS}"
    )


def retainers(leak):
    return [(each["name"], each["bytes"] // MIB) for each in leak["search"]["retainers"]]


def test_each_retainer_has_its_own_share(run):
    split, twice, newest, native = run("""
        import ctypes
        few, many, first, second, records, some = [], [], [], [], [], []

        def keep_record(array):
            global record
            record = {"array": array}
            records.append(record)

        def keep_natively(array):
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(array))
            if len(some) < 4:
                some.append(array)

        print(json.dumps([
            grow(lambda array: (few if len(few) < 4 else many).append(array)),
            grow(lambda array: (first.append(array), second.append(array))),
            grow(keep_record),
            grow(keep_natively),
        ]))
    """)
    assert retainers(split) == [("many, a list of 8", 8), ("few, a list of 4", 4)]
    assert retainers(twice) == [("first, a list of 12", 12), ("second, a list of 12", 12)]
    assert retainers(newest) == [("records, a list of 12", 12)]
    assert native["search"]["summary"] == (
        "held by some, a list of 4: 4.0 MiB of 12.0 MiB; "
        "not found: 8.0 MiB of 12.0 MiB, which native code may hold"
    )


def test_garbage_is_told_from_a_cycle_that_native_code_holds_and_is_not_collected(run):
    garbage, held, alive, collections = run("""
        import ctypes, weakref

        class Augment:
            def __init__(self, noise):
                self.noise = noise
                self.apply = self.__init__
                alive.add(self)

        alive = weakref.WeakSet()
        collected = []
        gc.collect()
        gc.set_threshold(100_000)
        gc.callbacks.append(lambda *_: collected.append(1))
        garbage = grow(Augment)
        figures = [len(alive), len(collected)]
        held = grow(lambda array: ctypes.pythonapi.Py_IncRef(ctypes.py_object(Augment(array))))
        assert gc.isenabled()
        print(json.dumps([garbage, held, *figures]))
    """)
    assert garbage["search"]["retainers"] == [
        {
            "name": "cycles through Augment.apply",
            "how": "garbage",
            "bytes": STEPS * MIB,
            "used_bytes": None,
        }
    ]
    assert (alive, collections) == (STEPS, 0)
    assert held["held_by"] is None
    assert held["search"]["summary"].startswith("what holds it was not found: all 12.0 MiB, which")


@pytest.mark.parametrize("first_line", ["pass", "self.__dict__ = {}"])
def test_what_a_function_has_left_behind_is_named_as_it_was(run, first_line):
    """From Python 3.11 on, an object has a real __dict__ only if the program asks for one."""
    leak = run(f"""
        class Trainer:
            def __init__(self):
                {first_line}
                self.outputs, self.callback = [], self.__init__

        gc.disable()
        with tensalloc.profile() as profile:
            trainer = Trainer()
            for _ in range(12):
                trainer.outputs.append(np.empty(1000))
                profile.step()
            del trainer
        print(json.dumps(profile.to_dict()["devices"]["cpu"]["leaks"][0]))
    """)
    assert (
        leak["held_by"] == "self.outputs of a Trainer, a list of 12, which has since become garbage"
    )


def test_garbage_that_is_collected_now_and_then_is_reported_though_it_is_no_leak(run):
    device, table = run("""
        def step(array):
            try:
                raise ValueError
            except ValueError as error:
                last = error

        gc.disable()
        with tensalloc.profile() as profile:
            for number in range(120):
                step(np.empty(2**20, "u1"))
                if number % 40 == 1:
                    gc.collect()
                profile.step()
        print(json.dumps([profile.to_dict()["devices"]["cpu"], profile.table()]))
    """)
    (garbage,) = device["garbage"]
    assert device["leaks"] == []
    assert garbage["held_by"].endswith("the cycle collector, in cycles through last in step()")
    assert garbage["search"]["found_bytes"] == garbage["search"]["bytes"] >= 20 * MIB
    assert garbage["live_at_peak_bytes"] == 40 * MIB
    assert "\ngarbage " in table


def test_a_search_runs_none_of_the_programs_code_and_keeps_nothing(run):
    name, calls, counts = run("""
        calls = []

        def spy(name):
            return lambda *_: calls.append(name) or 1 / 0

        names = "__getattribute__ __repr__ __str__ __len__ __iter__ __eq__ __bool__ __format__"
        spies = {name: spy(name) for name in names.split()}
        Meta = type("Meta", (type,), spies | {"__hash__": spy("__hash__")})
        fields = {name: property(spy(name)) for name in ("__dict__", "__class__", "nbytes")}
        Holder = Meta("Holder", (), spies | fields)
        Items = Meta("Items", (list,), spies | fields)
        Table = Meta("Table", (dict,), spies | fields)
        Key = Meta("Key", (), spies | {"__hash__": object.__hash__})
        Array = type("Array", (np.ndarray,), spies | fields)

        def main():
            holder, table = Holder(), Table()
            dict.__setitem__(table, Key(), Items())
            object.__setattr__(holder, "table", table)
            del table
            def items():
                return next(iter(dict.values(object.__getattribute__(holder, "table"))))
            def count():
                return [sys.getrefcount(each) for each in (items(), *list.__iter__(items()))]
            with tensalloc.profile() as profile:
                for _ in range(12):
                    list.append(items(), Array(2**20, "u1"))
                    profile.step()
                local = np.empty(1)
                before, events = count(), json.loads(profile._recording.json())["event_count"]
                gc.disable()
                calls.clear()
                report = profile.to_dict()
                assert report["event_count"] == events and not gc.isenabled()
                assert sys.getrefcount(local) == 2 - (sys.version_info >= (3, 14))
                (leak,) = report["devices"]["cpu"]["leaks"]
                print(json.dumps([leak["held_by"], calls, [before, count()]]))

        main()
    """)
    assert name == "holder.table[...] in main(), an Items of 12"
    assert calls == []
    assert counts[0] == counts[1]


def test_names_are_text(run):
    leak, table = run(r"""
        odd = {"\x1b[2J\n<b>\0\ud800" + "x" * 5000: []}
        with tensalloc.profile() as profile:
            for _ in range(12):
                next(iter(odd.values())).append(np.empty(2**20, "u1"))
                profile.step()
        (leak,) = profile.to_dict()["devices"]["cpu"]["leaks"]
        print(json.dumps([leak, profile.table(width=60)]))
    """)
    assert leak["held_by"].startswith(r"odd['\x1b[2J\n<b>\x00\ud800xxx")
    assert leak["held_by"].endswith("...'], a list of 12")
    assert "\x1b" not in table
    assert max(map(len, table.splitlines())) <= 60


def test_there_is_no_search_without_a_leak_and_few_with_one(run):
    counts = run("""
        from tensalloc import _retainers
        searches = []
        search = _retainers.search
        _retainers.search = lambda leaks: searches.append(search(leaks))
        data = [np.empty(2**20, "u1") for _ in range(30)]
        with tensalloc.profile() as profile:
            for _ in range(200):
                batch = np.empty(2**20, "u1")
                profile.step()
            profile.table()
        without = len(searches)
        grow(data.append, steps=200)
        print([without, len(searches)])
    """)
    assert counts[0] == 0
    assert 2 <= counts[1] <= 8  # at 3 steps, each doubling, and the end


def test_a_large_data_set_does_not_hide_a_leak_and_a_search_says_when_it_gave_up(run):
    beside, inside = run("""
        from tensalloc import _retainers
        gc.disable()
        data = [[] for _ in range(300_000)]
        deep = [[[[]]]]
        _retainers._SECONDS = 0.0
        data[-1].append([])
        inside = grow(lambda array: data[-1][0].append(array), steps=3)
        _retainers._SECONDS = 2.0
        data *= 15
        print(json.dumps([grow(lambda array: deep[0][0][0].append(array), steps=3), inside]))
    """)
    assert beside["held_by"] == "deep[0][0][0], a list of 3"
    assert inside["held_by"] is None
    assert inside["search"]["gave_up"]
    assert inside["search"]["summary"].endswith("all 3.0 MiB, since the search gave up")


LOOP = """
    import os, sys, time
    import numpy as np

    def main():
        answers = []
        for _ in range(40):
            answers.append((np.zeros(2**20, "u1") + 1)[:4])
            np.zeros(2**18)
            time.sleep(0.015)
        {ending}

    main()
"""
ANSWERS = "answers in main(), a list of "


@pytest.mark.parametrize("ending", ["pass", "os.kill(os.getpid(), 9)"])
def test_a_local_of_a_loop_without_steps_is_found_before_it_goes(command, write, tmp_path, ending):
    command("run", "--trace", "run.trace", write("loop.py", LOOP.format(ending=ending)))
    result = command("report", "run.trace", "--json", "report.json")
    (leak,) = json.loads((tmp_path / "report.json").read_text())["devices"]["cpu"]["leaks"]
    assert leak["held_by"].startswith(ANSWERS)
    assert leak["search"]["retainers"][0]["how"] == "views"
    assert f"  held by {ANSWERS}" in result.stdout


def test_the_frames_of_an_exception_that_ends_the_script_are_searched(command, write):
    result = command("run", "--limit", "30MiB", write("loop.py", LOOP.format(ending="")))
    assert "MemoryError" in result.stderr
    assert (
        f"  held by {ANSWERS}28, through views that use only 112 B: all 28.0 MiB\n" in result.stderr
    )


def test_sigusr1_searches_while_the_script_waits(write):
    script = write("loop.py", LOOP.format(ending="print(flush=True); sys.stdin.read()"))
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        [sys.executable, "-m", "tensalloc", "run", script], text=True, **pipes
    ) as job:
        job.stdout.readline()
        job.send_signal(signal.SIGUSR1)
        line = next(each for each in job.stderr if "held by" in each or "process:" in each)
        job.communicate()
    assert line.startswith(f"  held by {ANSWERS}40,")


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_job_names_what_its_workers_keep(command, write, tmp_path, method):
    source = f"""
        import multiprocessing

        class Cached:
            def __init__(self):
                self.cache = []

        def work(dataset):
            for _ in range(20):
                dataset.cache.append(bytes(2**20))
                bytearray(2**19)

        if __name__ == "__main__":
            worker = multiprocessing.get_context("{method}").Process(target=work, args=[Cached()])
            worker.start()
            worker.join()
    """
    result = command("profile", "--json", "job.json", write("job.py", source))
    processes = json.loads((tmp_path / "job.json").read_text())["job"]["processes"]
    (leak,) = [leak for process in processes for leak in process["leaks"]]
    assert leak["held_by"] == "self.cache of a Cached, a list of 20"
    assert "self.cache of a Cached, a list of 20: all 20.0 MiB" in " ".join(result.stderr.split())


def test_the_malloc_front_does_not_count_the_search(command, write):
    source = """
        data, kept = [[] for _ in range(100_000)], []
        with tensalloc.profile() as profile:
            for _ in range(3):
                kept.append(bytearray(2**17))
                profile.step()
            before = profile._recording.csv()
            (leak,) = profile.to_dict()["devices"]["cpu"]["leaks"]
            print(leak["held_by"], profile._recording.csv() == before)
    """
    result = command("profile", write("script.py", PRELUDE + textwrap.dedent(source)))
    assert result.stdout == "kept, a list of 3 True\n"
