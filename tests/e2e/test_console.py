"""The web console, in Chromium."""

import contextlib
import json
import re
import socket
import threading

import pytest
from playwright.sync_api import expect

from support.browser import PHONE, Console, chromium, long_session, transcript
from support.daemon import of, temporary_home
from support.model_script import Say, route

SHOUTING = """
from callboard.api import Commands, plugin

@plugin
async def shouting(commands: Commands):
    @commands.register("shout")
    async def shout(agent, text):
        "Say it louder."
        return text.upper()
"""
ROWS = """
[rows.titles]
disabled = true
[rows.shouting]
plugin = "shouting:shouting"
[rows.permissions.config]
ask = ["write(a.txt)"]
allow = ["bash(cat page.html)"]
"""
ESCALATION = Say(calls=[("bash", {"command": "true", "escalate": "Why not."})])


@pytest.fixture(scope="module")
def shared():
    """One daemon and one page for all, as starting them takes longer than most of the tests do."""
    with temporary_home() as (home, server), chromium() as browser, contextlib.closing(Console(browser, home)) as made:
        home.patch(ROWS)
        (home.path / "mcp.json").write_text('{"mcpServers": {"broken": {"command": "false"}}}')
        (home.path / "shouting.py").write_text(SHOUTING)
        home.env["PYTHONPATH"] = str(home.path)
        made.serve()
        yield made, server, made.open(reduced_motion="reduce")


@pytest.fixture
def console(shared, hold):
    """It takes `hold` so that held replies are let go only after their sessions have been stopped."""
    made, server, page = shared
    server.requests.clear()
    server.auxiliary = lambda seen: Say("In short.")
    made.complaints.clear()
    yield made
    made.close(but=page)
    page.evaluate("location.hash = '#/'")
    client = made.home.connect()
    for it in client.call("session/list")["sessions"]:
        if not it["depth"]:
            client.call("session/cancel", session=it["session"], jobs=True)
            client.call("session/delete", session=it["session"])
    client.close()
    # Chromium itself reports each attempt to reach a daemon that is away, or that refuses the login.
    assert [it for it in made.complaints if not re.search(r"^WebSocket connection|ERR_CONNECTION|of 401", it)] == []
    assert [it for it in made.requests if not it.startswith((f"{made.url}/", "data:", "blob:"))] == []


@pytest.fixture
def home(console):
    return console.home


@pytest.fixture
def server(shared, console):
    return shared[1]


@pytest.fixture
def page(shared, console):
    """With no sessions, on the form for a new one."""
    expect(shared[2].locator(".sessions a")).to_have_count(0)
    return shared[2]


@pytest.fixture
def client(home):
    with contextlib.closing(home.connect()) as made:
        yield made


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


def choose(page, entry):
    button(page, "Session actions").click()
    button(page, entry).click()


def said(page, text):
    expect(page.locator(".item", has_text=text).last).to_be_visible()


def test_a_task_with_a_steer_an_approval_a_kill_and_a_cancel_looks_the_same_everywhere(
    console, home, server, page, hold
):
    server.script = [
        Say("I will **write** it.", "A plan.", [("write", {"file_path": "a.txt", "content": "one\n"})]),
        Say("Half of a", hold=hold),
        Say("Back again.", calls=[("bash", {"command": "echo tick; sleep 60"})]),
        Say("Never finished", hold=hold),
    ]
    page.get_by_label("First message").fill("Write a file.")
    button(page, "Start session").click()
    expect(page.locator(".approval .diff-row.added")).to_have_text("1+one")
    expect(page.get_by_role("navigation")).to_contain_text("Needs you")
    expect(page).to_have_title("(1) Write a file. · Callboard")
    session = page.url.rpartition("/")[2]
    console.show(other := page.context.new_page(), session)

    send(page, "Be brief.", "Control+Enter")
    expect(other.get_by_label("Waiting messages")).to_have_text("SteeringBe brief.")
    button(other, "Allow").click()
    page.bring_to_front()  # a click waits for frames, of which a tab behind another gets few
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
        ("tool", "1+oneAllowed"),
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
    composer(other).fill("Another tab's draft.")
    composer(other).fill("")
    page.reload()
    expect(composer(page)).to_have_value("Sent while it was down.")
    assert transcript(page) == live
    assert "Sent while it was down." in page.evaluate("JSON.stringify(localStorage)")
    assert len(of(client.read(session), "inbox/add")) == 3
    spans = ["Model, step 1", "Approval of write", "write", "Model, step 2", "Model, step 2", "bash", "Model, step 3"]
    expect(page.locator(".span > .clip")).to_have_text(spans)


