"""Writing a file whole or not at all."""

import os
import uuid
from pathlib import Path

StrPath = str | os.PathLike[str]


def write_atomically(path: StrPath, content: bytes) -> None:
    """Replace `path` with `content`. A crash or a full disk leaves an earlier file as it was."""
    target = Path(path).expanduser().resolve()
    draft = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        message = f"Could not write {path}: {error.strerror}. Any earlier file there is unchanged."
        raise OSError(error.errno, message) from error
    finally:
        if draft.exists():
            draft.unlink()
