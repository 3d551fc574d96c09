import errno
import fcntl
import itertools
import os
import random
import re
import signal
import threading

import pytest

from callboard.actors.plugins.world.core import diffs, reading, writing
from callboard.actors.plugins.world.core.access import Access, Refusal
from callboard.actors.plugins.world.core.opening import HASHED

WORDS = {
    "utf-8": "naïve 日本語 🙂",
    "cp1252": "Müller, Größe “für” 5 €",
    "cp1251": "Чтение файла настроек",
    "cp932": "設定ファイルを表示するソフト",
    "gbk": "请输入用户名和密码",
    **{f"utf-{bits}-{end}": "café 🙂 ਊ" for bits in (16, 32) for end in ("le", "be")},
}


class Desk:
    """One file, and a model that remembers what it has seen."""

    def __init__(self, folder):
        self.folder, self.file, self.scratch = folder / "work", folder / "work/f", folder / "scratch"
        self.folder.mkdir(parents=True)
        self.access = Access(str(self.folder), str(self.scratch), [str(self.folder)])
        self.seen, self.tokens = {}, map(str, itertools.count())

    def note(self, result):
        self.seen[result["path"]] = result["stamp"]
        return result

    def given(self, data):
        self.file.write_bytes(data)
        self.note(reading.page(self.access, "f", None, 1))

    def edit(self, old, new, replace_all=False, path="f"):
        return self.note(writing.edit(self.access, path, old, new, replace_all, self.seen, next(self.tokens)))

    def write(self, content, path="f"):
        return self.note(writing.write(self.access, path, content, self.seen, next(self.tokens)))


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a\r\nb\r\n", "a", "a\nx", b"a\r\nx\r\nb\r\n"),
        (b"a\nb\r\nc\n", "b\n", "b\nx\n", b"a\nb\r\nx\r\nc\n"),
        (b"a\r\nb\nc\r\n", "b", "x\nb", b"a\r\nx\nb\nc\r\n"),
        (b"a\r\nb\nc\r\nd\n", "a\nb\nc\nd", "A\nb\nc\nD", b"A\r\nb\nc\r\nD\n"),
        (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
        (b"a\r\nb\r\n", "\nb", "", b"a\r\n"),
        (b"a\r\nb\r\n", "a\r\nb", "x\r\ny\r\nz", b"x\r\ny\r\nz\r\n"),
        (b"a\rb\r", "a\nb", "a\nx\nb", b"a\rx\rb\r"),
        (b"\xef\xbb\xbfa\n", "a", "b", b"\xef\xbb\xbfb\n"),
        (b"\xff\xfea\0\n\0\n", "a", "b", b"\xff\xfeb\0\n\0\n"),
        ("日本語です\n".encode() + b"\xff a", "a", "é", "日本語です\n".encode() + b"\xff \xc3\xa9"),
        ("é ü\n".encode() + b"\xe9 a", "a", "é", "é ü\n".encode() + b"\xe9 \xc3\xa9"),
        ("é\n".encode() + b"\xe9 a", "a", "é", "é\n".encode() + b"\xe9 \xc3\xa9"),
        (b'price = "\xa35"\n', "£5", "£5 or £6", b'price = "\xa35 or \xa36"\n'),
        (b"caf\xe9\n", "café", "café è à", b"caf\xe9 \xe8 \xe0\n"),
        (b"M\xfcller\n", "Müller", "Müller è à", b"M\xfcller \xe8 \xe0\n"),
    ],
)
def test_an_edit_follows_the_file(desk, before, old, new, after):
    desk.given(before)
    desk.edit(old, new)
    assert desk.file.read_bytes() == after


def test_half_of_a_two_byte_character_is_no_match_and_rare_spellings_survive(desk):
    text = WORDS["cp932"].encode("cp932") * 3 + b"\x87\x90\n"  # 表 ends in the byte of a backslash
    desk.given(text + b"a\\b\n")
    assert desk.edit("\\", "/", replace_all=True)["replacements"] == 1
    assert desk.file.read_bytes() == text + b"a/b\n"