def test_text_from_models_and_tools_stays_text(console, home, server, client, page):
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
        console.show(page, client.create(home.workspace))
        send(page, markup)
        expect(page.locator(".approval pre")).to_have_text("true ‹U+202E›# x")
        page.locator(".item [aria-expanded]").evaluate_all("all => all.forEach(it => it.click())")
        page.get_by_label("Search sessions").fill("onerr")
        expect(page.locator(".hit").first).to_contain_text("<img")

        expect(page.locator(".output.whole").first).to_have_text(markup)
        expect(page.locator(".reply > .markdown > p").first).to_have_text(markup)
        assert page.locator("main img, main script, #own, main i, .sessions img").count() == 0
        found = page.locator(".reply > .markdown a").evaluate_all("all => all.map(it => [it.href, it.rel])")
        assert found == [[f"{url}/{name}", "noopener noreferrer"] for name in "aef"]
        assert page.locator(".markdown ol").evaluate("list => list.start") == 1
        assert page.evaluate("window.ran") is None
        assert console.complaints == []
        page.get_by_label("Search sessions").fill("")
        elsewhere.setblocking(False)
        with pytest.raises(BlockingIOError):
            elsewhere.accept()


def test_streamed_markdown_is_drawn_as_the_whole_text_would_be(console, home, server, client, page, hold):
    text = (
        "Title\n===\n\n- a\n\n- b\n\n  more\n\n```py\nx\n\ny\n```\n\n| a |\n|--:|\n| 1 |\n\n> q\r\n\r\n3. c\n\nThe end."
    )
    more = (
        f"[file](src/ä.py) [`b.py`](b.py)\n\n- [x] did\n- [ ] will\n\nمرحبا\n\n{'>' * 60} deep\n\n" + "More.\n\n" * 93
    )
    server.script = [Say(chunks=[more, *re.findall(r"(?s).{1,4}", text)], gap=0.012, hold=hold)]
    console.show(page, client.create(home.workspace))
    send(page, "Go.")
    said(page, "The end.")
    streamed = page.locator(".reply").inner_html()
    hold.set()
    expect(button(page, "Fork from here")).to_be_attached()
    assert page.locator(".reply").inner_html() == streamed
    blocks = page.locator(".markdown > :not(.part)").evaluate_all("all => all.map(it => it.className || it.localName)")
    assert blocks == ["p", "ul", "p", "blockquote", *["p"] * 93, "h1", "ul", "code", "table", "blockquote", "ol", "p"]
    assert page.locator(".markdown > p").first.text_content() == "file (src/ä.py) b.py"
    tasks = page.locator("li:has(input)").evaluate_all("all => all.map(it => [it.firstChild.checked, it.textContent])")
    assert tasks == [[True, "did"], [False, "will"]]
    assert page.locator(".markdown > p:dir(rtl)").all_text_contents() == ["مرحبا"]
    assert page.locator(".markdown > blockquote").first.text_content().endswith("> deep")


def test_a_session_of_ten_thousand_events_opens_at_its_end_and_pages_back(console, home, server, client, page):
    session, turns = long_session(home, client, server, 10_000)
    console.show(page, session)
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

    page.locator(".search input").fill('"n2"')
    page.locator(".hit").click()
    page.evaluate("document.querySelector('.search input').focus()")
    page.keyboard.press("Escape")
    in_sight(".found", "Do task n2.")
    assert page.evaluate(f"[...document.querySelectorAll('{selector}')].map(it => it.textContent)") == [
        f"Do task n{number + 1}." for number in range(turns)
    ]

    server.script = lambda seen: Say("Still here.")
    page.evaluate("document.getElementById('prompt').focus()")
    page.keyboard.type("More.\n")
    in_sight(".reply", "Still here.")


