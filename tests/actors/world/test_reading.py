import base64
import os
import random
import struct
import subprocess
import sys
import tracemalloc
import zlib

import pytest

from callboard.actors.plugins.world.core import reading
from callboard.actors.plugins.world.core.access import Access, Refusal
from callboard.actors.plugins.world.core.encoding import CHUNK

SOURCE = "import os\n\n" + "def f(a, b):\n    return a + b\n" * 40 + "# %s\n"
GIF = base64.b64decode("R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7")
WEBP = base64.b64decode("UklGRhoAAABXRUJQVlA4TA0AAAAvAAAAEAcQERGIiP4HAA==")
JPEG = base64.b64decode(
    "/9j/4AAQSkZJRgABAQAAAQABAAD/2wBDAP" + "/" * 86 + "wAALCAABAAEBAREA"
    "/8QAFAABAAAAAAAAAAAAAAAAAAAAA//EABQQAQAAAAAAAAAAAAAAAAAAAAD/2gAIAQEAAD8AN//Z"
)


def png(width=1, height=1, rows=None):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(bytes((width + 1) * (rows or height))))
    return b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b"")


@pytest.fixture
def access(tmp_path):
    return Access(str(tmp_path), str(tmp_path / "scratch"), hidden=[str(tmp_path / "secret")])


@pytest.fixture
def page(tmp_path, access):
    def page(data, offset=None, limit=None):
        (tmp_path / "f").write_bytes(data)
        return reading.page(access, "f", offset, limit)

    return page


@pytest.mark.parametrize(
    ("codec", "bom", "words"),
    [
        ("utf-8", "", "naïve 日本語 \ufffd 🙂"),
        ("utf-8", "\ufeff", "café"),
        ("cp1252", "", "“quoted” – price 5 €"),
        ("latin-1", "", "Müller, Größe"),
        ("cp1251", "", "Чтение файла настроек"),
        ("shift_jis", "", "設定ファイルを読み込む"),
        ("gbk", "", "读取配置文件"),
        *[(f"utf-{n}-{end}", bom, "café") for n in (16, 32) for end in ("le", "be") for bom in ("", "\ufeff")],
    ],
)
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_the_model_sees_lf_text_however_it_was_saved(page, access, codec, bom, words, line_end):
    text = page((bom + SOURCE % words).replace("\n", line_end).encode(codec))["text"]
    assert text.startswith("1\timport os\n2\t\n") and f"83\t# {words}" in text
    assert reading.read(access, "f") == SOURCE % words


def test_a_stray_byte_does_not_garble_utf8(page):
    assert page("日本語のテキスト\n".encode() + b"\xff")["text"] == "1\t日本語のテキスト\n2\t\ufffd"


@pytest.mark.parametrize("words", ["£5", "café", "Müller", "naïve", "déjà vu", "½", "¥100", "Åsa", "© 2020", "±1"])
@pytest.mark.parametrize("line", ["%s", 'price = "%s"'])
def test_a_little_western_text_is_guessed_to_be_cp1252(page, line, words):
    assert page(f"{line % words}\n".encode("cp1252"))["text"].startswith(
        f"1\t{line % words}\n\n(Read as cp1252, a guess;"
    )


@pytest.mark.parametrize(
    ("codec", "words"),
    [("cp1250", "Nie można otworzyć pliku"), ("cp1254", "Dosya açılamadı"), ("cp1251", "Ошибка"), ("cp932", "設定")],
)
def test_a_little_text_can_still_show_another_encoding(page, codec, words):
    assert words in page(f'title = "{words}"\n'.encode(codec))["text"]


@pytest.mark.parametrize(
    ("data", "note"),
    [
        (b"a\r\nb\r\n", "The file has CRLF line ends, shown as LF; edit and write keep them.)"),
        (b"a\rb\r", "The file has CR line ends, shown as LF; edit and write keep them.)"),
        (b"a\r\nb\n", "The file mixes CRLF and LF line ends, all shown as LF; edit keeps them.)"),
        (b"a\rb\n", ""),
        ("a\n".encode("utf-16"), "Read as utf-16-le; edit and write keep the encoding.)"),
    ],
)
def test_what_the_text_does_not_show_is_noted(page, data, note):
    assert page(data)["text"].partition("\n\n(")[2] == note


def test_an_encoding_shows_itself_late_in_a_file(page):
    assert page(b"x\n" * CHUNK + "Müller, Größe".encode("cp1252"), CHUNK + 1)["text"].startswith("65537\tMüller, Größe")


def test_only_real_line_ends_split(page):
    assert page("a\fb\vc\u2028d\x85e\rf\ng".encode())["text"] == "1\ta\fb\vc\u2028d\x85e\rf\n2\tg"


