"""The web console, in Chromium."""

import json
import re
import socket
import threading

import pytest
from playwright.sync_api import expect

from support.browser import PHONE, Console, chromium, long_session, transcript
from support.daemon import of
from support.model_server import Say


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def console(browser, home):
    home.patch("[rows.titles]\ndisabled = true")
    made = Console(browser, home)
    yield made
    made.close()
    # Chromium itself reports each attempt to reach a daemon that is away, or that refuses the login.
    assert [it for it in made.complaints if not re.search(r"^WebSocket connection|ERR_CONNECTION|of 401", it)] == []
    assert [it for it in made.requests if not it.startswith((f"{made.url}/", "data:", "blob:"))] == []


@pytest.fixture
def hold():
    yield (event := threading.Event())
    event.set()


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def composer(page):
    return page.get_by_label("Message", exact=True)


def send(page, text, key="Enter"):
    composer(page).fill(text)
    composer(page).press(key)


def said(page, text):
    expect(page.locator(".item", has_text=text).last).to_be_visible()


def test_a_task_with_a_steer_an_approval_a_kill_and_a_cancel_looks_the_same_everywhere(console, home, server, hold):
    server.script = [
        Say("I will **write** it.", "A plan.", [("write", {"file_path": "a.txt", "content": "one\n"})]),
        Say("Half of a", hold=hold),
        Say("Back again.", calls=[("bash", {"command": "echo tick; sleep 60"})]),
        Say("Never finished", hold=hold),
    ]
    home.patch('[rows.permissions.config]\nask = ["write"]')
    console.serve()
    page = console.visit(home.run("link").stdout.strip())
    page.get_by_label("First message").fill("Write a file.")
    assert page.url == f"{console.url}/"
    button(page, "Start session").click()
    expect(page.locator(".approval .diff-row.added")).to_have_text("1+one")
    expect(page.get_by_role("navigation")).to_contain_text("Needs you")
    expect(page).to_have_title("(1) Write a file. · Callboard")
    session = page.url.rpartition("/")[2]
    console.show(other := page.context.new_page(), session)

    send(page, "Be brief.", "Control+Enter")
    expect(other.get_by_label("Waiting messages")).to_have_text("SteeringBe brief.")
    button(other, "Allow").click()
    said(page, "Half of a")
    assert (home.workspace / "a.txt").read_text() == "one\n"
    assert server.requests[1].user_texts[-1].endswith("Be brief.")
    page.get_by_label("Permission").select_option("full-access")
    said(other, "full-access")

    home.stop()
    expect(page.get_by_role("alert")).to_contain_text("Reconnecting")
    send(page, "Second thoughts.")
    button(page, "Take back").click()
    expect(composer(page)).to_have_value("Second thoughts.")
    send(page, "Sent while it was down.")
    client = home.serve()
    expect(page.locator(".tool[data-state=running] .output")).to_have_text("tick")
    expect(other.get_by_label("Waiting messages")).to_have_text("QueuedSent while it was down.")
    button(page, "Cancel this call").click()
    said(page, "Never finished")
    composer(page).press("Escape")
    expect(composer(page)).to_have_value("Sent while it was down.")

    for tab in (page, other):
        expect(tab.locator(".item").last).to_have_text("Cancelled")
    live = transcript(page)
    expected = [
        ("user", "Write a file."),
        ("assistant", "Reasoning I will write it."),
        ("tool", "1+one Allowed"),
        ("user", "SteeredBe brief."),
        ("assistant", "Half of aCut short"),
        ("mark", "full-access"),
        ("mark", "Recovered after a restart"),
        ("assistant", "Back again."),
        ("tool", "Cancelled"),
        ("assistant", "Never finishedCut short"),
        ("aside", "Withdrawn Sent while it was down."),
        ("mark", "Cancelled"),
    ]
    assert [kind for kind, _ in live] == [kind for kind, _ in expected]
    assert all(part in text for (_, part), (_, text) in zip(expected, live, strict=True)), live
    assert transcript(other) == live
    page.reload()
    expect(composer(page)).to_have_value("Sent while it was down.")
    assert transcript(page) == live
    assert len(of(client.read(session), "inbox/add")) == 3
    spans = ["Model, step 1", "Approval of write", "write", "Model, step 2", "Model, step 2", "bash", "Model, step 3"]
    expect(page.locator(".span > .clip")).to_have_text(spans)


