"""Bytes by name in a folder that several processes may share. No failure here ever stops a compile."""

import hashlib
import os
import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import diskcache

from tilewright.errors import InputError
from tilewright.files import user_cache_folder

DEFAULT_MEGABYTES = 2048
SEAL_BYTES = hashlib.sha256().digest_size
WAITING_SECONDS = 10
"""For another process that is writing."""
_UNAVAILABLE = tuple(f"SQLITE_{x}" for x in ("BUSY", "LOCKED", "CANTOPEN", "READONLY", "FULL", "IOERR"))


def folder() -> Path | None:
    """Where the programs are kept, or None if the cache is off."""
    setting = os.environ.get("TILEWRIGHT_CACHE", "").strip()
    if setting.lower() == "off":
        return None
    try:
        return (Path(setting).expanduser() if setting else user_cache_folder()) / "tilewright-programs"
    except RuntimeError:  # there is no home folder
        return None


def get(path: Path, name: str) -> bytes | None:
    """What was put under the name, unless it has been evicted or damaged."""
    with _surviving_failure(path), _open(path) as store:
        stored = store.get(name)
        if stored and stored[:SEAL_BYTES] == _seal(name, data := stored[SEAL_BYTES:]):
            return bytes(data)
    return None


def put(path: Path, name: str, data: bytes) -> None:
    """Keep the data, and evict the entries that were used longest ago to make room for it."""
    room = _size_limit() - len(data)
    if room > 0:
        with _surviving_failure(path), _open(path) as store:
            store.size_limit = room
            store.cull()
            store.set(name, _seal(name, data) + data)


def _seal(name: str, data: bytes) -> bytes:
    digest = hashlib.sha256(name.encode())
    digest.update(data)
    return digest.digest()


def _size_limit() -> int:
    setting = os.environ.get("TILEWRIGHT_CACHE_MB", "").strip() or str(DEFAULT_MEGABYTES)
    if not setting.isdecimal():
        raise InputError(f"TILEWRIGHT_CACHE_MB must be a whole number of megabytes, not {setting!r}")
    return int(setting) * 2**20


class _BytesOnly(diskcache.Disk):
    """diskcache would unpickle an entry that says it is a pickle, and so run whatever is in it."""

    def fetch(self, mode: int, *arguments: Any) -> bytes | None:
        if mode not in (diskcache.core.MODE_RAW, diskcache.core.MODE_BINARY):
            return None
        value = super().fetch(mode, *arguments)
        return value if isinstance(value, bytes) else None


def _open(path: Path) -> diskcache.Cache:
    settings = {"eviction_policy": "least-recently-used", "cull_limit": 0}
    return diskcache.Cache(str(path), WAITING_SECONDS, _BytesOnly, **settings)


@contextmanager
def _surviving_failure(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        code = getattr(error, "sqlite_errorname", "")
        if not (isinstance(error, OSError | diskcache.Timeout) or code.startswith(_UNAVAILABLE)):
            shutil.rmtree(path, ignore_errors=True)  # its index is damaged, which can raise anything
        elif os.environ.get("TILEWRIGHT_CACHE"):  # somebody who has chosen the folder expects it to be used
            warnings.warn(f"cannot use the cache of programs in {path}: {error}", stacklevel=1)
