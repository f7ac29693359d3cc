"""The page in a real browser."""

import re

import pytest
from playwright.sync_api import sync_playwright

from perfdoctor import api
from perfdoctor.analysis.diagnosis import diagnose
from perfdoctor.record.facts import Facts
from perfdoctor.record.recording import Recording, Run
from perfdoctor.reports.page.flame import frames
from perfdoctor.reports.page.render import as_page
from perfdoctor.reports.page.timeline import COLUMNS, SHADES, timelines
from tests.history.results import as_jsonl, rows
from tests.logs.samples import runs_of
from tests.logs.served import request, visit
from tests.reports.scripted import comparison
from tests.tools import launch_browser


@pytest.fixture(scope="module")
def browser(request):
    with sync_playwright() as playwright:
        yield launch_browser(playwright, getattr(request, "param", "light"))


@pytest.fixture
def show(browser, tmp_path):
    """Opens a recording's page, which must fetch nothing and raise no complaint."""
    page, trouble, path = browser.new_page(), [], tmp_path / "report.html"
    page.set_default_timeout(90_000)
    page.on("request", lambda request: request.url == path.as_uri() or trouble.append(request.url))
    page.on("console", lambda message: trouble.append(message.text))
    # Firefox does not pass on what the page's own policy has blocked.
    page.add_init_script("addEventListener('securitypolicyviolation', event => console.error(event.blockedURI))")

    def show(recording, width=1200):
        path.write_text(as_page(recording, diagnose(recording), []), encoding="utf-8")
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(path.as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        return page

    yield show
    page.close()
    assert not trouble


def sections(page):
    return page.eval_on_selector_all("section", "all => all.map(each => each.id)")


def test_the_verdict_comes_first_and_every_chart_is_drawn(show):
    recording = comparison(gpus=1)
    page = show(recording)
    assert page.inner_text("h1") == diagnose(recording).verdict
    assert sections(page) == [
        "rates",
        "gap",
        "findings",
        "differences",
        "timeline",
        "token-times",
        "python",
        "environment",
    ]
    for mark in (".interval", ".claimed", ".heat", ".gpu", ".generation", ".ticks", "#token-times .area", ".flame div"):
        assert page.locator(mark).count() and page.locator(mark).first.bounding_box()["width"] > 0, mark
    assert "confirmed" in page.inner_text(".finding") and "--n_threads 2" in page.inner_text(".finding")


def test_bars_are_as_long_as_their_figures(show):
    recording = comparison()
    result, page = diagnose(recording), show(recording)
    native, binding = (bar.bounding_box()["width"] for bar in page.locator("#rates .run .bar").all())
    assert binding / native == pytest.approx(result.runs[1].gen_tps / result.runs[0].gen_tps, rel=0.01)
    first, second, *_, total = (bar.bounding_box() for bar in page.locator("#gap .bar").all())
    assert second["x"] == pytest.approx(first["x"] + first["width"], abs=1)
    assert total["width"] / first["width"] == pytest.approx(native / binding, rel=0.02)


def luminance(colour):
    channels = [int(value) / 255 for value in re.findall(r"\d+", colour)[:3]]
    linear = [value / 12.92 if value <= 0.04045 else ((value + 0.055) / 1.055) ** 2.4 for value in channels]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


@pytest.mark.parametrize(("browser", "scheme"), [("light", "light"), ("dark", "dark")], indirect=["browser"])
def test_all_text_has_contrast(show, scheme):
    page = show(comparison())
    page.emulate_media(color_scheme=scheme)
    pairs = page.eval_on_selector_all(
        "body *",
        """all => all.map(each => {
            let behind = each;
            while (getComputedStyle(behind).backgroundColor.startsWith("rgba")) behind = behind.parentElement;
            return each.innerText && [getComputedStyle(each).color, getComputedStyle(behind).backgroundColor];
        }).filter(Boolean)""",
    )
    for text, behind in {(luminance(text), luminance(behind)) for text, behind in pairs}:
        assert (text > behind) == (scheme == "dark")
        assert (max(text, behind) + 0.05) / (min(text, behind) + 0.05) >= 4.5


def test_hostile_text_stays_text(show):
    hostile = """"'></title></pre></svg><script>document.write("run")</script><img src=x>{{7*7}}""" + "w" * 300
    recording = comparison()
    recording.model.name = recording.invocation = recording.runs[0].command = recording.runs[0].name = hostile
    recording.runs[1].python_profile.stacks = {hostile: 1}
    recording.runs.append(Run("failed", "python", hostile, "failed", hostile, [hostile]))
    for item in recording.slices + recording.samples:
        item.run = hostile if item.run == "native" else item.run
    page = show(recording, width=390)
    assert page.locator("script, img").count() == 0
    assert hostile in page.inner_text("h1") and page.get_attribute(".flame div", "title").startswith(hostile)


def test_a_large_machine_stays_one_screen(show):
    page = show(comparison(cpus=384, gpus=8, blocks=250))
    assert "a row is the busiest of 12" in page.inner_text("#timeline") and "GPU 7" in page.inner_text("#timeline")
    assert page.locator("#timeline").bounding_box()["height"] < 2 * 800
    assert len(page.content()) < 1_500_000


def test_recordings_with_little_in_them(show):
    log = Run("a.log", "log", facts=Facts(gen_tps=12.5))
    page = show(Recording("logs", runs=[log]))
    assert sections(page) == ["rates", "findings", "environment"]
    assert "As each engine reports" in page.inner_text("#rates") and "To find out" in page.inner_text("body")
    assert sections(show(Recording())) == ["findings", "environment"]
    interrupted = comparison()
    interrupted.finished, interrupted.slices, interrupted.samples = False, [], interrupted.samples[:1]
    assert "timeline" in sections(show(interrupted))


def test_one_busy_core_among_many_shows():
    recording = comparison(cpus=384, blocks=1)
    for sample in recording.samples:
        sample.cpu_per_core = [100.0 * (cpu == 383) for cpu in range(384)]
    assert timelines(recording)[0].shades == {SHADES: f"M0 31h{COLUMNS}v.9h-{COLUMNS}z"}


def test_time_that_was_not_sampled_does_not_look_idle():
    recording = comparison(blocks=1)
    assert not timelines(recording)[0].unsampled
    del recording.samples[1]
    assert timelines(recording)[0].unsampled


def test_native_code_is_one_frame():
    boxes = frames({"decode (a.py);ffi_call (libffi.so);llama_decode (libllama.so);ggml_mul (libggml.so)": 1})
    assert [box.name for box in boxes] == ["llama_decode (libllama.so)"]


def test_frames_lie_under_their_callers():
    boxes = frames({"main;serve;decode": 3, "main;serve;sample;sort": 1})
    assert [(box.name, box.depth, box.start, box.width) for box in boxes] == [
        ("serve", 0, 0, 1),
        ("decode", 1, 0, 0.75),
        ("sample", 1, 0.75, 0.25),
        ("sort", 2, 0.75, 0.25),
    ]


def test_what_started_a_thread_does_not_split_its_stack():
    boxes = frames({"0x7f01 (libc.so.6);run (a.py);decode (a.py)": 1, "run (a.py);decode (a.py)": 1})
    assert [(box.name, box.width) for box in boxes] == [("decode (a.py)", 1)]


def test_the_close_up_is_where_the_cores_were_sampled():
    recording = comparison()
    kept = [piece for piece in recording.slices if piece.stage == "compare" and piece.block in (7, 8)]
    recording.samples = [each for each in recording.samples if kept[0].at <= each.at <= kept[-1].at + 0.04]
    close_up = timelines(recording)[1]
    assert close_up.axis.low == pytest.approx(kept[0].at) and not close_up.unsampled


@pytest.mark.parametrize("width", [1200, 390])
def test_a_log_opens_with_the_wait_and_draws_each_load_and_request(show, width):
    page = show(Recording("logs", runs=runs_of(visit(0) + request(10, 35) + visit(400))), width)
    assert sections(page)[0] == "wait"
    boxes = {part: page.locator(f"#wait rect.wait.{part}") for part in ("load", "queue", "unsplit")}
    assert [each.count() for each in boxes.values()] == [2, 1, 3]
    first, second = (each.bounding_box() for each in boxes["load"].all())
    assert (second["x"] - first["x"]) / first["width"] == pytest.approx(400 / 20, rel=0.2)


@pytest.mark.parametrize("width", [360, 1200])
def test_a_history_draws_every_series_and_keeps_labels_as_text(browser, tmp_path, width):
    hostile = "<img src=x onerror=alert(1)>"
    results = rows([40] * 10) + rows([30] * 10, first=10, build_commit=hostile) + rows([9] * 600, n_gen=64)
    (tmp_path / "results").write_text(as_jsonl(results))
    result = api.history(tmp_path / "results", output=tmp_path / "page.html")
    page = browser.new_page(viewport={"width": width, "height": 800})
    page.goto((tmp_path / "page.html").as_uri())
    assert page.inner_text("h1") == result.verdict and hostile in result.verdict
    counts = [page.locator(selector).count() for selector in ("section", "circle", ".measured", ".move.loss", "img")]
    assert counts == [2, 20, 1, 1, 0]
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    page.close()
