"""Runs a script as root of a user namespace, in an idmapped copy of a mount."""

import ctypes
import os
import struct
import subprocess
from pathlib import Path

OPEN_TREE, MOUNT_SETATTR = 428, 442
AT_FDCWD, AT_EMPTY_PATH, OPEN_TREE_CLONE, MOUNT_ATTR_IDMAP = -100, 0x1000, 1, 0x100000


def run_in_idmapped_mount(folder, script):
    """Returns the script's output, or None if the kernel refuses the mapping."""
    syscall = ctypes.CDLL(None).syscall
    tree = syscall(OPEN_TREE, AT_FDCWD, bytes(folder), OPEN_TREE_CLONE)
    waits = ["unshare", "--user", "sh", "-c", "echo; read end"]
    try:
        with subprocess.Popen(waits, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
            holder.stdout.readline()
            for name in ("uid_map", "gid_map"):
                Path(f"/proc/{holder.pid}/{name}").write_text("0 100000 65536")
            with open(f"/proc/{holder.pid}/ns/user") as namespace:
                attributes = struct.pack("4Q", MOUNT_ATTR_IDMAP, 0, 0, namespace.fileno())
                if (
                    syscall(
                        MOUNT_SETATTR, tree, b"", AT_EMPTY_PATH, attributes, ctypes.c_size_t(len(attributes))
                    )
                    != 0
                ):
                    return None
            command = ["nsenter", "--user", f"--target={holder.pid}", "sh", "-ec", script]
            return subprocess.check_output(command, cwd=f"/proc/{os.getpid()}/fd/{tree}", text=True)
    finally:
        os.close(tree)
