"""Locks that end with their process, also on a file system without flock, as many clusters have."""

import errno
from contextlib import suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLease, Timeout

LEASE_SECONDS = 30.0


def lock_for(path: Path) -> BaseFileLock:
    """Without flock, a lease that its holder keeps renewing. filelock's own fallback would outlive a killed job."""
    try:
        with suppress(Timeout), FileLock(path, blocking=False, fallback_to_soft=False):
            pass
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            raise
        return SoftFileLease(f"{path}.lease", lease_duration=LEASE_SECONDS, heartbeat_interval=LEASE_SECONDS / 10)
    return FileLock(path)


def take(path: Path) -> BaseFileLock:
    """Acquire it, or raise Timeout. Only time can tell whether the holder of a lease is alive on another machine."""
    lock = lock_for(path)
    lock.acquire(timeout=1.2 * LEASE_SECONDS if isinstance(lock, SoftFileLease) else 0)
    return lock
