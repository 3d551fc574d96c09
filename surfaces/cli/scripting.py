"""The commands for scripts: `sessions`, `watch`, `send`, `cancel` and `approve`. They are clients of the daemon."""

import argparse
import os
import sys
import time

import attrs
import trio

from callboard.storage.rows import Summary
from callboard.supervisor.refusal import Refused
from callboard.surfaces.cli.output import put, put_json, put_table, read_prompt
from callboard.surfaces.client.client import Client, connect
from callboard.surfaces.client.dialing import is_served
from callboard.surfaces.following import PLAN, QUESTION, Following, spoken
from callboard.surfaces.home import find_home
from callboard.surfaces.progress import Progress, for_stdout, inert
from callboard.surfaces.protocol import turns
from callboard.surfaces.protocol.daemon import ListCommands
from callboard.surfaces.protocol.sessions import Get, List, Logged, Overview, RunCommand


def main(args: argparse.Namespace) -> int:
    if args.command == "send":
        if args.wait and args.mode == "inject":
            raise Refused("invalid", "An injected input starts no turn, so there may be none to wait for.")
        args.text = read_prompt(args.text)
    return trio.run(_list if args.command == "sessions" else _act, args)


async def _list(args: argparse.Namespace) -> int:
    found: list[Summary] = []
    if os.environ.get("CALLBOARD_URL") or os.environ.get("CALLBOARD_TOKEN") or is_served(find_home(os.environ)):
        async with connect() as client:
            while len(found) < args.limit:
                before = found[-1].session if found else None
                found += (
                    page := await client.call(List(min(args.limit - len(found), 1000), before, args.archived))
                ).sessions
                if page.next is None:
                    break
    else:
        from callboard.storage.log import stored_sessions

        found = await stored_sessions(find_home(os.environ), args.limit, args.archived)
    if args.json:
        put_json(found)
    else:
        when = (time.strftime("%Y-%m-%d %H:%M", time.localtime(it.updated)) for it in found)
        put_table([(it.session, at, it.status, it.cwd, it.title) for it, at in zip(found, when, strict=True)])
    return 0


async def _act(args: argparse.Namespace) -> int:
    async with connect() as client:
        if args.command == "send" and args.session == "new":
            args.session = await client.create(key=args.key)
        act = {"watch": _watch, "send": _send, "cancel": _cancel, "approve": _approve}[args.command]
        return await act(client, await client.call(Get(args.session)), args)


def _progress(stream: object) -> Progress:
    return Progress(
        colour=os.isatty(1 if stream is sys.stdout else 2) and not os.environ.get("NO_COLOR"), watching=True
    )


async def _watch(client: Client, now: Overview, args: argparse.Namespace) -> int:
    session, progress = now.summary.session, _progress(sys.stdout)

    def show(page: list[Logged]) -> None:
        if args.json:
            put_json({"session": session, **attrs.asdict(it)} for it in page)
        else:
            sys.stdout.write("".join(progress.render(it.event()) for it in page))
        sys.stdout.flush()

    if args.after is None:
        show([await client.latest(session, "approval/asked", "approval", it.approval) for it in now.approvals])
    async with client.watch(session, now.head if args.after is None else args.after) as watch:
        streaming = False
        while not args.until_idle or streaming or watch.behind or not await _is_idle(client, session, watch.after):
            show(page := await watch.next())
            streaming = page[-1].type in ("assistant/chunk", "tool/output")
    return 0


async def _is_idle(client: Client, session: str, after: int) -> bool:
    now = await client.call(Get(session))
    return now.summary.status == "idle" and now.head == after


async def _send(client: Client, now: Overview, args: argparse.Namespace) -> int:
    session, progress = now.summary.session, _progress(sys.stderr)
    name, said = args.text.split()[0], None
    if name.startswith("/") and name[1:] in (it.name for it in (await client.call(ListCommands())).commands):
        said = await client.call(RunCommand(session, args.text))
    if said and said.text is not None:
        put_json([{"session": session, "text": said.text}]) if args.json else put(for_stdout(said.text))
        return 0
    input = (said and said.input) or await client.prompt(session, args.text, args.mode, args.key)
    sent = {"session": session, "input": input}
    if not args.wait:
        put_json([sent]) if args.json else put(f"{session} {input}\n")
        return 0
    following = Following(input)
    async with client.watch(session, await client.position(session, input)) as watch:
        while following.reason is None:
            following.apply(event := (await anext(watch)).event())
            if following.taken and not args.json:
                print(progress.render(event), end="", file=sys.stderr, flush=True)
    if args.json:
        put_json([sent | {"text": following.answer, "reason": following.reason, "error": following.error}])
    elif following.answer and not (sys.stdout.isatty() and sys.stderr.isatty()):
        put(for_stdout(following.answer))
    elif not following.taken:
        print("It was taken back before it began.", file=sys.stderr)
    return 0 if following.reason == "completed" else 1


async def _cancel(client: Client, now: Overview, args: argparse.Namespace) -> int:
    hit = await client.cancel(now.summary.session, args.keep_queue)
    if args.json:
        put_json([hit])
    else:
        put("No turn was running.\n" if hit.turn is None else f"Turn {hit.turn} was cancelled.\n")
        put("".join(f"Stopped: {it}\n" for it in hit.stopped))
        put("".join(f"Taken back: {inert(it.text)}\n" for it in hit.withdrawn))
    return 0


async def _approve(client: Client, now: Overview, args: argparse.Namespace) -> int:
    found = [it for it in now.approvals if it.approval.startswith(args.approval or "")]
    if len(found) > 1:
        listed = "".join(f"\n{it.approval}  {it.name}  {' '.join(it.preview.split())[:100]}" for it in found)
        raise Refused("invalid", f"{len(found)} approvals are waiting. Name one:{listed}")
    if not (found or args.approval):
        raise Refused("not_found", "No approval is waiting in this session.")
    approval = found[0].approval if found else args.approval
    if args.message and not args.deny and not (found and found[0].name in (QUESTION, PLAN)):
        raise Refused("invalid", "A message goes with --deny. Nothing was answered.")
    message = spoken(found[0], args.message) if found else args.message
    request = turns.AnswerApproval(now.summary.session, approval, not args.deny, args.remember, message)
    allow = (await client.call(request)).allow
    if args.json:
        put_json([{"approval": approval, "allow": allow}])
    else:
        what = f" {found[0].name}: {inert(found[0].preview)}" if found else " before."
        put(f"{'Allowed' if allow else 'Denied'}{what}\n")
    return 0 if allow == request.allow else 1
