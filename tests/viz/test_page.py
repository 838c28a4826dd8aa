"""The interactive page, in headless Chromium and Firefox. Each test also finds no request and no console error."""

import itertools
import re
import shutil

import numpy as np
import pytest

import ggjit as gg
from ggjit.testing import SimulatedDevice
from tests.viz.graphs import AWKWARD, awkward, layers, to_and_fro

pytestmark = pytest.mark.full

OFFLINE = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"),
]


def executable(*names):
    found = next(filter(None, map(shutil.which, names)), None)
    assert found, f"these tests need {names[0]} on PATH"
    return found


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def browser(request):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        if request.param == "chromium":
            path = executable("chromium", "chromium-browser", "google-chrome")
            yield playwright.chromium.launch(executable_path=path, args=OFFLINE)
        else:  # this channel drives a stock Firefox, by WebDriver BiDi; that of Playwright 1.66 cannot
            path, offline = executable("firefox", "firefox-esr"), {"network.dns.disabled": True}
            yield playwright.firefox.launch(executable_path=path, channel="moz-firefox", firefox_user_prefs=offline)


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
    assert (set(requests) - {path.as_uri(), "data:,"}, complaints) == (set(), [])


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
    page = view(gg.compile(layers(32)), view="memory")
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
    page = view(gg.compile(to_and_fro(24), devices=[SimulatedDevice("gpu", ops={"linear"}), "cpu"]))
    assert page.locator("#legend .share").all_inner_texts() == ["cpu · 24 steps", "gpu · 24 steps"]
    assert "48 copies" in page.inner_text("#legend") and page.inner_text(".count") == "× 24"
    assert page.locator(".card.copy .muted").all_inner_texts() == ["cpu → gpu", "gpu → cpu"]
    page.locator(".card.copy").last.click()
    page.get_by_title("Next repeat").click()
    assert page.locator(".outline").all_inner_texts() == ["split 2", "split 3"]
    assert page.locator("#details h3").last.inner_text() == "linear y1"


def test_a_bar_of_the_timeline_selects_its_step_and_the_panel_goes_from_python_to_assembly(view):
    page = view(gg.compile(layers(48)).profile({"x": np.ones((8, 16))}), title="<Tiny & co>")
    assert page.title() == "<Tiny & co> · ggjit" and page.locator(".bar").count() == 2 * 48
    page.locator(".bar").nth(48 + 30).click()
    assert "w30" in page.inner_text(".card.selected") and page.locator(".bar.selected").count() == 2
    shown = details(page)
    assert "gg.linear(h," in shown["built by"] and "graphs.py:" in shown["built by"] and "GB/s" in shown["bandwidth"]
    assert "for " in page.locator("#details pre").first.inner_text()
    page.get_by_text("Assembly").click()
    page.wait_for_function("document.querySelectorAll('#details pre')[1].textContent.includes('kernel:')")


def test_memory_lists_the_tensors_that_are_live_at_a_step(view):
    x = gg.input("x", (64, 64))
    y = gg.rms_norm(gg.softmax(gg.linear(x, np.eye(64)).named("product")).named("chances").T)
    page = view(gg.compile(y, devices=["cpu"]), view="memory")
    for words, other in [("product", "chances"), ("chances", "product")]:
        page.locator(".block", has_text=words).click()
        listed = page.inner_text(".live-tensors")
        assert words in page.inner_text(".card.selected") and words in listed and other not in listed


def test_a_number_in_a_search_goes_with_its_word_and_names_are_found_as_typed(view):
    names = ["می\u200cخواهم", "全角\u3000空白", 'it\'s "so"']
    x = gg.input("x", (3, 33, 3))
    for layer in range(130):
        with gg.scope(f"layer.{layer}"):
            x = gg.attention(x, x, x).named(names[layer] if layer < 3 else "")
    page = view(gg.compile(x))
    for query in ["layer 3 attention", "layer.3", "step 12", *names]:
        page.fill("#search", query)
        assert page.inner_text("#found") == "1 found", query
        page.press("#search", "Enter")
        assert query not in names or query in page.locator("#details h3").last.inner_text()


def test_the_next_match_starts_at_the_top_of_the_panel(view):
    page = view(gg.compile(layers(3)))
    page.fill("#search", "linear")
    page.press("#search", "Enter")
    assert page.locator("#details").evaluate("panel => (panel.scrollTop = 300, panel.scrollTop)") > 0
    page.press("#search", "Enter")
    assert page.locator("#details").evaluate("panel => panel.scrollTop") == 0


def test_the_keyboard_does_all_that_the_mouse_does(view):
    page = view(gg.compile(layers(48)))

    def after(*keys, read="document.activeElement.title || document.activeElement.className"):
        for key in keys:
            page.keyboard.press(key)
        return page.evaluate(read)

    camera = "document.getElementById('world').style.transform"
    assert len({after(*keys, read=camera) for keys in (["g"], ["ArrowDown"], ["+"])}) == 3
    assert after("Tab", "Tab") == "Close" and after("Enter").startswith("closed") and after(" ") == "Close"
    assert after("Tab", "Tab", "Enter", "Enter") == "Next repeat" and page.inner_text(".title small") == "layer.2"
    assert "selected" in after("Tab", "Enter") and "step 2 " in page.inner_text("#details")
    for keys, step in [(["]"], 3), (["t", "ArrowRight"], 4), (["m", "ArrowLeft", "ArrowLeft"], 2), (["End"], 47)]:
        assert f"step {step} " in after(*keys, read="document.getElementById('details').innerText")
    assert after("d", "Escape", read="document.activeElement.id") == "viewport"


def test_a_narrow_window_keeps_the_graph_and_the_details_and_a_pinch_zooms(view):
    page = view(gg.compile(layers(48)))
    page.set_viewport_size({"width": 390, "height": 750})
    page.keyboard.press("]")
    graph, panel = (page.locator(name).bounding_box() for name in ("#viewport", "#details"))
    assert min(graph["width"], panel["width"]) >= 370 and min(graph["height"], panel["height"]) >= 200
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    before = page.locator(".card.selected").bounding_box()["width"]
    page.locator("#viewport").evaluate(
        """viewport => {
          viewport.setPointerCapture = () => {};  // only real fingers can be captured
          for (const [type, pointerId, clientX] of [["down", 7, 150], ["down", 8, 200], ["move", 8, 250]])
            viewport.dispatchEvent(new PointerEvent(`pointer${type}`, { pointerId, clientX, buttons: 1 }));
        }"""
    )
    assert page.locator(".card.selected").bounding_box()["width"] == pytest.approx(2 * before, rel=0.01)


def test_two_plans_each_have_a_page_under_their_differences(view):
    graph, gpu = layers(2), SimulatedDevice("gpu", ops={"linear"})
    page = view([gg.compile(graph), gg.compile(graph, devices=[gpu, "cpu"])])
    assert "layer.#/linear: cpu → gpu ×2" in page.inner_text("#differences")
    read = "frame => frame.contentDocument.querySelector('#world').innerText"
    a, b = (page.locator("iframe").nth(number).evaluate(read) for number in (0, 1))
    assert (a.count("moved to gpu"), b.count("moved from cpu")) == (2, 2)