@pytest.mark.parametrize("codec", WORDS)
def test_an_edit_touches_no_other_byte(desk, codec):
    rng = random.Random(codec)
    for _ in range(40):
        ends = rng.choice([["\n"], ["\r\n"], ["\n", "\r\n"]])
        lines = [f"{number} {WORDS[codec]} {number};" for number in range(12)]
        units = [unit for line in lines for unit in [*line, rng.choice(ends)]][: rng.choice([None, -1])]
        bom = "\ufeff" if codec.startswith("utf") and rng.random() < 0.5 else ""
        text = "".join(unit[-1] for unit in units)
        start = rng.randrange(len(units) - 40)
        end = rng.randrange(start + 35, len(units) + 1)
        cut = rng.randrange(start, end)
        new = rng.choice([text[start:cut], ""]) + rng.choice(["@", "@\n@", "\n@\n", WORDS[codec] + "@"])
        new += rng.choice([text[cut:end], ""])
        desk.given((bom + "".join(units)).encode(codec))
        desk.edit(text[start:end], new)
        after = desk.file.read_bytes()
        assert after.startswith((bom + "".join(units[:start])).encode(codec))
        assert after.endswith("".join(units[end:]).encode(codec))
        assert after.decode(codec).replace("\r\n", "\n") == bom + text[:start] + new + text[end:]
        assert set(re.findall("\r?\n", after.decode(codec))) <= set(ends)


def test_replace_all_gives_each_place_its_own_line_end(desk):
    desk.given(b"x\r\nx\nx\r\n")
    assert desk.edit("x", "y\nz", replace_all=True)["replacements"] == 3
    assert desk.file.read_bytes() == b"y\r\nz\r\ny\nz\ny\r\nz\r\n"


@pytest.mark.parametrize(
    ("old", "message"),
    [
        ("total", "2 times, at lines 2, 3. Add"),
        ("aa", "2 times, at line 4"),
        ("    total = 1\n    return total", "only in whitespace.*\n2\t\ttotal = 1\n3\t\treturn total$"),
        ("2\t\ttotal = 1\n3\t\treturn", "Leave out the line numbers"),
        ("def compute():\n\ttotal = 2", "nearest text is:\n1\tdef compute.*\n2\t\ttotal = 1$"),
        ("def compote():", "nearest text is:\n1\tdef compute"),
        ("aaa\n", "no final newline"),
        ("unheard of", "Read the file again"),
        ("", "is empty"),
        ("new", "are the same"),
        ("\ud83d", "surrogate"),
    ],
)
def test_a_failed_match_says_what_to_try(desk, old, message):
    desk.given(data := b"def compute():\r\n\ttotal = 1\r\n\treturn total\r\naaa")
    with pytest.raises(Refusal, match=message):
        desk.edit(old, "new")
    assert desk.file.read_bytes() == data


@pytest.mark.parametrize("padding", [0, HASHED])
def test_a_file_must_have_been_read_as_it_is(desk, padding):
    desk.file.write_bytes(b"a" + b"\n" * padding)
    with pytest.raises(Refusal, match="has not been read"):
        desk.write("b")
    desk.given(desk.file.read_bytes())
    desk.edit("a", "b")
    desk.edit("b", "c")
    desk.file.write_bytes(b"cc" + b"\n" * padding)
    with pytest.raises(Refusal, match="has changed since"):
        desk.edit("cc", "d")


@pytest.mark.parametrize(
    ("text", "old", "message"),
    [
        ("a long line that holds 5\xa0kg of text", "5 kg", "NO-BREAK SPACE where old_string has U.0020 SPACE"),
        ("5 kg", "5\xa0kg", "has U.0020 SPACE where old_string has U.00A0 NO-BREAK SPACE"),
        ("cafe\u0301", "café", "U.0301 COMBINING ACUTE ACCENT where old_string has U.00E9"),
        ("café", "cafe\u0301", "has U.00E9 .* where old_string has U.0065 .* U.0301"),
        ("a\u200bb", "ab", "has U.200B ZERO WIDTH SPACE"),
        ("it\u2019s", "it's", "has U.2019 RIGHT SINGLE QUOTATION MARK"),
        ("total = \u0441ount", "total = count", "has U.0441 CYRILLIC"),
    ],
)
def test_a_character_that_only_looks_the_same_is_named(desk, text, old, message):
    desk.given(f"ﬁrst ü\n{text}\n".encode())
    with pytest.raises(Refusal, match=f"{message}.*\n2\t{text}$"):
        desk.edit(old, "new")


def test_a_change_of_no_byte_is_refused_with_the_way_to_convert_line_ends(desk):
    desk.given(b"a\r\nb\r\n")
    with pytest.raises(Refusal, match=r"Nothing was changed.*sed -i"):
        desk.write("a\nb\n")
    for old, new in [("a\r\n", "a\n"), ("\r", "")]:
        with pytest.raises(Refusal, match="sed -i"):
            desk.edit(old, new, replace_all=True)
    desk.given(b"a\n")
    with pytest.raises(Refusal, match=r"f already has this content\.$"):
        desk.write("a\n")


def test_a_touch_is_no_change(desk):
    desk.given(b"a")
    os.utime(desk.file, (1, 1))
    assert desk.edit("a", "b")["replacements"] == 1


