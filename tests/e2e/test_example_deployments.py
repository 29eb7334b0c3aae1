"""The alert rules and the Kubernetes manifests in examples/."""

import re
import secrets
import signal
import subprocess

import pytest
import yaml

from harness import Client, Process, WeirProcess, free_port, wait_until
from harness.certificates import Certificate
from harness.fronts import EXAMPLES, conda_program

ALERTS = EXAMPLES / "prometheus-alerts.yaml"
RULES = {rule["alert"]: rule for rule in yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]}

STEADY, RISING = "3x20", "0+60x20"
# For each alert: its series when all is well, when it is not, and the labels that it then has.
CASES = {
    "WeirDown": ({'up{job="weir"}': "1x19 0", 'up{job="api"}': "0x20"}, {'up{job="weir"}': "0x20"}, {"job": "weir"}),
    "WeirStoreFailing": ({"weir_store_failing": "0x19 1"}, {"weir_store_failing": "1x20"}, {}),
    "WeirUpstreamErrors": (*({'weir_upstream_responses_total{upstream="a",class="2xx"}': "0+100x20",
                              'weir_upstream_responses_total{upstream="b",class="2xx"}': "0+9000x20",
                              'weir_upstream_responses_total{upstream="a",class="5xx"}': f"0+{errors}x20"}
                             for errors in (5, 6)), {"upstream": "a"}),
    "WeirResourceNearlyFull": (*({'weir_resource_used{resource="buffers"}': f"{used}x20",
                                  'weir_resource_cap{resource="buffers"}': "100x20"} for used in (90, 91)),
                               {"resource": "buffers"}),
    "WeirCapacityExceeded": ({'weir_capacity_refused_total{upstream="a"}': "0x18 9 9"},
                             {'weir_capacity_refused_total{upstream="a"}': RISING}, {"upstream": "a"}),
    **{alert: ({counter: STEADY}, {counter: "3x18 4 4"}, {}) for alert, counter in {
        "WeirStatementsNotSaved": "weir_statement_failed_saves_total",
        "WeirAuditNotSaved": "weir_audit_failures_total",
        "WeirReloadFailed": "weir_failed_reloads_total",
        "WeirBudgetsOverflow": "weir_budget_overflows_total",
        "WeirIdempotencyUnavailable": "weir_idempotent_unrecorded_total",
        "WeirWebhookEventsDropped": "weir_webhook_events_dropped_total"}.items()},
}


