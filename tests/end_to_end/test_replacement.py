"""Replacing the supervisor, and a cluster's token, under running jobs."""

import fcntl
import subprocess

from harness.cluster import wait_for_members
from harness.programs import wait_until
from support import MIB, client_of, errno_of, error_line, has_exited, objects_in, random_bytes


def test_a_new_daemon_takes_over_the_mounts_open_files_and_listeners(bucket, start_daemon, folder):
    data = random_bytes(8 * MIB)
    bucket.put("data/large", data)
    daemon = start_daemon(bucket, cache_size="1GiB")
    daemon.run("mount", "s3://data", folder, "--write-back")
    daemon.run("source", "add", "named", "s3://data")
    client, (first, _) = client_of(daemon), daemon.pids()
    assert "cache-size" in error_line(daemon.try_run("serve", "--take-over", "--cache-size=lots"), 2)
    with (
        (folder / "large").open("rb", buffering=0) as reader,
        (folder / "written").open("wb", buffering=0) as writer,
    ):
        start = reader.read(1000)
        writer.write(b"before ")
        command = [*daemon.program, "serve", "--take-over", "--cache-size=2GiB"]
        successor = subprocess.Popen(command, env=daemon.environment)
        wait_until(lambda: has_exited(first), "the first supervisor's end")
        assert start + reader.readall() == data
        writer.write(b"after")
    status = daemon.status()
    assert (status["supervisor_pid"], status["cache"]["capacity_bytes"]) == (successor.pid, 2048 * MIB)
    assert client.get_object(Bucket="named", Key="large")["Body"].read() == data
    daemon.run("stop")
    assert successor.wait() == 0
    assert objects_in(bucket)["written"] == b"before after"


def test_members_at_neighbouring_steps_of_a_tokens_replacement_share_locks(minio, unique_name, cluster):
    minio.fill(unique_name, {"lock": b""})
    members = cluster.mounted(minio, f"s3://{unique_name}", "--read-write", count=2)
    old = members[0].environment["FEEDLINE_TOKEN"]
    successors = []
    with (members[0].folder / "lock").open("rb") as held, (members[1].folder / "lock").open("rb") as wanted:
        fcntl.flock(held, fcntl.LOCK_EX)
        for token, other in ((old, "n" * 32), ("n" * 32, old), ("n" * 32, "")):
            for member in members:
                before, _ = member.pids()
                member.configure(token=token, other_token=other)
                successors.append(
                    subprocess.Popen([*member.program, "serve", "--take-over"], env=member.environment)
                )
                wait_until(lambda pid=before: has_exited(pid), "the supervisor's end")
                wait_for_members(members)
                assert errno_of(lambda: fcntl.flock(wanted, fcntl.LOCK_EX | fcntl.LOCK_NB)) == "EAGAIN"
        fcntl.flock(held, fcntl.LOCK_UN)
        fcntl.flock(wanted, fcntl.LOCK_EX)
    for member in members:
        member.run("stop")
    assert [successor.wait() for successor in successors[-2:]] == [0, 0]
