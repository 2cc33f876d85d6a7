"""What the tests of clusters share."""

import os
import random
import signal
import socket
import subprocess
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from harness.data import write_samples
from support import MIB, random_bytes


def write_dataset(folder, files=300, large=40 * MIB):
    """Writes small files and a large one. Returns the CRC of each by its relative path."""
    checksums = write_samples(folder, 3, files // 3) if files else {}
    if large:
        folder.mkdir(exist_ok=True)
        (folder / "model.safetensors").write_bytes(data := random_bytes(large + 12345))
        checksums["model.safetensors"] = zlib.crc32(data)
    return checksums


def read_epoch(member, checksums, seed=0):
    for name in random.Random(seed).sample(sorted(checksums), len(checksums)):
        assert zlib.crc32((member.folder / name).read_bytes()) == checksums[name], name


def in_parallel(work, members):
    with ThreadPoolExecutor(len(members)) as pool:
        return list(pool.map(work, members))


def cache_status(member):
    return member.status()["cache"]


@contextmanager
def frozen(member):
    """Suspends the member's processes, so that it stops responding without closing its connections."""
    pids = member.pids()
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        for pid in pids:
            with suppress(ProcessLookupError):  # The test may have killed it.
                os.kill(pid, signal.SIGCONT)


@contextmanager
def relay(listener, port, transform=lambda piece: piece):
    """Relays connections to a loopback port. `transform` may change each piece of the server's response."""

    def pump(source, sink, edit):
        with suppress(OSError):
            while piece := source.recv(MIB):
                sink.sendall(edit(piece))
        for end in (source, sink):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def serve(client):
        with client, suppress(OSError), socket.create_connection(("127.0.0.1", port)) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            back = threading.Thread(target=pump, args=[server, client, transform], daemon=True)
            back.start()
            pump(client, server, bytes)
            back.join()

    def accept():
        with suppress(OSError):
            while True:
                threading.Thread(target=serve, args=[listener.accept()[0]], daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    with listener:
        yield
        listener.shutdown(socket.SHUT_RDWR)


class Network:
    """A network namespace. The machine's own network is never touched."""

    def __init__(self):
        command = ["unshare", "--net", "sh", "-c", "echo; exec cat"]
        self._holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._holder.stdout.readline()
        self.pid = self._holder.pid
        self.prefix = ["nsenter", f"--net=/proc/{self.pid}/ns/net"]
        self.ip("link set lo up")

    def ip(self, command):
        subprocess.run([*self.prefix, "ip", *command.split()], check=True)

    def listen(self, host, port):
        def inside():
            with open(f"/proc/{self.pid}/ns/net") as namespace:
                os.setns(namespace, os.CLONE_NEWNET)
            return socket.create_server((host, port), backlog=512)

        with ThreadPoolExecutor(1) as one_thread:
            return one_thread.submit(inside).result()

    def close(self):
        self._holder.communicate()
