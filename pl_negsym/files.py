"""Writing a file whole or not at all.

The content goes to a *draft*, a hidden file in the same folder, which is then renamed. Renaming is atomic.
"""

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

_DRAFT_ID_DIGITS = 8  # hexadecimal ones, which keep two writers' drafts apart
_USUAL_MODE = 0o666  # what `open` gives a new file, before the umask
_OWNER_ONLY_MODE = 0o600


@contextmanager
def _errors_naming(path: StrPath) -> Iterator[None]:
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
    with _errors_naming(path):
        nearest_folder = next(folder for folder in _target(path).parents if folder.exists())
        with tempfile.NamedTemporaryFile(dir=nearest_folder):
            pass


def _new_draft(target: Path) -> Path:
    draft_id = uuid.uuid4().hex[:_DRAFT_ID_DIGITS]
    return target.with_name(f".{target.name}.{draft_id}.tmp")


def _existing_drafts(target: Path) -> list[Path]:
    """The drafts that other writers have begun for `target`."""
    pattern = re.compile(rf"\.{re.escape(target.name)}\.[0-9a-f]{{{_DRAFT_ID_DIGITS}}}\.tmp")
    return [target.with_name(name) for name in os.listdir(target.parent) if pattern.fullmatch(name)]


def _write_draft(draft: Path, content: bytes, target: Path) -> None:
    """Create `draft`, at no time more open to others than the `target` that it will replace."""
    earlier = target.stat() if target.exists() else None
    first_mode = _USUAL_MODE if earlier is None else _OWNER_ONLY_MODE
    with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, first_mode)) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    if earlier is not None:
        _copy_permissions(earlier, draft)


def _copy_permissions(earlier: os.stat_result, draft: Path) -> None:
    """Give `draft` the owner, the group and the mode of the earlier file, as far as this process may."""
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
    with _errors_naming(path):
        target = _target(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        while True:
            draft = _new_draft(target)
            try:
                _write_draft(draft, content, target)
                draft.replace(target)
                break
            except FileNotFoundError as error:
                # A writer that finished first may have removed this draft as a leftover. If so, try again.
                was_overtaken = error.filename == str(draft) and target.exists()
                if not was_overtaken:
                    raise
            finally:
                draft.unlink(missing_ok=True)
    with suppress(OSError):  # the file is safe, whatever becomes of the leftovers
        for leftover in _existing_drafts(target):
            leftover.unlink(missing_ok=True)
