"""`rallypoint webhook` as a process, over TLS."""

import http.client
import json
import ssl

import pytest

from rallypoint_common.errors import SetupError
from rallypoint_webhook.app import MAX_REVIEW_BYTES, Certificate
from support.admissions import indexed_pod, review, start_webhook, write_certificate
from support.processes import Services, http_get, wait_until
from support.prometheus import assert_clean


@pytest.fixture(scope="module")
def webhook(tmp_path_factory):
    with Services(tmp_path_factory.mktemp("webhook")) as services:
        yield start_webhook(services)


def post(webhook, body):
    connection = http.client.HTTPSConnection(webhook.host, webhook.port, context=webhook.trust, timeout=60)
    try:
        connection.request("POST", "/mutate", body, {"Content-Type": "application/json"})
        reply = connection.getresponse()
        return reply.status, reply.read().decode()
    finally:
        connection.close()


def admits(webhook):
    try:
        return "patch" in json.loads(post(webhook, json.dumps(review(indexed_pod())))[1])["response"]
    except ssl.SSLCertVerificationError:
        return False


@pytest.mark.parametrize("body", [b"", b"[]", b"\xff", b'{"request": {}}', b"[" * 100_000])
def test_what_is_no_review_is_refused_and_harms_nothing(webhook, body):
    status, text = post(webhook, body)
    assert (status, text.partition(":")[0]) == (400, "not an AdmissionReview of a pod")
    before = webhook.metric("webhook_admissions_total", outcome="injected")
    assert admits(webhook)
    assert webhook.metric("webhook_admissions_total", outcome="injected") == before + 1


def test_its_metrics_are_clean(webhook):
    assert_clean(http_get(webhook.metrics_port, "/metrics")[1], "webhook_admissions_total")


def test_review_past_the_limit_is_refused(webhook):
    assert post(webhook, b" " * (MAX_REVIEW_BYTES + 1))[0] == 413


def test_new_certificate_is_picked_up_and_half_of_one_is_not(webhook, tmp_path):
    folder, trust = webhook.log_path.parent, write_certificate(tmp_path)
    (tmp_path / "tls.crt").replace(folder / "tls.crt")
    wait_until(lambda: "keeping the earlier certificate" in webhook.log())
    assert admits(webhook)
    (tmp_path / "tls.key").replace(folder / "tls.key")
    webhook.trust = trust
    wait_until(lambda: admits(webhook), "the new certificate")


def test_swapped_files_are_named(tmp_path):
    write_certificate(tmp_path)
    with pytest.raises(SetupError, match=r"tls\.key and .*tls\.crt are not a PEM certificate"):
        Certificate(tmp_path / "tls.key", tmp_path / "tls.crt")