def test_a_change_made_during_the_write_is_not_overwritten(desk, monkeypatch):
    desk.given(b"a")
    monkeypatch.setattr(os, "fchmod", lambda *_: desk.file.write_bytes(b"theirs"))
    with pytest.raises(Refusal, match="just now"):
        desk.write("ours")
    assert desk.file.read_bytes() == b"theirs" and os.listdir(desk.folder) == ["f"]


@pytest.mark.parametrize(("codec", "bom"), [("utf-8", "\ufeff"), ("utf-16-be", "\ufeff"), ("cp1252", "")])
def test_write_keeps_the_encoding_and_line_ends(desk, codec, bom):
    desk.given(f"{bom}Müller, Größe\r\n".encode(codec))
    desk.write("für\nmich\r\n")
    assert desk.file.read_bytes() == f"{bom}für\r\nmich\r\n".encode(codec)


def test_text_that_the_encoding_cannot_hold_is_refused(desk):
    desk.given("Müller, Größe\n".encode("cp1252"))
    with pytest.raises(Refusal, match=r"guessed to be cp1252, which cannot hold '日'.*may be wrong"):
        desk.edit("Müller", "日本")


def test_a_preview_changes_nothing_and_a_new_file_gets_its_folders(desk):
    preview = writing.write(desk.access, "a/b/c", "x", {}, None)
    assert os.listdir(desk.folder) == [] and not desk.scratch.exists()
    change = desk.write("x", "a/b/c")
    assert change["created"] and (desk.folder / "a/b/c").read_text() == "x"
    assert change["diff"] == "--- /dev/null\n+++ b/a/b/c\n@@ -0,0 +1,1 @@\n+x\n\\ No newline at end of file\n"
    assert preview["diff"] == change["diff"]
    assert desk.scratch.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize(
    ("path", "message"),
    [("f", "read-only"), (".", "a folder"), ("new/", "a folder"), ("../out", "outside"), ("f/x", "f is not a folder")],
)
def test_what_may_not_be_written(desk, path, message):
    desk.given(b"a")
    desk.file.chmod(0o444)
    with pytest.raises(Refusal, match=message):
        desk.write("b", path)


@pytest.mark.parametrize("hard_link", [False, True])
def test_mode_owner_and_links_are_kept(desk, hard_link):
    desk.given(b"a long line")
    owner = (1234, 1235) if os.geteuid() == 0 else (os.getuid(), os.getgid())
    os.chown(desk.file, *owner)
    desk.file.chmod(0o751)
    (desk.folder / "soft").symlink_to("f")
    if hard_link:
        os.link(desk.file, desk.folder / "hard")
    desk.edit(" long", "", path="soft")
    status = desk.file.stat()
    assert (status.st_mode & 0o777, status.st_uid, status.st_gid) == (0o751, *owner)
    assert (desk.folder / "soft").is_symlink() and status.st_nlink == 1 + hard_link
    assert {path.read_bytes() for path in desk.folder.iterdir()} == {b"a line"}


def test_extended_attributes_are_kept(desk):
    desk.given(b"a")
    try:
        os.setxattr(desk.file, "user.colour", b"red")
    except OSError:
        pytest.skip("this file system has no extended attributes")
    desk.edit("a", "b")
    assert os.getxattr(desk.file, "user.colour") == b"red"


def test_a_file_that_cannot_be_renamed_over_is_written_in_place(desk, monkeypatch):
    def mounted(*_, **__):
        raise OSError(errno.EBUSY, "busy")

    desk.given(b"a")
    monkeypatch.setattr(os, "rename", mounted)
    desk.edit("a", "bb")
    assert desk.file.read_bytes() == b"bb" and os.listdir(desk.folder) == ["f"]


def sabotage(patch, step, fault, calls=("open", "mkdir", "pwrite", "ftruncate", "fchmod", "fsync", "rename", "unlink")):
    """Run `fault` in place of one system call. Writes are made short, so that it also falls inside them."""
    counter = itertools.count()

    def wrap(name, real):
        def call(*args, **options):
            if next(counter) == step:
                fault()
            return real(args[0], args[1][:3000], args[2]) if name == "pwrite" else real(*args, **options)

        return call

    for name in calls:
        patch(os, name, wrap(name, getattr(os, name)))


def killed_at(step, action):
    if (pid := os.fork()) == 0:
        try:
            sabotage(setattr, step, lambda: os.kill(os.getpid(), signal.SIGKILL))
            action()
        finally:
            os._exit(0)
    return os.WIFSIGNALED(os.waitpid(pid, 0)[1])


OLD = b"start\n" + b"".join(b"line %d\n" % number for number in range(900))


