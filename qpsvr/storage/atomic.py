"""Write a file so that a crash or a full disk leaves the old one whole, and nothing else behind."""

from __future__ import annotations

import errno
import os
import secrets
import stat
import sys
import zlib
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO


def write_atomically(path: str | os.PathLike[str], content: bytes) -> None:
    """A link is followed, and an existing file keeps its permissions. Errors name ``path``."""
    path = Path(path)
    if path.exists() and not path.is_file():  # A device or a pipe has no old content to keep.
        path.write_bytes(content)
        return
    target = path.resolve()
    # The target's own name may be as long as a name can be.
    prefix = f".{zlib.crc32(os.fsencode(target.name)):08x}"
    temporary = target.with_name(f"{prefix}{secrets.token_hex(8)}.partial")
    try:
        if target.exists() and not os.access(target, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        for leftover in target.parent.glob(f"{prefix}*.partial"):
            _remove_if_abandoned(leftover)
        nameless = _nameless_file(target.parent)
        with nameless or temporary.open("xb") as file:
            _lock(file)
            written = Path(f"/proc/self/fd/{file.fileno()}") if nameless else temporary
            if target.exists():
                written.chmod(stat.S_IMODE(target.stat().st_mode))
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
            if nameless:
                # Given any folder's descriptor, Python follows the link in /proc to the file itself.
                os.link(written, temporary, src_dir_fd=file.fileno())
            if sys.platform == "win32":  # It cannot rename an open file.
                file.close()
            temporary.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        if temporary.exists():
            temporary.unlink()


def _nameless_file(folder: Path) -> BinaryIO | None:
    """A file that vanishes if the process is killed, where the system has such files."""
    if sys.platform == "linux" and Path("/proc/self/fd").is_dir():
        with suppress(OSError):
            return os.fdopen(os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
    return None


def _lock(file: BinaryIO) -> bool:
    """Mark a file as in use until it is closed. False if another writer has it. Windows does this itself."""
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return False
    return True


def _remove_if_abandoned(leftover: Path) -> None:
    """What a killed save of the same file left."""
    with suppress(OSError):
        with leftover.open("r+b") as file:
            abandoned = _lock(file)
        if abandoned:
            leftover.unlink()