def promtool(*args):
    done = subprocess.run(["promtool", *args], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_each_alert_fires_when_it_should_and_only_then(tmp_path):
    tests = []
    for alert, rule in RULES.items():
        well, unwell, labels = CASES[alert]
        summary = re.sub(r"{{ \$labels.(\w+) }}", lambda it: labels.get(it[1], ""), rule["annotations"]["summary"])
        firing = {"exp_labels": rule["labels"] | labels, "exp_annotations": {"summary": summary}}
        tests += [{"interval": "1m", "input_series": [{"series": name, "values": series[name]} for name in series],
                   "alert_rule_test": [{"eval_time": "20m", "alertname": alert, "exp_alerts": expected}]}
                  for series, expected in [(well, []), (unwell, [firing])]]
    (tmp_path / "tests.yaml").write_text(yaml.safe_dump({"rule_files": [str(ALERTS)], "tests": tests}))
    promtool("check", "rules", ALERTS)
    promtool("test", "rules", tmp_path / "tests.yaml")


def test_the_alerts_use_only_what_a_gateway_exports(gateway):
    exported = gateway({"capacity": 8}).admin.get("/metrics").text
    for rule in RULES.values():
        labels = set(re.findall(r"labels\.(\w+)", rule["annotations"]["summary"])) - {"instance"}
        for name, selector in re.findall(r"(weir_\w+)(?:{(.*?)})?", rule["expr"]):
            series = "\n".join(re.findall(rf"^{name}[ {{].*", exported, re.MULTILINE))
            assert series and selector in series and all(f'{label}="' in series for label in labels), name


def manifests(name):
    return list(yaml.safe_load_all((EXAMPLES / "kubernetes" / name).read_text()))


def test_the_deployment_serves_on_its_ports_and_outlasts_its_shutdown(supervise, tmp_path, upstream, redis):
    objects = {it["kind"]: it for it in manifests("weir.yaml")}
    pod = objects["Deployment"]["spec"]["template"]["spec"]
    [container] = pod["containers"]
    text, ports = objects["ConfigMap"]["data"]["weir.yaml"], {}
    for port in container["ports"]:
        ports[port["name"]] = free_port()
        text = text.replace(f"0.0.0.0:{port['containerPort']}", f"127.0.0.1:{ports[port['name']]}")
    assert "0.0.0.0" not in text and {it["targetPort"] for it in objects["Service"]["spec"]["ports"]} <= set(ports)
    mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
    (tmp_path / "weir.yaml").write_text(text.replace("http://api:3000", upstream.url).replace(mounts["data"], "."))
    args = [arg.replace(mounts["config"], str(tmp_path)) for arg in container["args"]]
    env = {"STORE": redis.url, "ADMIN_TOKEN": secrets.token_hex(24), "DECISIONS_TOKEN": secrets.token_hex(24)}
    gw = supervise(WeirProcess(tmp_path, args, ports["http"], env)).start()

    def probe(name):
        asked = container[name]["httpGet"]
        return Client(ports[asked["port"]]).get(asked["path"]).status

    wait_until(lambda: probe("startupProbe") == probe("readinessProbe") == 200)
    settings = yaml.safe_load(text)
    stopping_s = sum(int(settings[name].removesuffix("s")) for name in ("shutdown_delay", "drain_timeout"))
    assert pod["terminationGracePeriodSeconds"] > stopping_s
    assert gw.get().text == "ok" and probe("livenessProbe") == 200
    gw.signal(signal.SIGINT)  # the fixture's SIGTERM is then the second signal, which ends the delay
    gw.wait_for_log("stopping once shutdown_delay")


@pytest.fixture
def kubectl(supervise, new_folder):
    """Runs kubectl on an API server that has no nodes."""
    store, peers = free_port(), f"http://127.0.0.1:{free_port()}"
    supervise(Process(new_folder("etcd"), [
        conda_program("etcd"), f"--listen-client-urls=http://127.0.0.1:{store}", f"--listen-peer-urls={peers}",
        f"--advertise-client-urls=http://127.0.0.1:{store}", f"--initial-advertise-peer-urls={peers}",
        f"--initial-cluster=default={peers}"], store)).start()
    folder, port, token = new_folder("api"), free_port(), secrets.token_hex(16)
    tls = Certificate(folder)
    (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    supervise(Process(folder, [
        conda_program("kube-apiserver"), f"--etcd-servers=http://127.0.0.1:{store}", f"--secure-port={port}",
        "--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none",
        f"--tls-cert-file={tls.cert}", f"--tls-private-key-file={tls.key}", "--token-auth-file=tokens.csv",
        f"--service-account-key-file={tls.cert}", f"--service-account-signing-key-file={tls.key}",
        "--service-account-issuer=test", "--service-cluster-ip-range=10.0.0.0/24"], port)).start()

    def run(*args):
        return subprocess.run([conda_program("kubectl"), "--kubeconfig=/dev/null", f"--cache-dir={folder}",
                               f"--server=https://127.0.0.1:{port}", f"--certificate-authority={tls.cert}",
                               f"--token={token}", "--warnings-as-errors", *args], capture_output=True, text=True)
    wait_until(lambda: not run("get", "--raw=/readyz").returncode and not run("get", "ns", "default").returncode)
    return run


@pytest.mark.slow
def test_an_api_server_takes_the_manifests_under_its_strictest_pod_security(kubectl, tmp_path):
    assert not kubectl("label", "ns", "default", "pod-security.kubernetes.io/warn=restricted").returncode
    text, wrong = (EXAMPLES / "kubernetes/weir.yaml").read_text(), tmp_path / "wrong.yaml"
    for right, mistake, complaint in [("runAsNonRoot: true", "runAsNonRoot: false", "violate PodSecurity"),
                                      ("periodSeconds", "period", "unknown field")]:
        wrong.write_text(text.replace(right, mistake))
        wait_until(lambda: complaint in kubectl("apply", "--dry-run=server", "-f", wrong).stderr, complaint)
    done = kubectl("apply", "-f", EXAMPLES / "kubernetes")
    assert (done.returncode, done.stderr, done.stdout.count(" created")) == (0, "", 5)
