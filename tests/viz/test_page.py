"""The interactive page, in headless Chromium. Each test also finds no request and no console error."""

import itertools
import re
import shutil

import numpy as np
import pytest

import ggjit as gg
from ggjit.testing import SimulatedDevice
from tests.viz.graphs import AWKWARD, awkward, layers

pytestmark = pytest.mark.full

OFFLINE = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"),
]


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    executable = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    assert executable, "these tests need Chromium on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=OFFLINE)


@pytest.fixture
def view(browser, tmp_path):
    page, path = browser.new_page(viewport={"width": 1400, "height": 1000}), tmp_path / "page.html"
    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(error.message))

    def open_page(drawable, **options):
        gg.draw(drawable, path, **options)
        page.goto(path.as_uri())
        return page

    yield open_page
    page.close()
    assert (requests, complaints) == ([path.as_uri()], [])


def details(page):
    names, values = (page.locator(f"#details {tag}").all_inner_texts() for tag in ("dt", "dd"))
    return dict(zip(names, values, strict=True))


def nested():
    x = gg.input("x", (4, 8))
    for block in range(3):
        with gg.scope(f"block.{block}"):
            heads = []
            for head in range(4):
                with gg.scope(f"head.{head}"):
                    heads.append(gg.sin(gg.exp(x) + gg.cos(x)).named(f"b{block}h{head}"))
            with gg.scope("side"):
                side = gg.tanh(gg.tanh(gg.tanh(x)))
            x = gg.concat(heads)[:4] + side + x
    return x


def test_a_click_shows_kernel_losers_buffer_and_time(view):
    plan = gg.compile(layers(2))
    page = view(plan.profile({"x": np.ones((8, 16))}))
    assert page.locator("#details").is_hidden()
    page.locator(".card", has_text="w0").click()
    shown = details(page)
    assert (shown["device"], shown["kernel"], shown["buffer"]) == ("cpu", "packed_float", "host arena")
    assert "priority" in shown["tiled"]
    assert "slower" in shown["reference"]
    assert re.fullmatch(r"[\d,]+", shown["offset"])
    assert re.fullmatch(r"[\d.]+ [nµm]?s", shown["measured"])
    page.keyboard.press("Escape")
    assert page.locator("#details").is_hidden()


def test_slowest_goes_through_a_profiles_steps_by_their_time(view):
    profile = gg.compile(layers(32)).profile({"x": np.ones((8, 16))})
    page, times = view(profile), [timed.seconds for timed in profile.steps]
    for seconds in sorted(times, reverse=True)[:3]:
        page.click("#slowest")
        assert times[int(re.search(r"step (\d+)", page.inner_text("#details"))[1])] == seconds
        bar = page.locator(".card.selected").evaluate("card => parseFloat(card.style.getPropertyValue('--time'))")
        assert bar == pytest.approx(100 * seconds / max(times))


def test_a_folded_scope_closes_opens_and_turns(view):
    page = view(gg.compile(layers(48)))
    assert page.locator("#slowest").is_hidden()
    page.get_by_title("Close").click()
    assert page.locator(".card").count() == 2
    assert page.locator(".closed").inner_text().split("\n") == ["▸ layer.0–47", "× 48", "cpu · 48 steps"]
    page.locator(".closed").click()
    page.locator(".card", has_text="w0").click()
    page.get_by_title("Previous repeat").click()
    assert "w47" in page.locator(".card.selected").inner_text()
    assert "step 47" in page.inner_text("#details")


def test_search_reveals_a_node_in_a_repeat_of_a_repeat(view):
    page = view(nested())
    page.click("#close-all")
    page.fill("#search", "SIN b2h")
    assert (page.inner_text("#found"), page.locator(".closed.found").count()) == ("4 found", 1)
    for _ in range(3):
        page.press("#search", "Enter")
    card, viewport = page.locator(".card.selected"), page.locator("#viewport").bounding_box()
    assert "b2h2" in card.inner_text()
    assert page.locator(".title small").all_inner_texts() == ["block.2", "head.2"]
    assert 0 < card.bounding_box()["y"] - viewport["y"] < viewport["height"]


@pytest.mark.parametrize("fold", [True, False])
def test_open_scopes_make_room_for_their_cards(view, fold):
    page = view(nested(), fold=fold)
    page.click("#open-all")
    read = "all => all.map(each => each.getBoundingClientRect().toJSON())"
    cards, frames = (page.locator(kind).evaluate_all(read) for kind in (".card", ".frame"))

    def apart(a, b):
        return a["right"] <= b["left"] or b["right"] <= a["left"] or a["bottom"] <= b["top"] or b["bottom"] <= a["top"]

    def inside(a, b):
        return b["left"] < a["left"] < a["right"] < b["right"] and b["top"] < a["top"] < a["bottom"] < b["bottom"]

    assert len(frames) == (3 if fold else 18)
    assert all(apart(a, b) for a, b in itertools.combinations(cards, 2))
    assert all(apart(a, b) or inside(a, b) or inside(b, a) for a in cards + frames for b in frames if a is not b)


def test_dragging_pans_without_clicking_and_the_wheel_zooms(view):
    page = view(layers(1))
    card = page.locator(".card.node").first
    before = card.bounding_box()
    page.mouse.move(before["x"] + 10, before["y"] + 10)
    page.mouse.down()
    page.mouse.move(before["x"] + 110, before["y"] + 60, steps=5)
    page.mouse.up()
    assert card.bounding_box() == pytest.approx({**before, "x": before["x"] + 100, "y": before["y"] + 50}, abs=1)
    assert page.locator("#details").is_hidden()
    page.mouse.wheel(0, -200)
    page.wait_for_function(
        "width => document.querySelector('.card.node').getBoundingClientRect().width > 1.2 * width", arg=before["width"]
    )


def test_a_block_of_the_arena_leads_to_the_step_that_writes_it(view):
    page = view(gg.compile(layers(32)))
    block = page.locator(".block").last
    first = re.search(r"steps (\d+) to", block.text_content())[1]
    block.click()
    assert f"step {first} " in page.inner_text("#details")
    assert "live" in block.get_attribute("class")


def test_awkward_names_stay_text(view):
    page = view(gg.compile(awkward()))
    page.fill("#search", AWKWARD)
    assert page.inner_text("#found") == "3 found"
    page.locator(".card.step").click()
    assert page.locator("#details h3").last.inner_text() == f"exp {AWKWARD}"
    assert page.get_by_title("Close").first.inner_text() == f"▾ {AWKWARD}"
    assert page.locator("script").count() == 2


def test_an_empty_plan_has_a_page(view):
    assert view(gg.compile(gg.Graph())).locator(".card").count() == 0


def test_outlines_and_copies_follow_the_repeat_that_is_shown(view):
    x = gg.input("x", (8, 16))
    for layer in range(32):
        with gg.scope(f"layer.{layer}"):
            x = gg.linear(gg.softmax(x), np.eye(16) * layer)
    page = view(gg.compile(x, devices=[SimulatedDevice("gpu", ops={"linear"}), "cpu"]))
    assert page.locator("#legend .share").all_inner_texts() == ["cpu · 32 steps", "gpu · 32 steps"]
    assert "cpu → gpu" in page.locator(".card.copy .muted").all_inner_texts()
    page.get_by_title("Next repeat").click()
    assert page.locator(".outline").all_inner_texts() == ["split 2", "split 3"]
