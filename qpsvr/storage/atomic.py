"""Write a file so that a crash or a full disk leaves the old one whole."""

from __future__ import annotations

import errno
import os
import secrets
import stat
from pathlib import Path


def write_atomically(path: str | os.PathLike[str], content: bytes) -> None:
    """A link is followed, and an existing file keeps its permissions. Errors name ``path``."""
    path = Path(path)
    if path.exists() and not path.is_file():  # A device or a pipe has no old content to keep.
        path.write_bytes(content)
        return
    target = path.resolve()
    temporary = target.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        if target.exists() and not os.access(target, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        with temporary.open("xb") as file:
            if target.exists():
                temporary.chmod(stat.S_IMODE(target.stat().st_mode))
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        if temporary.exists():
            temporary.unlink()
