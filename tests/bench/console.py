"""How smooth the console is, in Chromium: on 10,000 events, on a long reply, and on megabytes of tool output.

python tests/bench/console.py
"""

import contextlib
import os
import statistics
import sys
import time

sys.path[0] = os.path.dirname(sys.path[0])

from support.browser import Console, chromium, long_session
from support.daemon import temporary_home
from support.model_server import Say

RECORD = """() => {
  const gaps = (window.gaps = []);
  let last = performance.now();
  requestAnimationFrame(function frame() {
    gaps.push(-last + (last = performance.now()));
    if (window.gaps === gaps) requestAnimationFrame(frame);
  });
}"""
SCROLL = """async () => {
  for (let frame = 0; frame < 300; frame++) {
    document.querySelector(".transcript").scrollTop += 120;
    await new Promise(requestAnimationFrame);
  }
}"""
SECTION = "## A part\n\nSome **words** about `code`, and then a list:\n\n- one\n- two\n\n```py\nprint(1)\n```\n\n"


def wait(page, selector):
    """Playwright's own selectors walk the whole page, which would be measured too."""
    page.wait_for_function("selector => document.querySelector(selector) !== null", arg=selector, polling=50)


@contextlib.contextmanager
def frames(page, title):
    page.evaluate(RECORD)
    began = time.monotonic()
    yield
    gaps = sorted(page.evaluate("new Promise(requestAnimationFrame).then(() => window.gaps)"))
    figures = statistics.median(gaps), gaps[len(gaps) * 95 // 100], gaps[-1]
    print(f"{title:44}{time.monotonic() - began:6.2f} s" + "".join(f"{it:8.0f}" for it in figures))


def main(home, server, browser):
    home.patch("[rows.titles]\ndisabled = true\n[rows.compaction]\ndisabled = true")
    console = Console(browser, home)
    client = console.serve()
    session, _ = long_session(home, client, server, 10_000)
    page = console.open()

    def turn(title, *script):
        server.script = list(script)
        with frames(page, title):
            page.keyboard.press("Enter")
            wait(page, ".activity .dot")
            wait(page, ".activity:empty")
        page.keyboard.insert_text("Again.")

    print(f"{'':52}  between frames, in ms\n{'':52}  median     95%   worst")
    with frames(page, "open at the end"):
        page.goto(f"{console.url}/#/s/{session}")
        wait(page, ".item")
    with frames(page, "page in all 10,000 events"):
        page.goto(f"{console.url}/#/s/{session}/2")
        wait(page, ".found")
    with frames(page, "scroll through them"):
        page.evaluate(SCROLL)
    with frames(page, "type 100 characters"):
        page.keyboard.type("some text " * 10, delay=20)
    for title, text in [("Markdown", SECTION * 1100), ("one code block", "```\n" + "print('a line of code')\n" * 4000)]:
        pieces = [text[at : at + 50] for at in range(0, len(text), 50)]
        turn(f"stream {len(text) // 1000} KB of {title}", Say(chunks=pieces, gap=0.002))
    calls = [("bash", {"command": f"seq {number} 300000"}) for number in range(20)]
    turn("20 commands that print 2 MB each", Say(calls=calls), Say("Done."))
    assert not console.complaints, console.complaints


if __name__ == "__main__":
    with temporary_home() as place, chromium() as started:
        main(*place, started)
