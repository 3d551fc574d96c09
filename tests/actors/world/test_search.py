import os
import random
import select
import shutil
import subprocess
import sys

import pytest

from callboard.actors.plugins.world.core import search
from callboard.actors.plugins.world.core.access import Access, Refusal


def require_ripgrep():
    if not shutil.which("rg"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("ripgrep is not installed")


def fill(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)


@pytest.fixture(params=["ripgrep", "python"])
def access(request, tmp_path, monkeypatch):
    if request.param == "ripgrep":
        require_ripgrep()
        monkeypatch.setattr(search.Tree, "files", None)  # or a fault in calling ripgrep would go unseen
    else:
        monkeypatch.setenv("PATH", "")
    return Access(str(tmp_path), "/nowhere", hidden=[str(tmp_path / "a [1]/keys"), str(tmp_path / "token")])


def listed(access, pattern="**", path=None):
    """The files that glob finds, which are also those that grep searches."""
    paths = [row for row in search.glob(access, pattern, path).split("\n") if ".gitignore" not in row]
    assert [row[:-4] for row in search.grep(access, "^x$", path, pattern).split("\n") if row.endswith(":1:x")] == paths
    return paths


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("*.py", ["-a.py", ".hid/h.py", "src/b.py", "src/deep/c.py"]),
        ("-a.py", ["-a.py"]),
        ("./*.py", ["-a.py"]),
        ("src/*.py", ["src/b.py"]),
        ("src/**/*.{py,ts}", ["src/b.py", "src/d.ts", "src/deep/c.py"]),
        ("{src/deep,.hid}/?.py", [".hid/h.py", "src/deep/c.py"]),
        ("src/{d.{ts,js},b.py}", ["src/b.py", "src/d.ts"]),
        ("src/[!a-c].*", ["src/d.ts"]),
        ("src/deep/", ["src/deep/c.py"]),
        (r"\[id\].js", ["[id].js"]),
        ("CWD/src/*.ts", ["src/d.ts"]),
        ("*.rs", []),
    ],
)
def test_patterns(tmp_path, access, pattern, expected):
    names = ["-a.py", ".hid/h.py", ".git/g.py", "src/b.py", "src/d.ts", "src/deep/c.py", "[id].js"]
    fill(tmp_path, dict.fromkeys(names, "x"))
    assert listed(access, pattern.replace("CWD", str(tmp_path))) == expected


@pytest.mark.parametrize("repository", [False, True])
def test_gitignore_holds_unless_the_path_is_named(tmp_path, access, repository):
    names = ["a.log", "keep.log", "build/out.js", "cache/c", "src/b.log", "src/gen/g", "src/t.tmp", "src/ok", "env/e"]
    fill(tmp_path, dict.fromkeys(names + [".git/HEAD"] * repository, "x"))
    rules = "*.log\r\n!keep.log\r\nbuild/\r\n/src/gen\r\ncache/*\r\n"
    fill(tmp_path, {".gitignore": rules, "src/.gitignore": "*.tmp", "env/.gitignore": "*"})
    assert listed(access) == ["keep.log", "src/ok"]
    assert listed(access, "*.log") == ["keep.log"]
    assert listed(access, "build/*") == []
    assert listed(access, path="src") == ["src/ok"]
    fill(tmp_path, {".gitignore": rules + "src/*/*/no", "src/a/b/no": "x", "src/a/b/c/no": "x"})
    assert listed(access, "no", "src") == ["src/a/b/c/no"]
    for name in ["build/out.js", "cache/c", "src/gen/g", "env/e"]:
        assert listed(access, path=os.path.dirname(name)) == [name]
    assert search.grep(access, "x", "a.log", None) == "a.log:1:x"


def test_a_gitignore_does_not_reach_into_a_repository(tmp_path, access):
    fill(tmp_path, {".gitignore": "*.py", "project/.git/HEAD": "x", "project/a.py": "x"})
    assert listed(access, path="project") == ["project/a.py"]


