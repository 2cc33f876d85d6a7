"""What Helm makes of the chart and its values. Nothing is installed."""

import json
import re
import shutil
import subprocess

import pytest
import yaml

from harness.chart import NAMESPACE, helm
from harness.node import kubectl, output_of
from harness.programs import BIN, REPOSITORY
from support import require

pytestmark = pytest.mark.usefixtures("node")

EVERYTHING = {
    "monitoring": {"podMonitor": True, "alerts": True},
    "snapshotter": {"enabled": True},
    "openshift": True,
}


def rendered(**values):
    objects = filter(None, yaml.safe_load_all(helm("template", values=values)))
    return {(one["kind"], one["metadata"]["name"]): one for one in objects}


def pod_specs(**values):
    return {
        name.removeprefix("feedline-"): one.get("spec", one)["template"]["spec"]
        for (kind, name), one in rendered(**values).items()
        if kind in ("DaemonSet", "Deployment", "Job", "PodTemplate")
    }


def variables_of(pod):
    return {entry["name"]: entry.get("value") for entry in pod["containers"][0]["env"]}


def test_two_renderings_are_equal_and_name_their_namespace():
    assert helm("template", values=EVERYTHING) == helm("template", values=EVERYTHING)
    shared = {line.split()[-1] for line in kubectl("api-resources", "--namespaced=false").splitlines()}
    for (kind, name), one in rendered(**EVERYTHING).items():
        assert kind != "Secret"
        assert one["metadata"].get("namespace") == (None if kind in shared else NAMESPACE), name


def test_an_existing_secret_is_the_only_one_and_is_never_deleted():
    pods = pod_specs(existingSecret="ours")
    assert set(re.findall(r'"secret(?:Name|KeyRef)": (?:{"name": )?"(\w+)"', json.dumps(pods))) == {"ours"}
    assert [
        variables_of(pods[name])["FEEDLINE_OWN_SECRET"] for name in ("controller", "before-uninstall")
    ] == ["", ""]


def test_each_workload_takes_selectors_and_tolerations():
    def placed(key):
        return {"nodeSelector": {key: "yes"}, "tolerations": [{"key": key, "operator": "Exists"}]}

    pods = pod_specs(**placed("cache"), controller=placed("controller"), etcd=placed("etcd"))
    for name, selected, tolerated in [
        ("keeper", {"cache"}, {"cache"}),
        ("driver", {"cache"}, {"cache"}),
        ("controller", {"cache", "controller"}, {"cache", "controller", "nvidia.com/gpu"}),
        ("before-uninstall", {"cache", "controller"}, {"cache", "controller"}),
        ("etcd-members", {"etcd"}, {"cache", "etcd"}),
    ]:
        assert pods[name]["nodeSelector"].keys() == selected | {"kubernetes.io/os", "kubernetes.io/arch"}
        assert {toleration["key"] for toleration in pods[name]["tolerations"]} >= tolerated


def test_openshift_assigns_etcds_user():
    assert "runAsUser" not in pod_specs(openshift=True)["etcd-members"]["securityContext"]


def test_the_values_stay_text():
    pods = pod_specs(
        environment={"ODD": 'a: "b"\n$(HOME) }'},
        settings={" Cache_Size": 2_000_000_000, "max-bandwidth": "10 Gbit/s ", "store": "s3://a/$(HOME)"},
        tenantQuota={"team": "2 TB"},
        etcd={"url": "etcd://one"},
    )
    assert variables_of(pods["driver"])["ODD"] == 'a: "b"\n$$(HOME) }'
    assert {
        "FEEDLINE_CACHE_SIZE": "2000000000",
        "FEEDLINE_STORE": "s3://a/$$(HOME)",
        "FEEDLINE_TENANT_QUOTA": "*=50%,team=2TB",
    }.items() <= variables_of(pods["keeper"]).items()
    assert "etcd-members" not in pods