def prepared(folder, kind):
    """A desk, a change that would show if it were made twice, and its outcome."""
    desk = Desk(folder)
    if kind == "create":
        return desk, lambda: writing.write(desk.access, "f", OLD.decode(), {}, "token"), OLD
    desk.given(OLD)
    if kind != "rename":
        os.link(desk.file, folder / "link")
    old, new = ("line 1", "") if kind == "shrink in place" else ("start", "start" + "!" * 5000)
    after = OLD.replace(old.encode(), new.encode())
    return desk, lambda: writing.edit(desk.access, "f", old, new, True, desk.seen, "token"), after


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("kind", ["create", "rename", "grow in place", "shrink in place"])
def test_a_kill_at_any_step_is_settled_by_asking_again(tmp_path, kind):
    for step in itertools.count():
        desk, change, after = prepared(tmp_path / str(step), kind)
        killed = killed_at(step, change)
        if "in place" not in kind and desk.file.exists():
            assert desk.file.read_bytes() in (OLD, after)
        result = change()
        assert desk.file.read_bytes() == after and result["created"] == (kind == "create")
        assert result == change() and result["stamp"] == reading.page(desk.access, "f", 1, 1)["stamp"]
        assert os.listdir(desk.folder) == ["f"] and os.listdir(desk.scratch) == ["receipt"]
        if not killed:
            break
    assert step > 10


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("meddled", [False, True])
def test_the_next_write_finishes_a_torn_one_unless_someone_else_has_been_there(tmp_path, meddled):
    for step in itertools.count():
        desk, change, after = prepared(tmp_path / str(step), "grow in place")
        assert killed_at(step, change)
        if desk.file.read_bytes() != OLD:
            break
    if meddled:
        desk.file.write_bytes(after := OLD.upper())
        with pytest.raises(Refusal, match="neither"):
            change()
    desk.write("x", "other")
    assert desk.file.read_bytes() == after


@pytest.mark.parametrize("kind", ["rename", "grow in place", "shrink in place"])
def test_a_full_disk_at_any_step_leaves_the_old_file(tmp_path, kind):
    def full():
        raise OSError(errno.ENOSPC, "No space left on device")

    for step in itertools.count():
        desk, change, after = prepared(tmp_path / str(step), kind)
        with pytest.MonkeyPatch.context() as patch:
            sabotage(patch.setattr, step, full, ["pwrite"])
            try:
                change()
                break
            except Refusal as refusal:
                assert "was not changed: No space" in str(refusal)
        assert desk.file.read_bytes() == OLD
        assert os.listdir(desk.folder) == ["f"] and os.listdir(desk.scratch) == ["receipt"]
    assert step > 3 and desk.file.read_bytes() == after


def test_a_repeat_refuses_a_file_that_is_neither(tmp_path):
    desk, change, _ = prepared(tmp_path, "rename")
    change()
    desk.file.write_bytes(b"start again")
    with pytest.raises(Refusal, match="neither"):
        change()


def test_a_write_waits_for_an_earlier_worker(desk):
    desk.write("a")
    with open(desk.scratch / "receipt") as receipt:
        fcntl.flock(receipt, fcntl.LOCK_EX)
        (later := threading.Thread(target=desk.write, args=["b"])).start()
        later.join(0.05)
        assert desk.file.read_text() == "a"
    later.join()
    assert desk.file.read_text() == "b"


def patched(lines, diff):
    result, at = [], 0
    for row in diff.splitlines(keepends=True)[2:]:
        if hunk := re.match(r"@@ -(\d+),(\d+) \+(\d+),(\d+)", row):
            start = int(hunk[1]) - (hunk[2] != "0")
            assert start >= at
            result, at = result + lines[at:start], start
            assert len(result) == int(hunk[3]) - (hunk[4] != "0")
            continue
        if row[0] != "+":
            assert lines[at] == row[1:]
            at += 1
        result += [row[1:]] * (row[0] != "-")
    return result + lines[at:]


@pytest.mark.parametrize("seed", range(30))
def test_a_diff_turns_the_old_text_into_the_new(seed):
    rng = random.Random(seed)
    old = [rng.choice([f"{number}\n", f"{number}\n", "\n", "}\n"]) for number in range(rng.choice([0, 5, 50, 5000]))]
    new = old.copy()
    for _ in range(rng.choice([1, 3, 30])):
        at = rng.randint(0, len(new))
        new[at : at + rng.randrange(3)] = ["new\n"] * rng.randrange(3)
    assert patched(old, diffs.unified("f", "".join(old).encode(), "".join(new).encode())) == new


def test_a_diff_is_bounded(desk):
    desk.given(b"".join(b"%d %s\n" % (number, b"x" * 3000) for number in range(200)))
    diff = desk.edit(" ", "_", replace_all=True)["diff"]
    assert len(diff) < diffs.MAX_DIFF + 200 and diff.endswith(diffs.CUT)