def test_secrets_links_and_pipes_are_passed_over(tmp_path, access):
    fill(tmp_path, dict.fromkeys(["a [1]/keys/id", "a [1]/keys.txt", "token", "b/token"], "x"))
    (tmp_path / "to-folder").symlink_to("a [1]/keys")
    (tmp_path / "to-file").symlink_to("token")
    os.mkfifo(tmp_path / "pipe")
    assert listed(access) == ["a [1]/keys.txt", "b/token"]
    with pytest.raises(Refusal, match="credentials"):
        search.glob(access, "*", "to-folder")
    assert listed(access, "../a*/keys/*", "b") == []
    with pytest.raises(Refusal, match="named pipe"):
        search.grep(access, "x", "pipe", None)


def test_paths_are_valid_text_and_absolute_outside_the_workspace(tmp_path, access):
    fill(tmp_path, {"in/caf\udce9": "x", "in/two\n\nlines": "x", "out/a": "x"})
    inside = Access(str(tmp_path / "in"), "/nowhere")
    assert listed(inside) == ["caf\\xe9", "two\\n\\nlines"]
    assert listed(inside, "../out/*") == listed(inside, f"{tmp_path}/out/*") == [f"{tmp_path}/out/a"]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("--flag", ["crlf:1:--flag"]),
        ("end$", ["bom:1:first end", "crlf:3:the end", "wide:2:wide end"]),
        ("^first", ["bom:1:first end"]),
        ("^$", ["crlf:2:"]),
        (r"flag\s+the", []),
        ("(?i)CAFÉ", ["plain:1:café"]),
        ("[[:digit:]]{2}", ['plain:2:<a href="/42">']),
        (r"\<a href\=\"\/", ['plain:2:<a href="/42">']),
        ("legacy", ["legacy:1:legacy \ufffd"]),
        ("needle", [f"long:1:{'é' * 500}…"]),
    ],
)
def test_matches(tmp_path, access, monkeypatch, pattern, expected):
    files = {
        "crlf": "--flag\r\n\r\nthe end\r\n",
        "bom": "\ufefffirst end\n",
        "wide": "a\nwide end\n".encode("utf-16"),
        "plain": 'café\n<a href="/42">',
        "legacy": b"legacy \xe9\n",
        "binary": b"the end\n\0",
        "long": "é" * 100_000 + "needle\n",
        "config": "--invert-match\n",
    }
    fill(tmp_path, files)
    monkeypatch.setenv("RIPGREP_CONFIG_PATH", str(tmp_path / "config"))
    rows = search.grep(access, pattern, None, None).split("\n")
    assert rows == expected if expected else rows[0].startswith("No matches")
    for row in expected:
        assert search.grep(access, pattern, row.partition(":")[0], None) == row


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("src/[id].tsx", ["src/[id].tsx"]),
        ("[[...slug]]/*.{js,ts}", ["[[...slug]]/p.js"]),
        ("{{name}}.py", ["{{name}}.py"]),
        ("a,b.md", ["a,b.md"]),
        ("*.ts,*.tsx", ["src/[id].tsx", "src/a.ts"]),
        ("*.{js,md}, ./src/*.ts,", ["[[...slug]]/p.js", "a,b.md", "src/a.ts"]),
        ("src/,!*.ts", ["src/[id].tsx"]),
        ("!src/,!*.js", ["a,b.md", "{{name}}.py"]),
    ],
)
def test_a_pattern_may_be_a_list_or_a_very_name(tmp_path, access, pattern, expected):
    fill(tmp_path, dict.fromkeys(["src/[id].tsx", "src/a.ts", "[[...slug]]/p.js", "{{name}}.py", "a,b.md"], "x"))
    assert listed(access, pattern) == expected


def test_include_can_exclude(tmp_path, access):
    fill(tmp_path, {"a.py": "x", "a.md": "x"})
    assert search.grep(access, "x", None, "!*.md") == "a.py:1:x"


