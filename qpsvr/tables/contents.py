"""A file's bytes, unpacked and within the size limit, and which kind of file they are."""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from pathlib import Path
from typing import Any

MAX_FILE_BYTES = 2**28
ZIP_SIGNATURE = b"PK\x03\x04"
#: How each kind of file begins.
_SIGNATURES = {
    "gzip": rb"\x1f\x8b\x08",
    "bzip2": rb"BZh\d(1AY&SY|\x17rE8P)",
    "xz": rb"\xfd7zXZ\0",
    "zip": rb"PK(\x03\x04|\x05\x06)",
    "xls": rb"\xd0\xcf\x11\xe0",
    "Parquet": rb"PAR1[\0-\x1f]",
    "tar": rb".{257}ustar",
    "7z": rb"7z\xbc\xaf",
    "RAR": rb"Rar!\x1a",
    "Zstandard": rb"\x28\xb5\x2f\xfd",
    "PDF": rb"%PDF-",
    "HDF5": rb"\x89HDF",
    "MATLAB": rb"MATLAB \d\.\d MAT-file",
    "NumPy": rb"\x93NUMPY",
    "pickle": rb"\x80[\x02-\x05]",
    "Feather": rb"ARROW1\0",
    "SQLite": rb"SQLite format 3",
    "R data": rb"RD[XA][23]\n|X\n\0\0",
    "SPSS": rb"\$FL[23]",
    "Stata": rb"<stata_dta>|[q-s][\x01\x02]\x01\0",
    "SAS": rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}",
    "JSON": rb"(\xef\xbb\xbf)?\s*((\[\s*)?\{\s*\"|\[\s*\[)",
    "HTML or XML": rb"(\xef\xbb\xbf)?\s*<(\?xml|(?i:!doctype|html|table))",
}
#: Formats that are zip archives, by a member that each has.
_MEMBERS = {
    "xl/workbook.xml": "xlsx",
    "xl/workbook.bin": "xlsb",
    "content.xml": "OpenDocument",
    "word/document.xml": "Word",
    "model.json": "qpsvr model",
}
_OPENERS: dict[str, Any] = {"gzip": gzip.open, "bzip2": bz2.open, "xz": lzma.open}


class Refusal(ValueError):
    """About a file that is whole, so that it is not reported as damage."""


def read_contents(path: Path) -> tuple[bytes, str]:
    """The bytes and their kind: "text", "xlsx", "xls" or "Parquet". Raises ``ValueError`` for any other."""
    with path.open("rb") as file:
        check_size(path.stat().st_size, "is")
        content = file.read(MAX_FILE_BYTES + 1)  # A pipe states no size.
    check_size(len(content), "is")
    kind = "xlsx or zip"  # Telling which may be what fails.
    try:
        if (kind := _kind_of(content)) in (*_OPENERS, "zip"):
            with _OPENERS.get(kind, _only_member)(io.BytesIO(content)) as file:
                content = file.read(MAX_FILE_BYTES + 1)
            check_size(len(content), "unpacks to")
            kind = _kind_of(content)
    except (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise ValueError(f"The file is not a readable {kind} file ({error}).") from None
    if kind not in ("text", "xlsx", "xls", "Parquet"):
        raise ValueError(
            f"The file is in the {kind} format, which qpsvr does not read. Save its table as CSV."
        )
    return content, kind


def check_size(size: int, verb: str) -> None:
    if size > MAX_FILE_BYTES:
        raise Refusal(f"The file {verb} more than the limit of {MAX_FILE_BYTES >> 20} MiB.")


def _kind_of(content: bytes) -> str:
    kind = next(
        (kind for kind, start in _SIGNATURES.items() if re.match(start, content[:512], re.DOTALL)), "text"
    )
    if kind == "zip":
        members = zipfile.ZipFile(io.BytesIO(content)).infolist()
        check_size(sum(member.file_size for member in members), "unpacks to")
        return next((_MEMBERS[member.filename] for member in members if member.filename in _MEMBERS), kind)
    return kind


def _only_member(file: io.BytesIO) -> Any:
    archive = zipfile.ZipFile(file)
    names = [name for name in archive.namelist() if not re.search(r"/$|(^|/)(\.|__MACOSX/)", name)]
    if len(names) != 1:
        raise ValueError(f"The zip archive must hold one file, but holds {names[:8] or 'none'}. Unpack it.")
    return archive.open(names[0])