@pytest.mark.parametrize(
    ("values", "name"),
    [
        ({"hostPaths": ["/"]}, "hostPaths"),
        ({"cachedir": "/mnt"}, "cachedir"),
        ({"settings": {"cache-sise": "2TB"}}, "settings.cache-sise"),
        ({"settings": {"cache-size": "lots"}}, "settings.cache-size"),
        ({"settings": {"lease": "1 fortnight"}}, "settings.lease"),
        ({"tenantQuota": {"team": "120%"}}, "tenantQuota/team"),
        ({"etcd": {"replicas": 2}}, "etcd/replicas"),
        ({"controller": {"tolerations": [{"operator": "exists"}]}}, "controller/tolerations"),
        ({"resources": {"driver": {"requests": {"memory": "2GB"}}}}, "resources/driver/requests/memory"),
    ],
)
def test_a_wrong_value_fails_with_its_name(values, name):
    with pytest.raises(RuntimeError, match=name):
        helm("template", values=values)


def test_the_chart_knows_each_flag_of_serve():
    flags = set(re.findall(r"^ +--([a-z-]+)", output_of(BIN / "feedline", "serve", "--help"), re.MULTILINE))
    with pytest.raises(RuntimeError) as refusal:
        helm("template", values={"settings": {"unknown": "1"}})
    known = str(refusal.value).partition("Those are ")[2].splitlines()[0].split(", ")
    assert set(known) == flags - {"config", "take-over"}


def test_the_alerts_fire_when_they_should(tmp_path):
    require(shutil.which("promtool"), "the package prometheus")
    (tmp_path / "rules.yaml").write_text(
        json.dumps(rendered(**EVERYTHING)["PrometheusRule", "feedline"]["spec"])
    )
    tenant = 'namespace="team",source="s3://a"'
    # Each alert has series under which it fires within two hours, and series under which it doesn't.
    cases = {
        "Down": ({'up{job="feedline"}': "0x120"}, {'up{job="feedline"}': "1x117 0 0 0"}),
        "WorkerRestarting": (
            {"feedline_worker_restarts_total": "0+1x120"},
            {"feedline_worker_restarts_total": "0x110 2x10"},
        ),
        "EtcdUnreachable": ({"feedline_etcd_up": "0x120"}, {"feedline_etcd_up": "1x118 0 0"}),
        "CacheDiskUnusable": ({"feedline_cache_disk_up": "0x120"}, {"feedline_cache_disk_up": "1x120"}),
        "UploadsFailing": ({"feedline_failed_uploads": "1x120"}, {"feedline_failed_uploads": "0x120"}),
        "SourceFailing": (
            {f'feedline_mount_diagnosis{{{tenant},cause="denied"}}': "1x120"},
            {f'feedline_mount_diagnosis{{{tenant},cause="source"}}': "1x120"},
        ),
        "QuotaNearlyFull": tuple(
            {"feedline_tenant_held_bytes": f"{held}x120", "feedline_tenant_quota_bytes": "100x120"}
            for held in (95, 80)
        ),
        "PoolCold": tuple(
            {
                "feedline_pool_min_slots": "2x120",
                "feedline_pool_warm_slots": "1x120",
                "feedline_pool_used_slots": f"{used}x120",
            }
            for used in (0, 1)
        ),
        "PoolStuck": tuple(
            {"feedline_pool_longest_wait_seconds": "0+60x120", "feedline_pool_used_slots": f"{used}x120"}
            for used in (0, 1)
        ),
    }
    rules = (REPOSITORY / "deploy/feedline/alerts.yaml").read_text()
    assert set(re.findall(r"alert: Feedline(\w+)", rules)) == cases.keys()
    tests = [
        {
            "interval": "1m",
            "input_series": [{"series": name, "values": values} for name, values in series.items()],
            "promql_expr_test": [
                {
                    "expr": f'count(ALERTS{{alertstate="firing",alertname="Feedline{alert}"}}) or vector(0)',
                    "eval_time": "2h",
                    "exp_samples": [{"value": firing}],
                }
            ],
        }
        for alert, both in cases.items()
        for series, firing in zip(both, (1, 0), strict=True)
    ]
    (tmp_path / "tests.yaml").write_text(json.dumps({"rule_files": ["rules.yaml"], "tests": tests}))
    subprocess.run(["promtool", "test", "rules", tmp_path / "tests.yaml"], check=True)
