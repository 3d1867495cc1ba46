import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
from conftest import write
from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium")
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.mark.skipif(not CHROMIUM, reason="needs chromium")
def test_the_player_switches_without_losing_its_place(tfr, noisy):
    with soundfile.SoundFile(f"{MARKUP}.flac", "w", 48000, 1) as file:
        file.title = "</h2><script>alert(2)</script>"
        file.write(noisy)
    tfr("enhance", ".", "--report", "report.html")
    with sync_playwright() as playwright:
        page, outside = playwright.chromium.launch(executable_path=CHROMIUM).new_page(), []
        page.on("request", lambda request: request.url.startswith("data:") or outside.append(request.url))
        page.goto(address := Path("report.html").absolute().as_uri())
        assert page.inner_text("h2") == f"{MARKUP}.flac </h2><script>alert(2)</script>"
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 100)") == [True] * 3
        page.wait_for_function("() => [...document.querySelectorAll('audio')].every(audio => audio.readyState > 1)")

        def players():
            return page.evaluate("[...document.querySelectorAll('audio')].map(a => [!a.paused, a.currentTime])")

        page.locator(".plot").first.click()
        page.get_by_role("button", name="Removed").click()
        assert players()[2] == [False, pytest.approx(len(noisy) / 48000 / 2, abs=0.1)]
        page.locator(".plot").last.click(position={"x": 40, "y": 5})
        page.get_by_role("button", name="Play").click()
        page.get_by_role("button", name="Cleaned").click()
        playing, times = zip(*players(), strict=True)
        assert playing == (False, True, False)
        assert times[1] >= times[2] - 0.1 > 0.2
    assert outside == [address]


def test_the_page_stays_small(tfr, noisy):
    write("long.wav", np.resize(noisy[::6], 8000 * 50), 8000)
    for index in range(30):
        write(f"many/{index}.wav", noisy[:100])
    tfr("enhance", "long.wav", "--report", "long.html")
    tfr("enhance", "many", "--report", "many.html")
    long, many = Path("long.html").read_text(), Path("many.html").read_text()
    assert (long.count("<audio"), "0:38.0 to 0:50.0" in long, len(long) < 3e6) == (9, True, True)
    assert (many.count("<audio"), many.count('<tr class="done"')) == (18, 30)
