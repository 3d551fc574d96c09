import struct
import zlib

import pytest

from callboard.actors.attachments import image_of
from callboard.storage.events import Image
from callboard.storage.transcript import MOST_IMAGES
from callboard.supervisor.refusal import Refused
from support.model_server import PROVIDERS, Say
from support.runtime import running


def png(path):
    parts = [(b"IHDR", struct.pack(">IIBBBBB", 1, 1, 8, 0, 0, 0, 0)), (b"IDAT", zlib.compress(b"\0\0")), (b"IEND", b"")]
    chunks = (
        struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data)) for kind, data in parts
    )
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(chunks))
    return image_of(path)


@pytest.mark.parametrize("takes", [True, False])
@pytest.mark.parametrize("provider", PROVIDERS)
async def test_images_from_prompts_and_files_reach_a_model_that_takes_them(tmp_path, server, provider, takes):
    server.script = [Say(calls=[("read", {"file_path": "../dot.png"})]), Say("Two dots.")]
    rows = {f"model-{provider}": {"config": {"images": takes}}}
    async with running(tmp_path, server, provider=provider, rows=rows) as app:
        await app.sessions.prompt(session := await app.create(), "", images=(png(tmp_path / "dot.png"),))
        assert (await app.until(session, "turn/end"))["reason"] == "completed"
    assert [seen.images for seen in server.requests] == [takes, 2 * takes]


async def test_old_images_leave_the_request_before_a_vendor_would_refuse_it(tmp_path, server):
    png(tmp_path / "dot.png")
    server.script = [Say("", "Hm.", [("read", {"file_path": "../dot.png"})])] * 25 + [Say("Enough.")]
    async with running(
        tmp_path,
        server,
        provider="anthropic",
        rows={"model-anthropic": {"config": {"images": True}}, "repeats": {"disabled": True}},
    ) as app:
        assert (await app.turn(await app.create()))["reason"] == "completed"
    assert [seen.images for seen in server.requests] == [*range(MOST_IMAGES + 1), *range(10, 15)]


async def test_a_broken_image_is_refused_before_it_can_spoil_the_history(tmp_path, server):
    whole = png(tmp_path / "dot.png").data
    async with running(tmp_path, server) as app:
        session = await app.create()
        for image, why in [(Image("image/png", whole[:-8]), "cut short"), (Image("image/gif", whole), "is image/png")]:
            with pytest.raises(Refused, match=why):
                await app.sessions.prompt(session, "Look.", images=(image,))
        assert not app.of(session, "inbox/add")
