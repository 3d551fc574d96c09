"""The tools that run commands, in the foreground or as background jobs."""

import re
from typing import Annotated, ClassVar

import attrs
import trio

from callboard.actors.seams.tools import Call, Effect, Tools
from callboard.actors.seams.world import HOW_TO_ASK, Exit, WorldError
from callboard.storage.events import Event, Forked, Imported, JobEnd, JobStart, Result
from callboard.supervisor.compose import plugin

LONGEST_S = 24 * 3600
JOB_OUTPUT = 24_000
"""Characters of a running job's latest output that are kept for `job_output`."""
JOBS_KEPT = 20
"""Of those that have ended."""
_BLOCKED = re.compile(
    r"Read-only file system|Permission denied|Operation not permitted|Device or resource busy|Network is unreachable"
    r"|resolve host|name resolution|Name or service not known|EAI_AGAIN|EROFS|EACCES|could not write config"
    r"|unable to unlink|Connection refused|Failed to connect",
    re.IGNORECASE,
)


@attrs.frozen(eq=False, repr=False)
class Config:
    timeout_s: float = attrs.field(default=120, validator=attrs.validators.gt(0))
    """For a foreground command that names none."""


@attrs.frozen(eq=False, repr=False)
class Bash:
    """Run a command in a fresh bash, in the working directory, and get its output and exit code. No directory or
    variable carries over to the next call. It has no terminal and no input, so pass flags such as -y. When it
    exits, whatever it started is killed: for a server or a long build, set background instead of using &.
    Long output is cut in the middle and saved to a file. To read, search or change files, use the file tools."""

    command: str
    timeout_s: Annotated[float | None, "Kill it after this long. 120 by default; no limit in the background."] = None
    background: Annotated[bool, "Return at once with a job id. You are told when the job ends."] = False
    escalate: Annotated[
        str | None, "Why this one command must run outside the sandbox. The user is asked to approve it."
    ] = None


@attrs.frozen(eq=False, repr=False)
class JobList:
    """List this session's background jobs."""


@attrs.frozen(eq=False, repr=False)
class JobOutput:
    """Get the latest output of a background job. There is no need to poll: you are told when it ends."""

    job: str
    wait_s: Annotated[float, "First wait up to this long for it to end."] = 0


@attrs.frozen(eq=False, repr=False)
class JobKill:
    """Kill a background job and everything that it started."""

    job: str


@attrs.define
class Jobs:
    reads: ClassVar = (JobStart, JobEnd, Forked, Imported)
    started: int = 0
    titles: dict[str, str] = attrs.Factory(dict)
    ends: dict[str, JobEnd] = attrs.Factory(dict)
    output: dict[str, str] = attrs.Factory(dict)
    """Of the jobs that are running."""

    def apply(self, event: Event) -> None:
        match event:
            case JobStart(kind=None):
                self.started += 1
                self.titles[event.job] = event.title
            case JobEnd() if event.job in self.titles:
                self.ends[event.job] = event
                self.output.pop(event.job, None)
                if len(self.ends) > JOBS_KEPT:
                    self.titles.pop(self.ends.pop(next(iter(self.ends))).job, None)
            case Forked() | Imported():
                self.titles = {job: title for job, title in self.titles.items() if job in self.ends}


def _result(ended: Exit, timeout_s: float | None, may_escalate: bool) -> Result:
    lines = [ended.output.rstrip("\n") or "(no output)"]
    if ended.timed_out:
        lines.append(f"[Killed after {timeout_s:g} s. Raise timeout_s, or set background.]")
    elif ended.code:
        lines.append(f"[Exit code {ended.code}]")
    lines += [f"[{note}]" for note in ended.notes]
    if may_escalate and (ended.notes or _BLOCKED.search(ended.output[-4000:])):
        lines.append(f"[The sandbox may have blocked this. {HOW_TO_ASK}]")
    failed = ended.code or ended.timed_out or ended.notes
    return Result("\n".join(lines), "error" if failed else "ok", details={"exit_code": ended.code})


def _known(call: Call, job: str) -> Jobs:
    if job not in (jobs := call.agent.view(Jobs)).titles:
        raise WorldError(f"There is no job {job!r}. job_list shows them.")
    return jobs


@plugin
async def shell(tools: Tools, config: Config) -> None:
    async def preview(args: Bash, _: Call) -> str:
        return args.command

    @tools.register(Bash, effect=Effect.WORLD, preview=preview)
    async def bash(args: Bash, call: Call) -> Result:
        if args.timeout_s is not None and not 0 < args.timeout_s <= LONGEST_S:
            raise WorldError(f"timeout_s is in seconds, above 0 and at most {LONGEST_S}.")
        may_escalate = call.world.place.permission != "full-access" and not tools.sealed(call.agent)
        if not args.background:
            timeout_s = args.timeout_s or config.timeout_s
            return _result(await call.world.run(args.command, timeout_s, call.output, call.id), timeout_s, may_escalate)
        jobs = call.agent.view(Jobs)
        job = f"job{jobs.started + 1}"

        async def keep(text: str) -> None:
            jobs.output[job] = (jobs.output.get(job, "") + text)[-JOB_OUTPUT:]

        async def work() -> Result:
            try:
                return _result(
                    await call.world.run(args.command, args.timeout_s, keep, job), args.timeout_s, may_escalate
                )
            except WorldError as error:
                return Result(str(error), "error")

        await call.agent.start_job(job, " ".join(args.command.split())[:100], work)
        return Result(f"Started {job} in the background.", details={"job": job})

    @tools.register(JobList, effect=Effect.READS)
    async def job_list(_: JobList, call: Call) -> str:
        jobs = call.agent.view(Jobs)
        lines = [
            f"{job} [{f'ended, {jobs.ends[job].status}' if job in jobs.ends else 'running'}] {title}"
            for job, title in jobs.titles.items()
        ]
        return "\n".join(lines) or "There are no jobs."

    @tools.register(JobOutput, effect=Effect.READS)
    async def job_output(args: JobOutput, call: Call) -> str:
        _known(call, args.job)
        with trio.move_on_after(min(max(args.wait_s, 0), LONGEST_S)):
            await call.agent.wait_job(args.job)
        if ended := (jobs := call.agent.view(Jobs)).ends.get(args.job):
            return f"{args.job} has ended.\n{ended.text}"
        return f"{args.job} is running. Its latest output:\n{jobs.output.get(args.job) or '(none yet)'}"

    @tools.register(JobKill, effect=Effect.WORLD)
    async def job_kill(args: JobKill, call: Call) -> str:
        if args.job in (jobs := _known(call, args.job)).ends:
            return f"{args.job} had ended already."
        output = jobs.output.get(args.job)
        await call.agent.wait_job(args.job, kill=True)
        return f"Killed {args.job}." + (f" Its latest output:\n{output}" if output else "")