def test_results_are_cut_in_order_with_a_note(tmp_path, access):
    fill(tmp_path, {f"{number // 30:02}/{number:03}": "x\n" * 20 for number in range(400)})
    paths, note = search.glob(access, "*", None).split("\n\n")
    assert paths.split() == [f"{number // 30:02}/{number:03}" for number in range(100)] and "100 of 400" in note
    rows, note = search.grep(access, "x", None, None).split("\n\n")
    assert rows.split() == [f"00/{at // 20:03}:{at % 20 + 1}:x" for at in range(250)] and "first 250" in note


def test_line_numbers_hold_across_a_large_file(tmp_path, access):
    fill(tmp_path, {"f": "".join(f"row {number}\r\n" for number in range(1, 60_000))})
    assert search.grep(access, r" \d0000$", None, None).split("\n") == [f"f:{n}0000:row {n}0000" for n in range(1, 6)]


def test_what_ripgrep_rejects_is_tried_in_python(tmp_path):
    fill(tmp_path, {"f": "ab\nac\nf() {\n"})
    access = Access(str(tmp_path), "/nowhere")
    assert search.grep(access, "a(?!b)", None, None) == "f:2:ac"
    assert search.grep(access, r"\) {", None, None) == "f:3:f() {"
    with pytest.raises(Refusal, match=r"not a valid regular expression: missing \).*backslash"):
        search.grep(access, "f(", None, None)
    with pytest.raises(Refusal, match="does not exist"):
        search.grep(access, "f", "gone", None)


def test_a_search_that_runs_out_of_time_gives_what_it_has(tmp_path, monkeypatch):
    fill(tmp_path, {"a": "ab\n", "b": "a" * 100})
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(search, "TIME_LIMIT", 0.5)
    assert search.grep(Access(str(tmp_path), "/nowhere"), "(a+)+b", None, None).startswith("a:1:ab\n\n(The search stop")


def test_ripgrep_ends_with_the_worker(tmp_path):
    os.mkfifo(tmp_path / "alive")
    fill(tmp_path, {"rg": f"#!/bin/sh\nexec 3>alive\necho >&3\nexec {shutil.which('sleep')} 60\n"})
    (tmp_path / "rg").chmod(0o755)
    code = f"import {search.__name__} as s; s.grep(s.Access({str(tmp_path)!r}, ''), 'x', None, None)"
    with (
        subprocess.Popen([sys.executable, "-c", code], env={**os.environ, "PATH": str(tmp_path)}) as worker,
        open(tmp_path / "alive", "rb", buffering=0) as alive,
    ):
        alive.read(1)
        worker.kill()
        assert select.select([alive], [], [], 20)[0] and alive.read(1) == b""


@pytest.mark.parametrize("seed", range(25))
def test_random_trees_give_one_answer_with_and_without_ripgrep(tmp_path, monkeypatch, seed):
    require_ripgrep()
    rng = random.Random(seed)
    folders = ["/".join(rng.choices(["a", "b", "a.d", ".c"], k=rng.randrange(4))) or "." for _ in range(12)]
    fill(tmp_path, {f"{folder}/{rng.choice(['x.py', 'y.log', 'z'])}": "x" for folder in folders * 3})
    rules = ["*.log", "a", "b/", "/a", "a/b", "a/*", "**/b/z", "a/**", "a/**/z", "/*.py", "*", "*/", "?.py", "[ab]"]
    for folder in [".", *rng.sample(folders, 3)]:
        fill(tmp_path, {f"{folder}/.gitignore": "\n".join(rng.choice(["", "", "!"]) + r for r in rng.sample(rules, 3))})
    # Versions of ripgrep disagree on a repository that lies under a .gitignore of no repository.
    fill(tmp_path, {f"{folder}/.git/HEAD": "" for folder in [".", *folders][: rng.randrange(4)]})
    access = Access(str(tmp_path), "/nowhere")
    with_ripgrep = [search.glob(access, "*", folder) for folder in [".", *folders[:4]]]
    monkeypatch.setenv("PATH", "")
    assert [search.glob(access, "*", folder) for folder in [".", *folders[:4]]] == with_ripgrep
