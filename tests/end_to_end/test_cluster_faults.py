"""Readers get the right bytes when a member or etcd fails. A caller without valid credentials gets none."""

import http.client
import re
import resource
import socket
import subprocess
import zlib
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest

from harness.cluster import Etcd, members_of, wait_for_members
from harness.programs import (
    free_ports,
    installed_program,
    isolated_environment,
    process_status_field,
    wait_until,
)
from harness.web import web_server
from members import Network, cache_status, frozen, read_epoch, relay, write_dataset
from support import (
    MIB,
    client_of,
    counts_once_idle,
    errno_of,
    kill_daemon,
    kill_worker,
    require_root,
    tight_counts,
    total_size,
)


def problems_of(member):
    return [other["problem"] for other in members_of(member) if not other["up"]]


@pytest.fixture
def dataset(objects):
    return write_dataset(objects, 300, 64 * MIB)


def preloaded(members):
    members[0].run("preload", "s3://data")
    members[0].run("mount", "s3://data", members[0].folder)
    return members


@pytest.mark.parametrize("fault", ["killed", "frozen", "worker killed"])
def test_a_read_survives_the_failure_of_a_peer(dataset, bucket, cluster, fault):
    reader, victim, _ = members = preloaded(cluster.start(bucket))
    with ExitStack() as stack, (reader.folder / "model.safetensors").open("rb") as model:
        start = model.read(100)
        if fault == "frozen":
            stack.enter_context(frozen(victim))
        else:
            (kill_daemon if fault == "killed" else kill_worker)(victim)
        assert zlib.crc32(start + model.read()) == dataset["model.safetensors"]
        read_epoch(reader, dataset)
        assert len(problems_of(reader)) == 1 or fault == "worker killed"
    wait_for_members(members)


def test_a_member_repairs_its_damaged_disk_cache(dataset, bucket, cluster):
    reader, victim, _ = preloaded(cluster.start(bucket))
    for number, path in enumerate(sorted(victim.home.glob("cache/data*/*/*"))):
        with path.open("r+b") as file:
            for offset in range(number, path.stat().st_size, 30_011):
                file.seek(offset)
                file.write(b"damage")
    read_epoch(reader, dataset)
    assert problems_of(reader) == []
    assert "is damaged" in victim.log()


def test_a_member_that_sends_corrupt_bytes_is_excluded(dataset, bucket, cluster):
    def flip_a_bit(piece):
        return piece if len(piece) < 15_000 else piece[:9000] + bytes([piece[9000] ^ 1]) + piece[9001:]

    listener = socket.create_server(("127.0.0.1", 0))
    (port,) = free_ports(1)
    corrupting_member = cluster.member(
        bucket, listen=f"127.0.0.1:{port}", advertise=f"127.0.0.1:{listener.getsockname()[1]}"
    )
    members = [cluster.member(bucket), corrupting_member]
    with relay(listener, port, flip_a_bit):
        wait_for_members(members)
        reader, _ = preloaded(members)
        read_epoch(reader, dataset)
        assert problems_of(reader) == ["it sends wrong bytes"]


def test_reads_go_on_among_the_members_without_etcd(private_etcd, dataset, bucket, cluster):
    cluster.etcd = private_etcd
    members = cluster.start(bucket, lease="2s")
    members[0].run("preload", "s3://data")
    private_etcd.stop()
    wait_until(lambda: members[1].status()["cluster"]["problem"], "the loss to show")
    bucket.counts()
    members[1].run("mount", "s3://data", members[1].folder)
    read_epoch(members[1], dataset)
    assert counts_once_idle(bucket).bytes == 0

    newcomer = cluster.member(bucket)
    newcomer.run("mount", "s3://data", newcomer.folder)
    read_epoch(newcomer, dataset)
    private_etcd.start()
    wait_for_members([*members, newcomer])


@pytest.fixture
def two_sites(dataset, bucket, tmp_path):
    """Two network namespaces, joined by a veth pair.

    Each has its own relay to the bucket. The first has etcd.
    """
    require_root()
    with ExitStack() as stack:
        sites = [stack.enter_context(closing(Network())) for _ in range(2)]
        sites[0].ip(f"link add cable type veth peer name cable netns {sites[1].pid}")
        for number, site in enumerate(sites, 1):
            site.host = f"192.0.2.{number}"
            site.ip(f"address add {site.host}/24 dev cable")
            site.ip("link set cable up")
            site.ip("address add 198.51.100.1/32 dev lo")
            stack.enter_context(relay(site.listen("198.51.100.1", 9000), bucket.port))
        etcd = stack.enter_context(
            Etcd(tmp_path / "etcd", "servers", host=sites[0].host, prefix=sites[0].prefix)
        )
        yield sites, etcd, SimpleNamespace(environment=isolated_environment("http://198.51.100.1:9000"))