def test_text_from_models_and_tools_stays_text(console, home, server):
    with socket.create_server(("127.0.0.1", 0)) as elsewhere:
        url = f"http://127.0.0.1:{elsewhere.getsockname()[1]}"
        markup = f'<img src="{url}/a" onerror="window.ran=1"><script>window.ran=1</script><b id="own">'
        links = f"[a](javascript:window.ran=1) [b](JaVaScRiPt&colon;x) [c](data:text/html,x) [d](/ws) [e]({url}/e)"
        text = f'{markup}\n\n{links} ![f]({url}/f) setup.py\n\n```"><i>\n{markup}\n```\n\n1. one\n2. two'
        (home.workspace / "page.html").write_text(f"\x1b[31m{markup}\x1b[0m")
        hidden = {"command": "true \u202e# x", "escalate": markup}
        server.script = [
            Say(text, markup, [("bash", {"command": "cat page.html"}), ("constructor", {markup: {"type": "img"}})]),
            Say(calls=[("bash", hidden)]),
        ]
        home.patch('[rows.permissions.config]\nallow = ["bash(cat page.html)"]')
        page = console.open(console.serve().create(home.workspace))
        send(page, markup)
        expect(page.locator(".approval pre")).to_have_text("true ‹U+202E›# x")
        for closed in page.locator(".item [aria-expanded]").all():
            closed.click()
        page.get_by_label("Search sessions").fill("onerror")
        expect(page.locator(".hit").first).to_contain_text("<img")

        expect(page.locator(".output.whole").first).to_have_text(markup)
        expect(page.locator(".reply > .markdown > p").first).to_have_text(markup)
        assert page.locator("main img, main script, #own, main i, .sessions img").count() == 0
        found = page.locator(".reply > .markdown a").evaluate_all("all => all.map(it => [it.href, it.rel])")
        assert found == [[f"{url}/{name}", "noopener noreferrer"] for name in "aef"]
        assert page.locator(".markdown ol").evaluate("list => list.start") == 1
        assert page.evaluate("window.ran") is None
        assert console.complaints == []
        elsewhere.setblocking(False)
        with pytest.raises(BlockingIOError):
            elsewhere.accept()


def test_streamed_markdown_is_drawn_as_the_whole_text_would_be(console, home, server, hold):
    text = (
        "Title\n===\n\n- a\n\n- b\n\n  more\n\n```py\nx\n\ny\n```\n\n| a |\n|--:|\n| 1 |\n\n> q\r\n\r\n3. c\n\nThe end."
    )
    server.script = [Say(chunks=["More.\n\n" * 97, *re.findall(r"(?s).{1,4}", text)], gap=0.02, hold=hold)]
    page = console.open(console.serve().create(home.workspace))
    send(page, "Go.")
    said(page, "The end.")
    streamed = page.locator(".reply").inner_html()
    hold.set()
    expect(button(page, "Fork from here")).to_be_attached()
    assert page.locator(".reply").inner_html() == streamed
    blocks = page.locator(".markdown > :not(.part)").evaluate_all("all => all.map(it => it.className || it.localName)")
    assert blocks == [*["p"] * 97, "h1", "ul", "code", "table", "blockquote", "ol", "p"]


def test_a_session_of_ten_thousand_events_opens_at_its_end_and_pages_back(console, home, server):
    client = console.serve()
    session, turns = long_session(home, client, server, 10_000)
    page = console.open(session)
    prompts = page.locator(selector := ".user .plain")
    expect(prompts.last).to_have_text(f"Do task n{turns}.")
    expect(prompts.last).to_be_in_viewport()
    assert (held := prompts.count()) < turns / 10

    first = page.get_by_text(prompts.first.text_content())
    top = first.evaluate("it => (it.closest('.transcript').scrollTop = 0, it.getBoundingClientRect().top)")
    expect(prompts).not_to_have_count(held)
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    assert first.bounding_box()["y"] == pytest.approx(top, abs=2)

    def in_sight(selector, text):
        """Playwright's own selectors take seconds on a page of this size."""
        check = """([selector, text]) => [...document.querySelectorAll(selector)].some(it => {
            if (!it.textContent.includes(text)) return false;
            const { top, bottom } = it.getBoundingClientRect();
            return top >= 0 && bottom <= innerHeight;
        })"""
        page.wait_for_function(check, arg=[selector, text], polling=50)

    page.locator(".search input").fill("n2")
    page.locator(".hit").click()
    in_sight(".found", "Do task n2.")
    assert page.evaluate(f"[...document.querySelectorAll('{selector}')].map(it => it.textContent)") == [
        f"Do task n{number + 1}." for number in range(turns)
    ]

    server.script = lambda seen: Say("Still here.")
    page.evaluate("document.getElementById('prompt').focus()")
    page.keyboard.type("More.\n")
    in_sight(".reply", "Still here.")


