"""The page of a run, in a real browser."""

import json
import re
import shutil
from pathlib import Path

from selenium.webdriver import ActionChains
from selenium.webdriver.common.by import By

import tpugen
from tests.browser import opened
from tests.common import DIGITS, SAMPLES, int8s
from tpugen.analysis import view

NAME = "<img src=x onerror=alert(1)>&.tflite"


def test_it_steps_through_the_multiply_and_zooms_into_the_timeline(cli):
    shutil.copy(DIGITS, NAME)
    status, out, _ = cli("run", NAME, "--input", SAMPLES, "--view", "run.html", "--json")
    assert status == 0
    with opened(Path("run.html").absolute()) as page:

        def texts(selector):
            found = page.find_elements(By.CSS_SELECTOR, selector)
            return [each.text for each in found if each.is_displayed()]

        assert not page.execute_script("return performance.getEntriesByType('resource').length")
        assert texts("h1") == [NAME] and texts(".caption") == ["0: Weight row 1 enters"]
        for button in ["next"] * 11 + ["back"]:
            page.find_element(By.ID, button).click()
        assert texts(".leaving") == ["13", "15", "22"]

        whole = [f"Cycles 0 to {json.loads(out)['cycles']:,}"]
        canvas = page.find_element(By.ID, "timeline")
        page.execute_script("arguments[0].scrollIntoView()", canvas)
        across, down = canvas.size["width"] // 2, canvas.size["height"] // 2
        ActionChains(page).move_to_element_with_offset(canvas, 200 - across, 65 - down).perform()
        assert re.match(r"MATRIX: stem, cycles \d+ to \d+\nMATMUL", texts("#detail")[0])
        assert texts("#shown") == whole
        ActionChains(page).click_and_hold().move_by_offset(100, 0).release().perform()
        first, last = map(int, re.findall(r"\d+", texts("#shown")[0]))
        assert 0 < first < last < 500
        page.find_element(By.ID, "whole").click()
        assert texts("#shown") == whole


def test_a_long_run_has_its_bars_joined(monkeypatch):
    monkeypatch.setattr(view, "MAX_SLICES", 50)
    monkeypatch.setattr(view, "_COLUMNS", 20)
    program = tpugen.compile(DIGITS)
    with tpugen.open("rtl", watch=True) as tpu:
        tpu.run(program, int8s((1, 8, 8, 1)))
        html = view.view_html(tpu, program, "digits")
    tracks = dict(json.loads(re.search(r"const tracks = (.*), cycles", html)[1]))
    assert [bar[2] for bar in tracks["MATRIX"]] == ["stem", "depthwise", "sum", "pool", "logits"]


def test_it_needs_the_rtl(cli):
    flags = "--input", SAMPLES, "--view", "run.html", "--device", "golden"
    assert "--view needs --device rtl" in cli("run", DIGITS, *flags)[2]