@pytest.mark.slow
def test_a_partition_costs_no_error_on_either_side(two_sites, dataset, cluster):
    (near, far), cluster.etcd, server = two_sites
    members = []
    for port, site in enumerate([near, near, far], 9400):
        members.append(cluster.member(server, listen=f"{site.host}:{port}", insecure="true", lease="2s"))
        members[-1].program[:0] = site.prefix
    wait_for_members(members)
    preloaded(members)
    assert all(cache_status(member)["fetched_bytes"] > 0 for member in members)
    members[2].run("mount", "s3://data", members[2].folder)

    # Without its address, the far end silently drops the packets that arrive.
    far.ip("address flush dev cable")
    read_epoch(members[0], dataset)
    read_epoch(members[2], dataset)
    wait_until(lambda: len(members_of(members[0])) == 2, "the lease to run out")
    far.ip(f"address add {far.host}/24 dev cable")
    wait_for_members(members)


def test_one_lost_connection_does_not_make_a_member_count_as_down(dataset, bucket, cluster):
    drops = iter([])

    def drop_once(piece):
        if next(drops, False):
            raise ConnectionError
        return piece

    listener, (port,) = socket.create_server(("127.0.0.1", 0)), free_ports(1)
    behind = cluster.member(
        bucket, listen=f"127.0.0.1:{port}", advertise=f"127.0.0.1:{listener.getsockname()[1]}"
    )
    members = [cluster.member(bucket), behind]
    with relay(listener, port, drop_once):
        wait_for_members(members)
        reader, _ = preloaded(members)
        drops = iter(([False] * 20 + [True]) * 3)
        read_epoch(reader, dataset)
        assert next(drops, None) is None
        assert "going on without" not in reader.log()


@pytest.mark.parametrize("fixed_list", [False, True])
def test_a_member_with_a_wrong_token_gets_no_data_and_no_sources(
    objects, dataset, bucket, cluster, fixed_list
):
    members = cluster.start(bucket, 2, fixed_list=fixed_list)
    members[0].run("preload", "s3://data")
    members[0].run("source", "add", "private", "s3://data")
    how = {"cluster": "", "peers": members[0].environment["FEEDLINE_PEERS"]} if fixed_list else {}
    wrong_token_member = cluster.member(bucket, token="a guess", **how)
    wrong_token_member.run("mount", "s3://data", wrong_token_member.folder)
    read_epoch(wrong_token_member, dataset)

    assert problems_of(wrong_token_member) == ["it has another FEEDLINE_TOKEN"] * 2
    assert wrong_token_member.run("source", "list") == ""
    assert cache_status(wrong_token_member)["fetched_bytes"] == total_size(objects)
    assert [cache_status(member)["shared_bytes"] for member in members] == [0, 0]


def test_a_request_without_the_token_or_of_another_protocol_is_told_so(bucket, cluster):
    (member,) = cluster.start(bucket, 1)

    def post(path, headers):
        with closing(http.client.HTTPConnection(member.environment["FEEDLINE_LISTEN"])) as connection:
            connection.request("POST", path, b"hello", headers)
            response = connection.getresponse()
            return response.status, response.read().decode().strip()

    client_token = member.client_environment()["FEEDLINE_CLIENT_TOKEN"]
    assert post("/-/peer/2", {}) == (401, "the token is wrong")
    assert post("/-/peer/2", {"x-feedline-proof": client_token}) == (401, "the token is wrong")
    assert post("/-/peer/1", {}) == (426, "this member speaks protocol 2")


def test_members_of_another_protocol_are_reported_and_not_used(dataset, bucket, cluster):
    with web_server(lambda _: (426, {}, b"this member speaks protocol 1")) as url:
        listed = cluster.member(bucket, cluster="", peers=url.removeprefix("http://"))
        cluster.etcd.run("put", f"/feedline/{cluster.name}/all/members/earlier", f"1 {url}\nanything")
        for member in (listed, cluster.member(bucket)):
            member.run("mount", "s3://data", member.folder)
            read_epoch(member, dataset)
            (problem,) = problems_of(member)
            assert "protocol 1" in problem


def test_a_member_reads_through_its_peers_only_what_the_source_lets_it(objects, start_bucket, cluster):
    checksums = write_dataset(objects, 30, 20 * MIB)
    bucket = start_bucket()
    owner, other = cluster.start(bucket, 2)
    owner.run("preload", "s3://data")
    bucket.counts()
    key = {"AWS_ACCESS_KEY_ID": "other", "AWS_SECRET_ACCESS_KEY": "other-secret"}
    other.run("mount", "s3://data", other.folder, "--ttl", "never", **key)
    allowed = dict(list(checksums.items())[:30:3])
    read_epoch(other, allowed)
    assert counts_once_idle(bucket).bytes == 0

    # The member still has the listing, and its peer still has the bytes.
    bucket.faults(keys="local")
    assert {errno_of((other.folder / name).read_bytes) for name in checksums.keys() - allowed} == {"EACCES"}
    assert "InvalidAccessKeyId" in other.try_run("preload", "s3://data", **key).stderr


