"""A sweep's report in a real browser, on a laptop's screen."""

import itertools

import pytest
from selenium.webdriver import ActionChains
from selenium.webdriver.common.by import By

import tpugen
from tests.browser import HEIGHT, opened

BOXES = "return arguments[0].map(each => each.getBoundingClientRect().toJSON())"


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    arrays = ["2x2", "4x4", "8x8", "16x16", "32x32"]
    vary = {
        "weight_bandwidth": [30, 75, 150, 300, 600],
        "buffer_bytes": [2**n for n in (10, 12, 16, 20)],
    }
    rows = tpugen.sweep([(16, 32, 24), (4, 40, 40)], folder, arrays=arrays, vary=vary)
    assert len(rows) == 200 and all(row["cycles"] for row in rows)
    with opened(folder / "report.html") as browser:
        yield browser


def select(within, selector):
    return within.find_elements(By.CSS_SELECTOR, selector)


def overlap(a, b):
    across = min(a["right"], b["right"]) - max(a["left"], b["left"])
    return across > 1 and min(a["bottom"], b["bottom"]) - max(a["top"], b["top"]) > 3


@pytest.mark.system
def test_two_hundred_points_read_well_on_a_laptop(page):
    """One test, so that one worker makes the sweep."""
    assert not page.execute_script("return performance.getEntriesByType('resource').length")
    for part in (*select(page, "html"), *select(page, "body > .scroll")):
        assert part.get_property("scrollWidth") <= part.get_property("clientWidth")
    assert select(page, "html")[0].get_property("scrollHeight") < 7 * HEIGHT
    (best,) = page.execute_script(BOXES, select(page, "#best"))
    assert best["bottom"] < HEIGHT - 100  # the answer needs no scrolling

    for chart in select(page, "svg"):
        frame, *texts = page.execute_script(BOXES, [chart, *select(chart, "text")])
        assert frame["height"] < HEIGHT - 200 and min(text["height"] for text in texts) >= 9
        assert all(frame["left"] <= t["left"] and t["right"] <= frame["right"] + 1 for t in texts)
        assert not any(itertools.starmap(overlap, itertools.combinations(texts, 2)))

    # A dot on the first front leads to its row, under the table's head, and that to its layers.
    dot = select(select(page, "svg")[0], "a")[-1]
    assert "weight_bandwidth=" in select(dot, "title")[0].get_property("textContent")
    page.execute_script("arguments[0].scrollIntoView({block: 'center'})", dot)
    ActionChains(page).click(select(dot, "use")[0]).perform()
    (row,) = select(page, "tr:target")
    head, box = page.execute_script(BOXES, [select(page, "#all th")[0], row])
    assert 0 <= head["top"] < head["bottom"] <= box["top"] < HEIGHT - 100 and " a" in row.text
    select(row, "a")[0].click()
    (layers,) = select(page, "div:target")
    assert layers.is_displayed() and "4×40" in layers.text