def test_the_keyboard_alone_queues_edits_clarifies_denies_and_forks(console, home, server):
    server.script = [Say(calls=[("bash", {"command": "true", "escalate": "Why not."})]), Say("One."), Say("Two.")]
    replies = [{"draft": "Fix a test.", "question": "Which?", "options": ["Unit", "All"]}, {"draft": "Fix all tests."}]
    server.auxiliary = lambda seen: Say(json.dumps(replies.pop(0)))
    client = console.serve()
    page = console.open()
    keys = page.keyboard

    def reach(target, key="Shift+Tab"):
        expect(target).to_be_attached()
        for _ in range(30):
            keys.press(key)
            if target.evaluate("it => it === document.activeElement"):
                return
        pytest.fail(f"{target} cannot be reached")

    def enter(text=""):
        keys.insert_text(text)
        keys.press("Enter")

    enter("Begin.")
    expect(page.locator(".approval")).to_be_visible()
    session = page.url.rpartition("/")[2]
    enter("Later.")
    reach(button(page, "Edit"))
    enter()
    keys.press("Control+a")
    enter("Sooner.")
    expect(page.get_by_label("Waiting messages")).to_have_text("QueuedSooner.")
    reach(page.get_by_label("Reason for denying"))
    enter("Not now.")
    said(page, "Two.")
    assert "Not now." in server.requests[1].results[0]
    assert server.requests[2].user_texts[-1] == "Sooner."

    expect(composer(page)).to_be_focused()
    keys.insert_text("fix")
    reach(button(page, "Clarify"), "Tab")
    enter()
    reach(button(page, "All"), "Tab")
    enter()
    expect(composer(page)).to_have_value("Fix all tests.")
    assert "<answer>All</answer>" in server.asides[-1].user_texts[0]
    official = page.get_by_role("row", name="Output")
    expect(official.get_by_role("cell")).to_have_text(["21", "14", "35"])
    keys.press("Escape")

    reach(button(page, "Fork and edit this message").last)
    enter()
    expect(composer(page)).to_have_value("Sooner.")
    assert [text for _, text in transcript(page)][-2:] == ["One.", "Forked hereOpen the original"]
    keys.press("Control+a")
    enter("/mod")
    enter("deepseek/other")
    said(page, "Now deepseek/other")

    keys.press("Control+k")
    for key in ("ArrowDown", "ArrowDown", "Enter"):
        keys.press(key)
    said(page, "Two.")
    assert page.url.endswith(session)
    assert of(client.read(session), "turn/cancel") == []


def test_a_phone_has_every_view_within_its_width(console, home, server):
    wide = "w" * 300
    table = f"|{'column|' * 20}\n|{'-|' * 20}"
    server.script = [
        Say(status=503),
        Say(f"{wide}\n\n```\n{wide}\n```\n\n{table}", calls=[("write", {"file_path": "a", "content": wide})]),
        Say("Written."),
    ]
    (home.path / "mcp.json").write_text('{"mcpServers": {"broken": {"command": "false"}}}')
    console.serve()
    page = console.open(color_scheme="dark", **PHONE)

    def fits():
        boxes = "html, .page, .transcript, .sheet, .sections"
        assert page.locator(boxes).evaluate_all("all => all.filter(it => it.scrollWidth > 375).length") == 0

    page.get_by_label("First message").fill(wide)
    page.get_by_label("Folder", exact=True).fill("nowhere")
    button(page, "Start session").tap()
    expect(page.get_by_role("alert")).to_contain_text("nowhere")
    fits()
    page.get_by_label("Folder", exact=True).fill(str(home.workspace))
    button(page, "Start session").tap()
    said(page, "Written.")
    expect(page.locator(".mark")).to_contain_text("Retried")
    expect(button(page, "Send")).to_be_in_viewport(ratio=1)
    fits()

    button(page, "Details").tap()
    button(page, "Supervision").tap()
    expect(page.get_by_label("Supervision tree")).to_contain_text("websocket")
    fits()
    button(page, "Close details").tap()
    page.get_by_text("Written.").tap()
    button(page, "Fork from here").last.tap()
    said(page, "Forked here")

    button(page, "Sessions").tap()
    page.get_by_role("link", name="Settings").tap()
    expect(page.get_by_role("row", name="tool-bash")).to_contain_text("running")
    expect(page.locator(".plugins tbody tr").first).to_contain_text(re.compile("^mcp.*broken"))
    expect(page.locator(".configuration")).to_contain_text('config.permission = "workspace-write"')
    fits()
    expect(page.locator("body")).to_have_css("background-color", "rgb(22, 23, 27)")
    page.get_by_label("Theme").select_option("light")
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")