@tight_counts
def test_members_use_tls_and_trust_only_their_ca(objects, dataset, bucket, cluster, certificate):
    tls = {"tls_cert": str(certificate[0]), "tls_key": str(certificate[1])}
    members = preloaded(cluster.start(bucket, 2, tls_ca=str(certificate[0]), **tls))
    read_epoch(members[0], dataset)
    assert counts_once_idle(bucket).bytes == total_size(objects)
    assert all(member["address"].startswith("https://") for member in members_of(members[0]))

    member_without_ca = cluster.member(bucket, **tls)
    member_without_ca.run("source", "list")
    wait_until(
        lambda: ["certificate" in problem for problem in problems_of(member_without_ca)] == [True] * 2,
        "the refusal",
    )


@pytest.fixture
def secured_etcd(tmp_path):
    """An etcd that needs a certificate and a password.

    Its gateway refuses a certificate with a common name.
    """
    certificate, key = str(tmp_path / "etcd.pem"), str(tmp_path / "etcd.key")
    command = [
        installed_program("clients", "openssl"),
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-noenc",
        "-subj",
        "/O=test",
    ]
    command += ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    flags = [f"--cert-file={certificate}", f"--key-file={key}", f"--trusted-ca-file={certificate}"]
    variables = {"ETCDCTL_CACERT": certificate, "ETCDCTL_CERT": certificate, "ETCDCTL_KEY": key}
    flags += ["--client-cert-auth", "--bcrypt-cost=4"]
    with Etcd(tmp_path / "etcd", "servers", flags=flags, variables=variables) as etcd:
        for words in (
            "user add root:root",
            "user add member --new-user-password=open:sesame",
            "role add members",
            "role grant-permission members --prefix readwrite /feedline/",
            "user grant-role member members",
            "user grant-role root root",
            "auth enable",
        ):
            etcd.run(*words.split())
        yield etcd


def test_members_join_through_an_etcd_with_tls_and_a_password(secured_etcd, bucket, cluster):
    cluster.etcd = secured_etcd
    dead_and_alive = f" ETCD://127.0.0.1:{free_ports(1)[0]}, {secured_etcd.address}/Team/ "
    members = [cluster.member(bucket, cluster=dead_and_alive, lease="2s") for _ in range(4)]
    for member, login in zip(members, ["member:open:sesame"] * 2 + ["member:wrong", ""], strict=True):
        member.environment |= secured_etcd.variables | {"ETCDCTL_USER": login}
    wait_for_members(members[:2])
    for refused in members[2:]:
        refused.run("source", "list")
        wait_until(
            lambda one=refused: "ETCDCTL_USER" in (one.status()["cluster"]["problem"] or ""), "the refusal"
        )

    # A restart makes etcd forget its tokens.
    secured_etcd.stop()
    secured_etcd.variables["ETCDCTL_USER"] = "root:root"
    secured_etcd.start()
    members[3].run("stop")
    members[3].environment["ETCDCTL_USER"] = "member:open:sesame"
    wait_for_members([*members[:2], members[3]])
    assert "sesame" not in members[0].log() + members[0].run("status", "--json")


def thread_count(member):
    return process_status_field(member.pids()[1], "Threads")


def test_idle_peers_hold_no_thread_and_busy_ones_crowd_out_nobody(bucket, cluster):
    """The test takes the ping of a real member, and repeats it as many peers would."""
    listener, (port,) = socket.create_server(("127.0.0.1", 0)), free_ports(1)
    member = cluster.member(bucket, listen=f"127.0.0.1:{port}", monitor_token="m" * 32)
    member.run("source", "list")
    other = cluster.member(bucket, cluster="", peers=f"127.0.0.1:{listener.getsockname()[1]}")
    other.run("source", "list")
    with listener, listener.accept()[0] as accepted, accepted.makefile("rb") as stream:
        head = b"".join(iter(stream.readline, b"\r\n")) + b"\r\n"
        body = stream.read(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
    other.run("stop")
    before = thread_count(member)

    def ping(connection, request=head + body):
        connection.sendall(request)
        with closing(http.client.HTTPResponse(connection)) as response:
            response.begin()
            response.read()
            return response.status

    def scrape():
        with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            connection.request("GET", "/-/metrics", headers={"Authorization": "Bearer " + "m" * 32})
            return connection.getresponse().status

    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with ExitStack() as stack:
        peers = []
        for _ in range(1100):
            peers.append(stack.enter_context(socket.create_connection(("127.0.0.1", port))))
            assert ping(peers[-1]) == 200
        wait_until(lambda: thread_count(member) < before + 10, "the threads to end")

        for busy in peers[:512]:
            busy.sendall(head)
        wait_until(lambda: ping(peers.pop()) == 503, "the peers' limit")
        assert scrape() == 200
        assert client_of(member).list_buckets()["Buckets"] == []
        assert ping(peers[0], body) == 200