def test_following_the_offsets_gives_every_line_once(page, access):
    rng = random.Random(1)
    lines = ["é" * rng.choice([0, 1, 40, 300]) for _ in range(6000)]
    page("".join(line + rng.choice(["\n", "\r\n"]) for line in lines).encode())
    rows, note = [], "offset="
    while "offset=" in note:
        body, _, note = reading.page(access, "f", len(rows) + 1, None)["text"].partition("\n\n(")
        rows += body.split("\n")
        assert len(body.encode()) <= reading.MAX_PAGE
        assert len(rows) == len(lines) or f"offset={len(rows) + 1}. " in note
    assert rows == [f"{number}\t{line}" for number, line in enumerate(lines, 1)]


@pytest.mark.parametrize("split", ["\r\n", "é\n"])
def test_a_line_end_or_character_may_straddle_chunks(page, access, split):
    text = "\n" * (CHUNK - 1) + split + "end"
    page(text.encode())
    assert reading.read(access, "f") == text.replace("\r", "")


def test_limits_and_the_ends_of_a_file(page):
    assert page(b"")["text"] == "f is empty."
    assert page(b"a\nb\nc\n", 2, 1)["text"] == "2\tb\n\n(Lines 2-2 of 3. Read on with offset=3.)"
    assert page(b"a\nb\n", 2, 1)["text"] == "2\tb"
    assert page(b"x\n" * 3000, None, 9999)["text"].endswith("(Lines 1-2000 of 3000. Read on with offset=2001.)")
    with pytest.raises(Refusal, match="last line is 2"):
        page(b"a\nb", 3)
    with pytest.raises(Refusal, match="start at 1"):
        page(b"a", -1)


def test_one_huge_line_takes_little_memory(tmp_path, access):
    (tmp_path / "f").write_bytes(b"x" * 40_000_000 + b"\nlast")
    tracemalloc.start()
    text = reading.page(access, "f", None, None)["text"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert text == f"1\t{'x' * 2000}… [line cut]\n2\tlast"
    assert peak < 1_000_000
    with pytest.raises(Refusal, match="too large"):
        reading.read(access, "f")


def test_a_binary_file_is_named(page, access):
    assert page(b"\x7fELF\2\1\1" + bytes(100))["text"].startswith("f is a binary file (application/x-elf) of 107 bytes")
    assert "binary" in page(b"".join(struct.pack("<H", number) for number in range(200)))["text"]
    with pytest.raises(Refusal, match="f is a binary file"):
        reading.read(access, "f")


@pytest.mark.parametrize(
    ("path", "message"),
    [
        (".", "is a folder"),
        ("pipe", "is a named pipe"),
        ("/dev/zero", "is a device"),
        ("loop", "loop of symbolic links"),
        ("src/Main.js", r"Did you mean src/main.py\?"),
        ("srcs/main.py", r"Did you mean src/main.py\?"),
        ("src/main.py/x", "does not exist"),
        ("secrets", "does not exist.$"),
        ("secret", "credentials"),
    ],
)
def test_what_is_no_file_gets_a_clear_answer(tmp_path, access, path, message):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "loop").symlink_to("loop")
    (tmp_path / "src").mkdir()
    (tmp_path / "src/main.py").touch()
    (tmp_path / "secret").touch()
    with pytest.raises(Refusal, match=message):
        reading.page(access, path, None, None)


def test_a_name_that_is_not_utf8_gives_valid_text(tmp_path, access):
    (tmp_path / "caf\udce9").touch()
    (tmp_path / "link").symlink_to("caf\udce9")
    result = reading.page(access, "link", None, None)
    assert (result["path"], result["text"]) == (f"{tmp_path}/caf\\xe9", "caf\\xe9 is empty.")


@pytest.mark.parametrize(("kind", "data"), {"png": png(), "jpeg": JPEG, "gif": GIF, "webp": WEBP}.items())
def test_an_image_is_sent_only_whole(page, kind, data):
    assert page(data)["image"] == {"media_type": f"image/{kind}", "data": base64.b64encode(data).decode()}
    assert [length for length in range(len(data)) if page(data[:length])["image"]] == []


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (png(8001), "8000 at most"),
        (png() + bytes(4_000_000), "over the limit"),
        (png(5, 5, rows=4), "damaged"),
        (png().replace(b"IDATx", b"IDATy"), "damaged"),
        (GIF[:-1] + GIF[19:], "animated"),
    ],
    ids=["wide", "heavy", "short of pixels", "bad checksum", "animated"],
)
def test_an_image_that_a_vendor_would_reject_is_described(page, data, reason):
    result = page(data)
    assert result["image"] is None and reason in result["text"]


def test_reading_utf8_loads_no_detector():
    code = f"""
import sys
from callboard.actors.plugins.world.core import access, reading, search, writing
reading.page(access.Access("/", "/"), {__file__!r}, None, None)
print(sorted({{"chardet", "subprocess", "trio"}} & sys.modules.keys()))"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
