"""The alert rules and the Kubernetes manifests in examples/."""

import re
import secrets
import signal
import subprocess

import pytest
import yaml

from harness import Client, WeirProcess, free_port, wait_until
from harness.fronts import EXAMPLES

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


def assert_fits(value, kind, models):
    """`kind` is a type as the models of Kubernetes's own client write it. They are made from its API's schema."""
    if inner := re.fullmatch(r"list\[(.*)\]|dict\(str, (.*)\)", kind):
        assert isinstance(value, list if inner[1] else dict), (value, kind)
        for item in value if inner[1] else value.values():
            assert_fits(item, inner[1] or inner[2], models)
    elif model := getattr(models, kind, None):
        names = {written: name for name, written in model.attribute_map.items()}
        model(**{names[field]: item for field, item in value.items()})  # fails if a required field is missing
        for field, item in value.items():
            assert_fits(item, model.openapi_types[names[field]], models)
    else:
        assert kind in ("object", type(value).__name__), (value, kind)


@pytest.mark.slow
@pytest.mark.parametrize("file", sorted((EXAMPLES / "kubernetes").iterdir()), ids=lambda file: file.name)
def test_a_manifest_fits_the_api(file):
    from kubernetes.client import models  # only the slow tests install it
    for it in manifests(file.name):
        assert_fits(it, f"V1{it['kind']}", models)
