import json
import tomllib

import pytest
import yaml

from support.chart import ALL_MONITORING, rendered, template
from support.prometheus import CHART, ROOT, RULES, dashboard


def test_the_chart_ships_rules_and_dashboards_only_on_request():
    assert not {one["kind"] for one in rendered()} & {"PodMonitor", "PrometheusRule"}
    objects = rendered(ALL_MONITORING)
    [rules] = [one for one in objects if one["kind"] == "PrometheusRule"]
    assert rules["spec"] == yaml.safe_load(RULES.read_text())
    loaded = [one for one in objects if one["metadata"].get("labels", {}).get("grafana_dashboard") == "1"]
    boards = [json.loads(text) for one in loaded for text in one["data"].values()]
    assert boards == [dashboard("fleet"), dashboard("job")]
    [operator] = [
        one for one in objects if one["kind"] == "Deployment" and "operator" in one["metadata"]["name"]
    ]
    assert operator["spec"]["template"]["metadata"]["annotations"]["prometheus.io/scrape"] == "true"


def test_with_cert_manager_it_renders_the_same_every_time_and_holds_no_key():
    first, second = (template("webhook.certManager.enabled=true").stdout for _ in range(2))
    assert first == second
    assert "cert-manager.io/inject-ca-from: rallypoint-system/rallypoint-webhook" in first
    for text in first, (ROOT / "manifests/install.yaml").read_text():
        assert "\nkind: Secret\n" not in text


@pytest.mark.parametrize("namespace", ["2026", "no"])
@pytest.mark.parametrize("managed", ["true", "false"])
def test_a_namespace_stays_text(namespace, managed):
    objects = rendered(ALL_MONITORING, f"webhook.certManager.enabled={managed}", namespace=namespace)
    assert {one["metadata"].get("namespace") for one in objects} == {None, namespace}


@pytest.mark.parametrize("value", ["watchNamespaces=ml", "image.pullPolicy=Sometimes", "image.repository="])
def test_a_bad_value_is_refused_by_name(value):
    refused = template(value)
    assert refused.returncode == 1
    assert value.partition("=")[0].rpartition(".")[2] in refused.stderr


def webhook_container(*values, flags=()):
    deployments = [one for one in rendered(*values, flags=flags) if one["kind"] == "Deployment"]
    [webhook] = [one for one in deployments if "webhook" in one["metadata"]["name"]]
    return webhook["spec"]["template"]["spec"]["containers"][0]


@pytest.mark.parametrize(
    ("version", "values", "port"),
    [
        ("v1.34.1-eks-3cfe0ce", [], 9443),
        ("v1.34.1-gke.100", [], 10250),
        ("v1.34.1", ["webhook.port=8443"], 8443),
    ],
)
def test_webhook_listens_where_the_control_plane_can_reach(version, values, port):
    container = webhook_container(*values, flags=["--kube-version", version])
    assert f"--listen=[::]:{port}" in container["args"]
    assert {"name": "https", "containerPort": port} in container["ports"]


def test_openshift_is_recognised_unless_the_value_says_otherwise():
    api = ["--api-versions", "security.openshift.io/v1"]
    cases = [
        ([], [], False),
        ([], api, True),
        (["openshift=false"], api, False),
        (["openshift=true"], [], True),
    ]
    for values, flags, openshift in cases:
        container = webhook_container(*values, flags=flags)
        assert ("--openshift" in container["args"]) == openshift
        assert ("seccompProfile" in container["securityContext"]) != openshift


def test_injection_runs_before_istios_and_again_for_pods_that_a_later_webhook_labels():
    found = [one for one in rendered() if one["kind"] == "MutatingWebhookConfiguration"]
    (first, [early]), (last, [late]) = sorted((one["metadata"]["name"], one["webhooks"]) for one in found)
    assert first < "istio-revision-tag-default" < "kyverno-resource-mutating-webhook-cfg" < last
    assert last == "rallypoint-webhook"
    not_injected_yet = [{"key": "rallypoint.dev/gang", "operator": "DoesNotExist"}]
    assert late["objectSelector"].pop("matchExpressions") == not_injected_yet
    assert late == early


def test_package_chart_and_image_share_one_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == version
    assert f"any:{version}" in template().stdout


def test_the_webhooks_account_is_named_in_both_fields_so_that_a_rollback_clears_both():
    [pod] = [
        one["spec"]["template"]["spec"]
        for one in rendered()
        if (one["kind"], one["metadata"]["name"]) == ("Deployment", "rallypoint-webhook")
    ]
    assert pod["serviceAccount"] == pod["serviceAccountName"]


@pytest.mark.parametrize(
    ("value", "wrong"),
    [
        ("store.tolerations[0].effect=NoSchedule", "store.tolerations[0].efect=NoSchedule"),
        ("sidecar.resources.requests.memory=64Mi", "sidecar.resources.requests.memory=64MB"),
    ],
)
def test_helm_refuses_defaults_on_which_the_operator_would_not_start(value, wrong):
    assert template(f"defaults.{value}").returncode == 0
    assert "defaults" in template(f"defaults.{wrong}").stderr