SHOUTING = """
from callboard.api import Commands, plugin

@plugin
async def shouting(commands: Commands):
    @commands.register("shout")
    async def shout(agent, text):
        "Say it louder."
        return text.upper()
"""


def test_commands_run_and_a_session_is_renamed_exported_archived_and_deleted(console, home, server):
    server.script = lambda seen: Say("Many words. " * 500)
    (home.workspace / "shouting.py").write_text(SHOUTING)
    home.env["PYTHONPATH"] = str(home.workspace)
    home.patch('[rows.shouting]\nplugin = "shouting:shouting"')
    client = console.serve()
    session = client.create(home.workspace)
    for _ in range(3):
        client.turn(session)
    page = console.open(session)
    composer(page).fill("/sh")
    page.get_by_role("option", name="Say it louder.").click()
    page.keyboard.type("hello\n")
    expect(page.get_by_label("Command output")).to_contain_text("HELLO")
    send(page, "/compact")
    said(page, "Compacted the context on request")

    def choose(entry):
        button(page, "Session actions").click()
        button(page, entry).click()

    choose("Rename")
    page.get_by_label("Title").fill("A name")
    page.keyboard.press("Enter")
    expect(listed := page.locator(".sessions a")).to_have_text([re.compile("^A name")])
    with page.expect_download() as download:
        choose("Export as Markdown")
    assert "Many words." in download.value.path().read_text()
    choose("Archive")
    expect(listed).to_have_count(0)
    button(page, "Show archived sessions").click()
    expect(listed).to_have_count(1)
    choose("Delete")
    button(page.get_by_role("dialog"), "Delete").click()
    expect(listed).to_have_count(0)
    page.goto(f"{console.url}/#/s/{session}")
    expect(page.get_by_text("This session has been deleted")).to_be_visible()


def test_a_token_that_watches_one_session_gets_no_controls_and_is_put_out_when_revoked(console, home, server):
    server.script = [Say(calls=[("bash", {"command": "true", "escalate": "Why not."})])]
    client = console.serve()
    session, _ = client.create(home.workspace), client.create(home.workspace)
    client.call("session/prompt", session=session, text="Go.")
    token = client.call("token/create", name="guest", access="watch", session=session)["token"]
    page = console.visit(f"{console.url}/login?code=old")
    expect(page.get_by_role("alert")).to_have_text("That link has expired.")
    page.get_by_label("Token").fill("wrong")
    button(page, "Log in").click()
    expect(page.get_by_role("alert")).to_contain_text("unknown")
    page.get_by_label("Token").fill(token)
    button(page, "Log in").click()

    expect(page.locator(".approval")).to_contain_text("Waiting for someone who can control")
    expect(page.locator(".sessions a")).to_have_count(1)
    expect(page.get_by_role("row", name="Total")).to_contain_text("87")
    assert page.locator("textarea, .approval button, [aria-label^=Fork], [aria-label=Supervision]").count() == 0
    page.get_by_role("link", name="Settings").click()
    expect(page.get_by_role("main")).to_contain_text("guest, which can watch one session")
    assert page.locator(".notice, .problem, .banner").count() == 0

    client.call("token/revoke", name="guest")
    expect(page.get_by_role("alert")).to_have_text("This login has been revoked.")
    page.reload()
    expect(page.get_by_role("heading", name="Log in")).to_be_visible()
