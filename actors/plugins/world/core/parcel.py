"""What is sent to a far machine that has only Python: this package, and the libraries that it may import."""

import base64
import hashlib
import importlib.util
import io
import zipfile
from pathlib import Path

from callboard.actors import images

PYTHON_OPTIONS = ["-I", "-S", "-X", "utf8", "-q", "-i"]
"""Python then runs its input a line at a time. No word here means anything to a shell, as ssh has at its far end."""
MARK = b"callboard-far-end "
_LIBRARIES = ("chardet", "pyte", "wcwidth")

# It runs before any of the rest is there, and on whatever Python it finds.
_OPENER = """
import os, sys
def say(what):
    os.write(1, b"\\n" + MARK + what.encode("utf-8", "replace") + b"\\n")
try:
    if sys.version_info < (3, 11) or sys.platform != "linux":
        found = sys.version.split()[0], sys.platform
        raise RuntimeError("it needs Python 3.11 or later on Linux, and has %s on %s" % found)
    code = os.path.join(os.path.expanduser(HOME), "scratch", "code-" + DIGEST)
    if not os.path.isdir(code):
        import base64, io, shutil, tempfile, zipfile
        os.makedirs(os.path.expanduser(HOME), 0o700, exist_ok=True)
        os.makedirs(os.path.dirname(code), 0o700, exist_ok=True)
        say("need")
        data = b""
        while not data.endswith(b".\\n"):
            data += os.read(0, 1 << 20) or sys.exit()
        staged = tempfile.mkdtemp(dir=os.path.dirname(code))
        zipfile.ZipFile(io.BytesIO(base64.b64decode(data[:-2]))).extractall(staged)
        try:
            os.rename(staged, code)
        except OSError:  # another link was quicker
            shutil.rmtree(staged)
    sys.path.insert(0, code)
    from callboard.actors.plugins.world.core import far
    far.main(code, SETTINGS, say)
except BaseException as error:
    say("failed " + " ".join(str(error).split()))
os._exit(1)
"""


def _files() -> dict[str, bytes]:
    """Without compiled modules, which suit only this machine. Each library has the same in Python."""
    package = (__package__ or "").split(".")
    files = {"/".join([*package[:depth], "__init__.py"]): b"" for depth in range(1, len(package))}
    files["callboard/actors/images.py"] = Path(images.__file__).read_bytes()
    roots = {"/".join(package): Path(__file__).parent}
    roots |= {
        name: Path(spec.origin).parent
        for name in _LIBRARIES
        if (spec := importlib.util.find_spec(name)) and spec.origin
    }
    for name, root in roots.items():
        for path in sorted(root.rglob("*")):
            if path.suffix not in (".pyc", ".so") and path.is_file():
                files[f"{name}/{path.relative_to(root)}"] = path.read_bytes()
    return files


class Parcel:
    def __init__(self) -> None:
        self._files = _files()

    def opener(self, home: str, settings: str) -> bytes:
        """One line. The far end answers `need`, `ready` or `failed`."""
        digest = hashlib.sha256(b"\0".join(it for name, data in self._files.items() for it in (name.encode(), data)))
        source = f"MARK, HOME, DIGEST, SETTINGS = {(MARK, home, digest.hexdigest()[:24], settings)!a}\n{_OPENER}"
        return b"exec(__import__('base64').b64decode('%b'))\n" % base64.b64encode(source.encode())

    def contents(self) -> bytes:
        with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for name, data in self._files.items():
                archive.writestr(name, data)
        return base64.encodebytes(packed.getvalue()) + b".\n"
