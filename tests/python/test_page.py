"""The HTML report, in Chromium."""

import itertools
import json
import pickle
import shutil
import time
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

import tensalloc
from tensalloc import _html
from tensalloc._command.job.history import History
from tensalloc._command.text import format_size

KIB = 1024
STORED = Path(__file__).parents[1] / "stored"
MARKUP = [
    "</script><script>window.ran = 1</script>",
    '<img src=x onerror="window.ran = 1">',
    '<a href="x">link</a> <b>bold</b><br>',
    "&amp; %{y} $x^2$ {{script}} <!--",
    "__proto__",
]
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page with no network. At the end, it must have made no request and met no error."""
    page = browser.new_page(offline=True, viewport={"width": 1250, "height": 1500})
    page.set_default_timeout(60_000)
    path = tmp_path / "report.html"
    problems = []
    page.on("pageerror", problems.append)
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("request", lambda request: request.url != path.as_uri() and problems.append(request))

    def show(text):
        path.write_text(text, encoding="utf-8")
        page.goto(path.as_uri(), timeout=120_000)
        return page

    yield show
    page.close()
    assert problems == []


def column(page, table, heading):
    number = page.locator(f"#{table} th").all_text_contents().index(heading) + 1
    return page.locator(f"#{table} tbody td:nth-child({number})").all_text_contents()


def choose(page, group, name):
    page.locator(f"#{group}").get_by_role("button", name=name, exact=True).click()


def layers(page, chart="timeline"):
    found = page.evaluate(f"byId('{chart}').data.filter(trace => trace.stackgroup)")
    return {each["name"]: each for each in found}


def totals(page, chart="timeline"):
    return [*map(sum, zip(*(each["y"] for each in layers(page, chart).values()), strict=True))]


def step_marks(page):
    marks = page.evaluate("timeline.layout.annotations.filter(each => each.name === 'step')")
    return {int(each["text"].removeprefix("step ").replace(",", "")): each["x"] for each in marks}


def tiles(page):
    return page.locator("#treemap text.slicetext")


def prose(page):
    return " ".join(page.locator("#coverage p, #verdict p").all_text_contents())


def zoom(page, left, right):
    span = "timeline.layout.xaxis.range[1] - timeline.layout.xaxis.range[0]"
    whole = page.evaluate(span)
    box = page.locator("#timeline .nsewdrag").first.bounding_box()
    page.mouse.move(box["x"] + left, box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + right, box["y"] + 50, steps=3)
    page.mouse.up()
    page.wait_for_function(f"() => {span} < {whole / 2}")


def test_charts_and_tables_answer_to_the_user(show, buffers):
    with tensalloc.profile() as profile:
        for step in range(1, 11):
            with tensalloc.scope("cache"):
                buffers.allocate(10 * KIB)
            with tensalloc.scope("model"), tensalloc.scope("attention"):
                buffers.free(buffers.allocate((500 if step == 4 else 100) * KIB))
            profile.step()
    page = show(profile.to_html())

    expect(page.locator("#summary dd").first).to_have_text("540.0 KiB")
    expect(page.locator("#peak-place")).to_contain_text("in step 4, by model \u203a attention")
    expect(page.locator("#timeline .annotation-text").last).to_have_text("peak 540.0 KiB")
    legend = page.locator("#timeline .legendtext").all_text_contents()
    assert set(legend) == {"cache", "attention", "process RSS"}
    assert max(totals(page)) == 540
    choose(page, "axes", "events")
    assert step_marks(page) == {step: 3 * step for step in range(1, 11)}
    zoom(page, 100, 300)

    expect(tiles(page)).to_contain_text(["cpu 540.0 KiB"])
    expect(tiles(page).filter(has_text="attention")).to_contain_text("500.0 KiB")

    assert column(page, "leaks", "made by") == ["cache"]
    assert column(page, "leaks", "grows by") == ["10.0 KiB"]
    assert page.evaluate("steps.data[1].y")[2:5] == [130, 540, 150]
    assert column(page, "process", "when") == ["at the start", "at its highest", "at the end"]
    assert page.locator("#sources:visible, #roles:visible, #stackings:visible").count() == 0

    assert column(page, "ops", "op")[-1] == "cache"
    for heading, first in ("retained", "cache"), ("op", "attention"), ("op", "model"):
        page.locator("#ops").get_by_role("button", name=heading).click()
        assert column(page, "ops", "op")[0] == first
    page.get_by_role("searchbox").fill("ATT")
    assert column(page, "ops", "op") == ["attention"]

    sizes = [0, 1023, 1024, 2**20 - 1, 46_756_000, 2**30 - 1, 10 * 2**30 - 1, 1_408_749_273]
    sizes += [47 * 10**9, 100 * 2**30 - 1, 2**40 - 1, 3 * 2**40]
    assert page.evaluate("sizes => sizes.map(size)", sizes) == [*map(format_size, sizes)]


def test_a_sleep_among_50_000_steps_has_its_length_and_its_level(show, buffers):
    with tensalloc.profile() as profile:
        buffers.allocate(100 * KIB)
        for step in range(1, 50_001):
            buffers.free(buffers.allocate(20 * KIB))
            profile.step()
            if step == 20_003:
                time.sleep(0.5)
    page = show(profile.to_html())

    seconds = page.evaluate("timeline.data[0].x")
    if page.evaluate("timeline.layout.xaxis.ticksuffix") == " ms":
        seconds = [each / 1000 for each in seconds]
    flats = zip(seconds, seconds[1:], totals(page), strict=False)
    assert any(end - start > 0.499 and level == 100 for start, end, level in flats)

    choose(page, "axes", "events")
    whole = step_marks(page)
    assert 5 <= len(whole) <= 20
    assert all(event == 2 * step + 1 for step, event in whole.items())
    labels = page.locator("#timeline .annotation-text").all()[:-1]
    boxes = [label.bounding_box() for label in labels]
    assert all(a["x"] + a["width"] < b["x"] for a, b in itertools.pairwise(boxes))
    zoom(page, 100, 150)
    expect(page.locator("#zoom-note")).to_contain_text("This is a part of the run.")
    closer = step_marks(page)
    assert len(closer) >= 5
    assert max(closer) - min(closer) < 5000


@pytest.mark.parametrize("has_times", [True, False])
def test_a_snapshot_has_its_own_times_or_says_that_it_has_none(show, call, tmp_path, has_times):
    events = [
        {"action": action, "addr": 0, "size": size * KIB, "stream": 0}
        | ({"time_us": 10**15 + second * 10**6} if has_times else {})
        for second, action, size in [
            (0, "segment_alloc", 512),
            (2, "alloc", 300),
            (9, "free_completed", 300),
            (10, "segment_free", 512),
        ]
    ]
    (tmp_path / "gpu.pickle").write_bytes(pickle.dumps({"segments": [], "device_traces": [events]}))
    assert call("report", "gpu.pickle", "--html", "gpu.html").returncode == 0
    page = show((tmp_path / "gpu.html").read_text())

    title = page.locator("#timeline .xtitle")
    reserved = page.evaluate("timeline.data.find(trace => trace.name === 'reserved').y")
    assert max(reserved) == 512
    if has_times:
        expect(title).to_have_text("time")
        times = zip(page.evaluate("timeline.data[0].x"), totals(page), strict=True)
        assert {round(second, 3) for second, level in times if level} == {2, 9}
        expect(page.locator("#peak-place")).to_contain_text("at 2 s")
    else:
        expect(title).to_have_text("allocations and frees (no times were recorded)")
        expect(page.locator("#axes")).to_be_hidden()


def test_names_stay_text_on_a_page_of_many_ranks(show, record, call, tmp_path):
    record("job.trace", dict.fromkeys(MARKUP, KIB), rank=0, steps=10)
    record("job.trace", dict.fromkeys(MARKUP, 2 * KIB), rank=1, steps=10)
    call("report", "job.rank0.trace", "job.rank1.trace", "--html", "job.html")
    page = show((tmp_path / "job.html").read_text())

    assert column(page, "ranks", "trace") == ["job.rank1.trace", "job.rank0.trace"]
    expect(page.locator("#subject")).to_have_text("Rank 1, the worst of 2")
    for table, heading in ("ops", "op"), ("leaks", "made by"):
        assert sorted(column(page, table, heading)) == sorted(MARKUP)
    # Its peak, and what it held.
    assert sorted(column(page, "differences", "op")) == sorted(2 * MARKUP)
    expect(tiles(page)).to_have_count(len(MARKUP) + 1)
    assert {f"{name}20.0 KiB" for name in MARKUP} < set(tiles(page).all_text_contents())
    assert set(MARKUP[2:]) < set(page.locator("#timeline .legendtext").all_text_contents())
    page.locator("#timeline .nsewdrag").first.hover(force=True)
    expect(page.locator("#timeline .hoverlayer")).to_contain_text(MARKUP[2])
    assert page.locator("img, a[href], svg a").count() == 0
    assert page.evaluate("window.ran") is None


def test_a_gpu_comes_first_and_descriptions_are_shown_as_text(show):
    profile = tensalloc.load(STORED / "version-2.trace")
    report, timeline = profile.to_dict(), profile._timeline()
    cpu = report["devices"]["cpu"]
    cpu["peak_bytes"] = 1 + report["devices"]["cuda:0"]["peak_bytes"]
    cpu["largest_folded"][0] |= {"name": MARKUP[1], "shape": [3, 4], "dtype": MARKUP[2]}
    cpu["live_at_peak_by"]["role"] = [{"name": MARKUP[1], "bytes": cpu["peak_bytes"]}]
    timeline["devices"]["cpu"]["at_peak"] = [
        {"bytes": 1, "role": MARKUP[1], "block": MARKUP[2], "module": MARKUP[2], "op": MARKUP[3]}
    ]
    page = show(_html.page(report, timeline))

    expect(page.locator("#devices button").first).to_have_text("cuda:0")
    expect(page.locator("#summary")).to_contain_text("Peak reserved5.0 MiB")
    choose(page, "devices", "cpu")
    sources = [row["name"] for row in cpu["live_at_peak_by"]["source"]]
    assert column(page, "sources", "source") == sources
    assert page.locator("#roles .name").all_text_contents() == [MARKUP[1]]
    assert column(page, "largest", "tensor")[0] == MARKUP[1]
    assert column(page, "largest", "shape")[0] == f"{MARKUP[2]}[3, 4]"
    expect(tiles(page).last).to_contain_text(MARKUP[1] + MARKUP[2])
    assert page.locator("img, a[href], svg a").count() == 0


def test_what_keeps_a_leak_alive(show):
    profile = tensalloc.load(STORED / "retainers.trace")
    cpu = profile.to_dict()["devices"]["cpu"]
    page = show(profile.to_html())
    kept = column(page, "leaks", "what keeps it alive")
    assert kept == [leak["search"]["summary"] for leak in cpu["leaks"]]
    assert "held by logs['<b>'], a list of 60" in kept[0]
    garbage = column(page, "garbage", "what keeps it alive")
    assert garbage == [cpu["garbage"][0]["search"]["summary"]]


def test_a_training_run_opens_by_role_with_one_colour_for_each(show):
    profile = tensalloc.load(STORED / "roles.trace")
    gpu = profile.to_dict()["devices"]["cuda:0"]
    roles = {row["name"]: row["bytes"] for row in gpu["live_at_peak_by"]["role"]}
    page = show(profile.to_html())

    stacked = layers(page)
    highest = totals(page).index(max(totals(page)))
    at_peak = {name: each["text"][highest] for name, each in stacked.items() if each["y"][highest]}
    assert at_peak == {name: format_size(size) for name, size in roles.items()}
    assert "reserved" in page.locator("#timeline .legendtext").all_text_contents()

    # Imports took the first 3.9 s of 4.2.
    expect(page.locator("#zoom-note")).to_contain_text("This is a part of the run.")
    assert 3.9 < page.evaluate("timeline.layout.xaxis.range[0]") < step_marks(page)[1]
    page.evaluate("Plotly.relayout(timeline, {'xaxis.autorange': true}).then(() => {})")
    expect(page.locator("#zoom-note")).to_have_text("Drag to zoom.")

    treemap = page.evaluate("treemap.data[0]")
    boxes = zip(*(treemap[key] for key in ("parents", "hovertext", "values")), strict=True)
    outermost = {
        text.split("<br>")[0]: (size, colour)
        for (parent, text, size), colour in zip(boxes, treemap["marker"]["colors"], strict=True)
        if parent == treemap["ids"][0]
    }
    assert {name: size for name, (size, _) in outermost.items()} == roles
    items = page.locator("#roles li").all()
    assert len(items) >= 4
    for item in items:
        name = item.locator(".name").text_content()
        colour = f"rgb{tuple(bytes.fromhex(stacked[name]['fillcolor'][1:]))}"
        assert outermost[name][1] == colour
        expect(item.locator(".swatch")).to_have_css("background-color", colour)
    expect(tiles(page).filter(has_text="transformer.h.*").first).to_be_visible()

    choose(page, "stackings", "by op")
    assert "aten::addmm" in layers(page)
    for grouping in "op", "module", "line", "library line", "phase", "forward op":
        choose(page, "groupings", grouping)
        assert page.evaluate("treemap.data[0].values[0]") == gpu["peak_bytes"]
    assert column(page, "ops", "op").count("AddmmBackward0") == 1
    assert "evaluate_function" not in page.locator("body").inner_text()
    assert column(page, "advice", "change") == [each["text"] for each in gpu["advice"]] != []
    expect(page.locator("#failure")).to_contain_text(gpu["out_of_memory"]["explanation"])

    page.set_viewport_size({"width": 400, "height": 800})
    page.wait_for_function("() => document.documentElement.scrollWidth <= 400")


def test_the_page_says_what_the_table_says_of_its_coverage_and_verdict(show):
    profile = tensalloc.load(STORED / "version-2-process.trace")
    page = show(profile.to_html())
    table = " ".join(profile.table().split())
    assert all(each in table for each in page.locator("#coverage p, #verdict p").all_inner_texts())
    for words in "This report explains", "Not seen: ", "Still growing: untracked memory":
        assert words in prose(page)
    assert column(page, "leaks", "each") == ["call"]


def test_a_job_shows_its_processes_over_time_and_their_leaks(show, command, call, write, tmp_path):
    write(
        "job.py",
        """
        import json, os, time, numpy

        def is_measured(pid):
            try:
                history = json.load(open("job.trace.job/measurements.json"))["history"]
            except FileNotFoundError:
                return False
            return sum(pid in dict(largest) for _, _, largest in history) >= 2

        largest = numpy.ones(8 << 20)
        if not os.fork():
            kept = [numpy.ones(1 << 17) for _ in range(20)]
            while not is_measured(os.getpid()):
                time.sleep(0.05)
            os._exit(0)
        os.wait()
        """,
    )
    outputs = "--trace", "job.trace", "--html", "job.html", "--json", "job.json"
    command("profile", *outputs, "job.py", MARKUP[1])
    job = json.loads((tmp_path / "job.json").read_text())["job"]
    parent, child = pids = [str(each["pid"]) for each in job["processes"]]
    page = show((tmp_path / "job.html").read_text())

    assert column(page, "processes", "pid") == pids
    expect(page.locator("#subject")).to_have_text(f"Process {parent}, the worst of 2")
    assert MARKUP[1] in column(page, "processes", "command")[0]
    assert page.locator("img").count() == 0
    assert set(layers(page, "job-history")) == {f"process {pid}" for pid in pids}
    assert max(totals(page, "job-history")) * 2**20 == pytest.approx(job["peak_pss_bytes"])
    expect(page.locator("#timeline .xtitle")).to_have_text("time")
    leaks = [column(page, "job-leaks", heading) for heading in ("leaks in", "grows by", "each")]
    assert leaks == [[child], ["1.0 MiB"], ["call"]]
    assert "that the job's processes grew by" in prose(page)
    assert f"Process {child} keeps growing: job.py:13" in prose(page)

    call("report", "job.trace", "--html", "later.html")
    assert (tmp_path / "later.html").read_text() == (tmp_path / "job.html").read_text()


def test_a_long_job_keeps_its_highest_reading_and_covers_all_its_time():
    history = History()
    for second in range(20_000):
        history.add(1000 * second, {pid: pid + (second == 12_345) for pid in range(20)})
    times = [reading.milliseconds for reading in history.readings]
    assert 256 <= len(times) <= 512
    assert max(b - a for a, b in zip(times, [*times[1:], 20_000_000], strict=True)) < 160_000
    highest = max(history.readings, key=lambda reading: reading.pss_bytes)
    assert highest == (12_345_000, 210, [(pid, pid + 1) for pid in range(19, 3, -1)])


def test_a_stored_job_has_a_page_without_its_history(show, call, tmp_path):
    call("report", str(STORED / "workers.trace.job"), "--html", "job.html")
    page = show((tmp_path / "job.html").read_text())
    assert len(column(page, "processes", "pid")) == 3
    expect(page.locator("#job-history")).to_be_hidden()
    expect(page.locator("#timeline")).to_be_visible()


def test_a_job_that_wrote_no_trace_still_has_a_page(show, command, tmp_path):
    removal = 'rm "${TENSALLOC_JOB_FOLDER:?}"/*.trace'
    command("profile", "--html", "job.html", "--", "sh", "-c", removal)
    page = show((tmp_path / "job.html").read_text())
    expect(page.locator("#verdict")).to_be_hidden()
    expect(page.locator("#warnings")).to_contain_text("Nothing was recorded.")
    expect(page.locator("#job-section")).to_be_visible()
    expect(page.locator("#timeline")).to_be_hidden()


def test_the_page_of_a_bounded_trace_says_what_was_dropped(show):
    page = show(tensalloc.load(Path(__file__).parents[1] / "stored/bounded.trace").to_html())
    expect(page.locator("#coverage")).to_contain_text("has dropped the first")


def test_a_notebook_shows_even_an_empty_profile(show):
    profile = tensalloc.profile()
    assert profile._repr_html_() is None
    with profile:
        pass
    assert profile._repr_html_().isascii()
    frame = show(profile._repr_html_()).frame_locator("iframe")
    expect(frame.locator("#summary dd").first).to_have_text("0 B")
    expect(frame.locator("#verdict")).to_contain_text("Not checked for growth: tracked")


def test_a_huge_report_gives_a_small_page_with_the_exact_peak(buffers):
    with tensalloc.profile() as profile:
        for number in range(8000):
            with tensalloc.scope(f"{number:<1000}"):
                buffers.allocate(64)
                if number == 5001:
                    buffers.free(buffers.allocate(7_777_777))
    assert len(profile.to_html().encode()) < 8 << 20

    (cpu, *_) = _html.data.page_data(profile.to_dict(), profile._timeline(), 16)["devices"]
    peak = 5002 * 64 + 7_777_777
    assert len(cpu["timeline"]["bytes"]) <= 3 * 16
    assert max(cpu["timeline"]["bytes"]) == peak
    for rows in cpu["sites"], cpu["parts"]:
        assert (len(rows), sum(row["bytes"] for row in rows)) == (17, peak)


def test_a_missing_chart_library_is_named_before_the_script_starts(python, write):
    write("script.py", "print('ran')")
    hiding = "import sys, tensalloc._command as c; sys.modules['plotly'] = None; c.main()"
    result = python("-c", hiding, "run", "--html", "out.html", "script.py")
    assert (result.returncode, result.stdout) == (2, "")
    assert "pip install plotly" in result.stderr
