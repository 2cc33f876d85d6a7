"""A disk with a set bandwidth: ext4 on a loop device whose file is served by feedline-slow-file."""

import fcntl
import os
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from harness.data import MIB
from harness.programs import BIN, wait_until

LOOP_CTL_ADD = 0x4C80
LOOP_CTL_REMOVE = 0x4C81
ANY_NUMBER = -1

DISK_BYTES = 32 * 1024 * MIB

# Without a limit, the page cache would take gigabytes of writes at once, and hide the disk from a short run.
MAX_DIRTY_BYTES = 64 * MIB


@contextmanager
def slow_disk(scratch: Path, bytes_per_second: int) -> Iterator[Path]:
    """Yields the root folder of an empty file system. Needs root."""
    image, slow_image, root = (scratch / name for name in ("disk.img", "slow.img", "slow-disk"))
    with ExitStack() as stack:
        with image.open("wb") as file:
            file.truncate(DISK_BYTES)
        stack.callback(image.unlink)
        # The file is all zeros already.
        _run("mkfs.ext4", "-q", "-E", "lazy_itable_init=1,lazy_journal_init=1,nodiscard", image)
        slow_image.touch()
        _run(BIN / "feedline-slow-file", image, slow_image, str(bytes_per_second))
        stack.callback(_run, "umount", "--lazy", slow_image)
        device = stack.enter_context(_new_loop_device())
        _run("losetup", "--direct-io=on", device, slow_image)
        stack.callback(_run, "losetup", "--detach", device)
        limits = Path("/sys/block", device.name, "bdi")
        (limits / "strict_limit").write_text("1")
        (limits / "max_bytes").write_text(str(MAX_DIRTY_BYTES))
        root.mkdir(exist_ok=True)
        _run("mount", "-o", "noinit_itable", device, root)
        stack.callback(_run, "umount", root)
        yield root


@contextmanager
def _new_loop_device() -> Iterator[Path]:
    """A device that is removed afterwards, so that no other user of loop devices inherits its limits."""
    control = os.open("/dev/loop-control", os.O_RDWR)
    number = fcntl.ioctl(control, LOOP_CTL_ADD, ANY_NUMBER)

    def remove() -> bool:
        try:
            fcntl.ioctl(control, LOOP_CTL_REMOVE, number)
        except OSError:  # It is busy for a moment after it was detached.
            return False
        return True

    try:
        yield Path(f"/dev/loop{number}")
    finally:
        wait_until(remove, f"the removal of /dev/loop{number}")
        os.close(control)


def _run(*command: str | Path) -> None:
    subprocess.run(command, check=True, stdin=subprocess.DEVNULL)
