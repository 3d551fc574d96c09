"""The tools that read, search and change files."""

from typing import Annotated, ClassVar

import attrs

from callboard.actors.seams.tools import (
    FS_ACCESS,
    FS_CHANGED,
    Allow,
    Call,
    Deny,
    Effect,
    FileAccess,
    FileChanged,
    Tools,
)
from callboard.actors.seams.world import Change
from callboard.storage.events import Event, Result, ToolResult
from callboard.supervisor.compose import plugin
from callboard.supervisor.hooks import Hooks
from callboard.supervisor.refusal import Refused

FilePath = Annotated[str, "Absolute, or relative to the working directory."]
Folder = Annotated[str | None, "Where to look. The working directory by default."]


@attrs.frozen(eq=False, repr=False)
class Read:
    """Read a file as numbered lines, up to 2,000 lines or 50 KB at a time. The numbers are not part of the file.
    Also shows PNG, JPEG, GIF and WebP images. To read several files, make the calls together."""

    file_path: FilePath
    offset: Annotated[int | None, "The first line to show, counted from 1."] = None
    limit: Annotated[int | None, "How many lines to show."] = None


@attrs.frozen(eq=False, repr=False)
class Write:
    """Create a file, with any missing folders, or replace the whole of one that you have read.
    To change part of a file, use edit."""

    file_path: FilePath
    content: str


@attrs.frozen(eq=False, repr=False)
class Edit:
    """Replace exact text in a file that you have read. old_string must match one place, whitespace included and
    without line numbers: add neighbouring lines to make it unique. The file's encoding and line ends are kept."""

    file_path: FilePath
    old_string: str
    new_string: str
    replace_all: Annotated[bool, "Replace every match, as for a rename."] = False


@attrs.frozen(eq=False, repr=False)
class Glob:
    """Find files by name. Lists up to 100 paths, and skips what .gitignore excludes."""

    pattern: Annotated[str, "Such as **/*.py or src/**/test_*.{js,ts}."]
    path: Folder = None


@attrs.frozen(eq=False, repr=False)
class Grep:
    """Search the contents of files. Lists up to 250 matching lines with their paths and line numbers, and skips
    binary files and what .gitignore excludes."""

    pattern: Annotated[str, "A regular expression, matched within one line. Begin with (?i) to ignore case."]
    path: Annotated[str | None, "A file or folder. The working directory by default."] = None
    include: Annotated[str | None, "Only files that match this glob, such as *.py."] = None


@attrs.define
class Seen:
    """Each file's stamp when the model last saw it."""

    reads: ClassVar = (ToolResult,)
    stamps: dict[str, str] = attrs.Factory(dict)

    def apply(self, event: Event) -> None:
        if isinstance(event, ToolResult) and "stamp" in event.details:
            self.stamps[event.details["path"]] = event.details["stamp"]


@plugin
async def files(tools: Tools, hooks: Hooks) -> None:
    async def allow(_: FileAccess) -> Allow:
        return Allow()

    async def touch(call: Call, path: str, write: bool = False) -> None:
        if isinstance(verdict := await hooks.waterfall(FS_ACCESS, FileAccess(call, path, write), allow), Deny):
            raise Refused("denied", verdict.reason)

    async def change(args: Write | Edit, call: Call, token: str | None) -> Change:
        await touch(call, args.file_path, write=True)
        seen = call.agent.view(Seen).stamps
        if isinstance(args, Write):
            return await call.world.write(args.file_path, args.content, seen=seen, token=token)
        old, new = args.old_string, args.new_string
        return await call.world.edit(args.file_path, old, new, args.replace_all, seen=seen, token=token)

    async def preview(args: Write | Edit, call: Call) -> str:
        return (await change(args, call, None)).diff

    async def make(args: Write | Edit, call: Call) -> Result:
        """The call's id is the token, so doing this again after a crash only finds out what happened."""
        made = await change(args, call, call.id)
        hooks.emit(FS_CHANGED, FileChanged(call, made))
        if isinstance(args, Edit):
            text = f"Edited {args.file_path}" + (f" in {made.replacements} places." if made.replacements > 1 else ".")
        else:
            text = f"{'Created' if made.created else 'Replaced'} {args.file_path}."
        return Result(text, details={"path": made.path, "stamp": made.stamp, "diff": made.diff})

    tools.register(Write, name="write", effect=Effect.WORLD, reconcile=make, preview=preview)(make)
    tools.register(Edit, name="edit", effect=Effect.WORLD, reconcile=make, preview=preview)(make)

    @tools.register(Read, effect=Effect.READS)
    async def read(args: Read, call: Call) -> Result:
        await touch(call, args.file_path)
        page = await call.world.page(args.file_path, args.offset, args.limit)
        images = (page.image,) if page.image else ()
        return Result(page.text, images=images, details={"path": page.path, "stamp": page.stamp})

    @tools.register(Glob, effect=Effect.READS)
    async def glob(args: Glob, call: Call) -> str:
        await touch(call, args.path or ".")
        return await call.world.glob(args.pattern, args.path or None)

    @tools.register(Grep, effect=Effect.READS)
    async def grep(args: Grep, call: Call) -> str:
        await touch(call, args.path or ".")
        return await call.world.grep(args.pattern, args.path or None, args.include or None)