def test_the_keyboard_alone_queues_edits_clarifies_denies_and_forks(server, client, page):
    server.script = [ESCALATION, Say("One."), Say("Two.")]
    replies = [{"draft": "Fix a test.", "question": "Which?", "options": ["Unit", "All"]}, {"draft": "Fix all tests."}]
    server.auxiliary = lambda seen: Say(json.dumps(replies.pop(0)))
    page.get_by_label("First message").focus()
    keys = page.keyboard

    def reach(target, key="Shift+Tab"):
        element = target.element_handle()
        for _ in range(30):
            keys.press(key)
            if element.evaluate("it => it === document.activeElement"):
                return
        pytest.fail(f"{target} cannot be reached")

    def enter(text=""):
        keys.insert_text(text)
        keys.press("Enter")

    enter("Begin.")
    expect(page.locator(".approval")).to_be_visible()
    session = page.url.rpartition("/")[2]
    enter("Later.")
    enter("Never.")
    expect(button(page, "Remove")).to_have_count(2)
    reach(button(page, "Move to the front"))
    enter()
    expect(page.locator(".queue li:focus-within")).to_have_text("QueuedNever.")
    expect(page.locator(".queue li").first).to_have_text("QueuedNever.")
    reach(button(page, "Remove").first, "Tab")
    enter()
    expect(composer(page)).to_be_focused()
    reach(button(page, "Edit"))
    enter()
    keys.press("Control+a")
    keys.insert_text("Sooner.")
    keys.press("Escape")
    reach(button(page, "Save"))
    enter()
    expect(page.get_by_label("Waiting messages")).to_have_text("QueuedSooner.")
    keys.press("Control+j")
    keys.press("Tab")
    expect(button(page, "Allow")).to_be_focused()
    reach(page.get_by_label("Reason for denying"), "Tab")
    keys.insert_text("Not now.")
    keys.press("Escape")
    expect(composer(page)).to_be_focused()
    keys.press("Control+j")
    reach(button(page, "Deny"), "Tab")
    enter()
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
    expect(composer(page)).to_have_value("fix")
    reach(button(page, "Use the clarified draft"))
    enter()
    expect(composer(page)).to_have_value("Fix all tests.")

    reach(button(page, "Fork and edit this message").last)
    enter()
    expect(composer(page)).to_have_value("Sooner.")
    assert [text for _, text in transcript(page)][-2:] == ["One.", "Forked hereOpen the original"]
    expect(page.locator(".sessions a")).to_have_text([re.compile(r"^Begin\.Fork"), re.compile(r"^Begin\.now")])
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


