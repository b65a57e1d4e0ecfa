"""Writing a file whole or not at all."""

import errno
import os
import re
import stat
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

StrPath = str | os.PathLike[str]


@contextmanager
def _naming(path: StrPath) -> Iterator[None]:
    """Name the user's path in an error, in place of a temporary file's."""
    try:
        yield
    except OSError as error:
        message = f"Could not write {path}: {error.strerror}. Any earlier file there is unchanged."
        raise OSError(error.errno, message) from error


def _target(path: StrPath) -> Path:
    """The file that `path` leads to. Renaming could replace anything, so this refuses what `open` would not."""
    target = Path(path).expanduser().resolve()
    if target.exists() and not target.is_file():
        raise OSError(errno.EEXIST, "it is a folder or a device")
    if target.exists() and not os.access(target, os.W_OK):
        raise OSError(errno.EACCES, "it is read-only")
    return target


def require_writable(path: StrPath) -> None:
    """Raise now the error that writing to `path` would raise after a long job. Nothing is left behind."""
    with _naming(path):
        nearest = next(folder for folder in _target(path).parents if folder.exists())
        with tempfile.NamedTemporaryFile(dir=nearest):
            pass


def _drafts(target: Path) -> list[Path]:
    """The temporary files that other writers have begun for `target`."""
    pattern = re.compile(rf"\.{re.escape(target.name)}\.[0-9a-f]{{8}}\.tmp")
    return [target.with_name(name) for name in os.listdir(target.parent) if pattern.fullmatch(name)]


def _write_draft(draft: Path, content: bytes, target: Path) -> None:
    """Create `draft`, at no time more open to others than the `target` that it will replace."""
    earlier = target.stat() if target.exists() else None
    first_mode = 0o666 if earlier is None else 0o600
    with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, first_mode)) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    if earlier is None:
        return
    mode = stat.S_IMODE(earlier.st_mode)
    if os.name == "posix":
        with suppress(PermissionError):  # only root can give a file away
            os.chown(draft, earlier.st_uid, -1)
        try:
            os.chown(draft, -1, earlier.st_gid)
        except PermissionError:
            mode &= ~stat.S_IRWXG  # those rights were meant for another group
    draft.chmod(mode)


def write_atomically(path: StrPath, content: bytes) -> None:
    """Replace `path` with `content`, and keep its permissions.

    A crash or a full disk leaves an earlier file as it was. The next write removes what a killed one left.
    """
    with _naming(path):
        target = _target(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        while True:
            draft = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.tmp")
            try:
                _write_draft(draft, content, target)
                draft.replace(target)
                break
            except FileNotFoundError as error:
                # A writer that finished first has taken this draft for a leftover.
                if error.filename != str(draft) or not target.exists():
                    raise
            finally:
                draft.unlink(missing_ok=True)
    with suppress(OSError):  # the file is safe, whatever becomes of the leftovers
        for leftover in _drafts(target):
            leftover.unlink(missing_ok=True)