def test_a_phone_has_every_view_within_its_width(console, home, server, hold):
    wide = "w" * 300
    table = f"|{'column|' * 20}\n|{'-|' * 20}"
    server.script = [
        Say(status=503, headers={"Retry-After": "0"}),
        Say(f"{wide}\n\n```\n{wide}\n```\n\n{table}", calls=[("write", {"file_path": "a", "content": wide})]),
        Say("Written."),
        Say("Held.", hold=hold),
    ]
    page = console.visit(home.run("link").stdout.strip(), color_scheme="dark", reduced_motion="reduce", **PHONE)

    def fits():
        boxes = "html, .page, .transcript, .sheet, .sections"
        assert page.locator(boxes).evaluate_all("all => all.filter(it => it.scrollWidth > 375).length") == 0

    page.get_by_label("First message").fill(wide)
    assert page.url == f"{console.url}/"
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

    page.set_viewport_size({"width": 375, "height": 400})
    for number in range(5):
        send(page, f"Number {number}.", "Control+Enter")
    expect(page.locator(".queue li").nth(2)).to_be_attached()
    assert page.get_by_role("log").bounding_box()["height"] > 160
    composer(page).fill("A private draft.")
    fork = page.url.rpartition("/")[2]
    page.set_viewport_size(PHONE["viewport"])

    button(page, "Sessions").tap()
    page.get_by_role("link", name="Settings").tap()
    expect(page.get_by_role("row", name="tool-bash")).to_contain_text("running")
    expect(page.locator(".plugins tbody tr").first).to_contain_text(re.compile("^mcp.*broken"))
    expect(page.locator(".configuration")).to_contain_text('config.permission = "workspace-write"')
    fits()
    expect(page.locator("body")).to_have_css("background-color", "rgb(22, 23, 27)")
    page.get_by_label("Theme").select_option("light")
    console.show(other := page.context.new_page(), fork)
    expect(other.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")
    expect(composer(other)).to_have_value("A private draft.")

    composer(other).fill("Another private draft.")
    page.bring_to_front()
    button(page, "Log out").tap()
    for tab in (page, other):
        expect(tab.get_by_role("heading", name="Log in")).to_be_visible()
        assert "private" not in tab.evaluate("JSON.stringify([localStorage, sessionStorage])")


def test_commands_run_and_a_session_is_renamed_exported_archived_and_deleted(console, home, server, client, page):
    server.script = lambda seen: Say("Many words. " * 500)
    session = client.create(home.workspace)
    for _ in range(3):
        client.turn(session)
    console.show(page, session)
    composer(page).fill("/sh")
    page.get_by_role("option", name="Say it louder.").click()
    page.keyboard.type("hello\n")
    expect(page.get_by_label("Command output")).to_contain_text("HELLO")
    send(page, "/help")
    expect(page.get_by_label("Command output")).to_contain_text("/shout: Say it louder.")
    send(page, "/nothing here")
    expect(page.locator(".notice")).to_contain_text("There is no command /nothing.")
    expect(composer(page)).to_have_value("/nothing here")
    button(page.locator(".notice"), "Dismiss").click()
    send(page, "/compact")
    said(page, "Compacted the context on request")
    expect(page.get_by_label("Command output")).to_have_count(0)
    assert len(server.requests) == 3

    server.script = [Say(status=400), Say("It works now.")]
    send(page, "/etc/hosts is a path.")
    button(page, "Try again").click()
    said(page, "It works now.")
    assert server.requests[-1].user_texts[-2:] == ["/etc/hosts is a path.", "Try again."]
    expect(button(page, "Try again")).to_have_count(0)

    choose(page, "Rename")
    page.get_by_label("Title").fill("A name")
    page.keyboard.press("Enter")
    expect(listed := page.locator(".sessions a")).to_have_text([re.compile("^A name")])
    with page.expect_download() as download:
        choose(page, "Export as Markdown")
    assert "Many words." in download.value.path().read_text()
    choose(page, "Archive")
    expect(listed).to_have_count(0)
    button(page, "Show archived sessions").click()
    expect(listed).to_have_count(1)
    choose(page, "Delete")
    button(page.get_by_role("dialog"), "Delete").click()
    expect(listed).to_have_count(0)
    page.goto(f"{console.url}/#/s/{session}")
    expect(page.get_by_text("This session has been deleted")).to_be_visible()
    button(page, "Show archived sessions").click()
    page.locator(".notice button").evaluate_all("all => all.forEach(it => it.click())")  # or they cover later tests


def test_children_ask_through_their_parent_and_are_opened_and_stopped(console, home, server, client, page, hold):
    def start(prompt):
        return ("subagent", {"prompt": prompt, "background": True})

    question = {"question": "Which <b>one</b>?", "options": ["Left", "Right"]}
    server.script = route(
        {
            "Begin": [Say(calls=[start("Ask"), start("Think one"), start("Think two")]), Say("Waiting.")],
            "Ask": [Say(calls=[("ask_user", question)]), ESCALATION, lambda seen: Say(f"**{seen.results[0]}**")],
            "Think": [Say("Hm.", hold=hold)],
            "Meanwhile": [Say("Meanwhile, yes.")],
            "Subagent": [Say("Heard.")],
        }
    )
    client.turn(session := client.create(home.workspace), "Begin.")
    client.until(session, "approval/asked")
    console.show(page, session)
    expect(page.locator(".relay .question > p")).to_have_text("Which <b>one</b>?")
    expect(page).to_have_title("(1) Begin. · Callboard")
    expect(page.locator(".sessions a")).to_have_count(1)
    send(page, "Meanwhile.")
    said(page, "Meanwhile, yes.")
    button(page, "Right").click()
    button(page.locator(".relay"), "Allow").click()
    page.get_by_role("button", name="Subagent answered").click()
    expect(page.locator("[data-kind=report] strong")).to_have_text("The user answered: Right")
    expect(page.locator("[data-kind=relayed] .tool-answer")).to_have_text(["Answered: Right", "Allowed"])
    expect(page.get_by_role("log").get_by_role("status")).to_have_text("Subagents are at work")
    expect(page.locator(".apart .figure")).to_have_text(re.compile("^[1-9]"))
    assert page.locator(".job, .approval").count() == 0

    button(page, "Stop Think one").click()
    expect(page.locator(".children .dot.running")).to_have_count(1)
    said(page, "(Think one) did not finish")
    expect(button(page, "Steer")).to_have_count(0)
    button(page, "Stop").click()
    expect(page.locator(".children .dot.idle")).to_have_count(3)

    page.get_by_role("link", name="Open", exact=True).first.click()
    expect(page.locator(".bubble")).to_have_text("Prompt:From its parentAsk")
    assert sorted(page.locator(".family a .clip").all_text_contents()) == ["Ask", "Think one", "Think two"]
    page.get_by_role("link", name="of Begin.").click()
    said(page, "Waiting.")


def test_a_plan_is_approved_a_goal_pursued_and_schedules_kept(console, home, server, client, page, hold):
    def submit(plan):
        return Say(calls=[("plan_submit", {"plan": plan})])

    todos = [{"content": "<i>Read</i>", "status": "completed"}, {"content": "Write", "status": "in_progress"}]
    lines = {
        "Design": [submit("# Big"), submit("# Small"), Say(calls=[("todo_write", {"todos": todos})]), Say("Begun.")],
        "Your goal": [Say("At it.", hold=hold)],
        "Wake": [Say("Awake.")],
    }
    server.script = route(lines)
    console.show(page, session := client.create(home.workspace))
    button(page, "Plan").click()
    expect(page.locator(".planning")).to_be_visible()
    send(page, "Design it.")
    expect(page.locator(".approval h1")).to_have_text("Big")
    page.get_by_label("What to change").fill("Less.")
    page.keyboard.press("Enter")
    expect(page.locator(".approval h1")).to_have_text("Small")
    button(page, "Approve").click()
    said(page, "Begun.")
    assert "Less." in server.requests[1].results[0]
    expect(page.locator(".todos li")).to_have_text(["<i>Read</i>", "Write"])
    expect(page.get_by_role("region", name="Plan").locator("h1")).to_have_text("Small")
    expect(page.locator(".planning")).to_have_count(0)

    choose(page, "Schedule a prompt")
    page.get_by_label("Prompt", exact=True).fill("Wake yearly.")
    page.get_by_label("When").select_option("cron")
    page.get_by_label("Cron").fill("never")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_be_visible()
    page.get_by_label("Cron").fill("0 0 29 2 *")
    page.keyboard.press("Enter")
    expect(page.locator(".entries li")).to_contain_text("0 0 29 2 *")
    expect(page.get_by_role("navigation").get_by_label("Scheduled")).to_be_visible()
    client.call("schedule/create", session=session, prompt="Wake now.", after_s=0.01)
    said(page, "ScheduledWake now.")
    expect(page.locator(".entries li")).to_have_count(1)
    button(page, "Delete this schedule").click()
    assert client.until(session, "schedule/list", 4) == {"schedules": []}

    choose(page, "Set a goal")
    page.keyboard.insert_text("Finish it.")
    page.keyboard.press("Escape")
    choose(page, "Set a goal")
    page.get_by_label("Check", exact=True).fill("true")
    page.get_by_label("Most turns").fill("7")
    page.keyboard.press("Enter")
    goal = page.get_by_role("region", name="Goal")
    expect(goal).to_contain_text(re.compile(r"Finish it\.Active\s*1 of 7 turns\s*Check: true"))
    said(page, "At it.")

    # A fork's turn ends where it was cut off, however much later the fork is made.
    fork = client.call("session/fork", session=session)["session"]
    events = client.read(fork)
    cut = next(at for at, it in enumerate(events) if it["type"] == "session/fork")
    ends = page.evaluate(
        """async events => {
        const { Timeline } = await import("/static/data/timeline.js");
        const turn = new Timeline(events).turns.at(-1);
        return [turn.end, turn.spans.at(-1).end];
    }""",
        events,
    )
    assert ends == [events[cut - 1]["time"]] * 2

    button(goal, "Pause").click()
    expect(goal).to_contain_text("Paused")
    lines["Your goal"] = [Say(calls=[("goal_report", {"status": "done", "summary": "All there."})]), Say("Over.")]
    button(goal, "Resume").click()
    expect(goal).to_contain_text("Active")
    hold.set()
    said(page, "Goal doneAll there.")
    button(goal, "Clear").click()
    expect(goal).to_have_count(0)
    assert page.locator(".job").count() == 0


def test_a_token_that_watches_one_session_gets_no_controls_and_is_put_out_when_revoked(console, home, server, client):
    server.script = [ESCALATION]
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
