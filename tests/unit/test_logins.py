"""The kinds of credentials and environments under which kubectl reaches a cluster, and so must we."""

import base64
import json
import time

import pytest
from click.testing import CliRunner

from rallypoint.commands.status import command
from support.api_server import ApiServer
from support.processes import free_port
from support.specs import document

VERSION = "client.authentication.k8s.io/v1beta1"
# In base64url these bytes take both of the characters that base64 lacks.
CLAIMS = base64.urlsafe_b64encode(json.dumps({"name": "a???b>>>c", "exp": time.time() + 9999}).encode())
TOKEN = f"e30.{CLAIMS.decode().rstrip('=')}.signature"
CREDENTIAL = json.dumps({"apiVersion": VERSION, "kind": "ExecCredential", "status": {"token": TOKEN}})
PLUG_IN = f"""#!/bin/sh
[ -z "$1" ] || echo "$KUBERNETES_EXEC_INFO" | grep -q 127.0.0.1 || exit 1
echo '{CREDENTIAL}'
"""
PLUG_IN_USER = {"apiVersion": VERSION, "command": "./plug-in"}
CASES = {
    "OIDC": ({"auth-provider": {"name": "oidc", "config": {"id-token": TOKEN}}}, {}),
    "a plug-in beside the kubeconfig": ({"exec": PLUG_IN_USER}, {}),
    "a plug-in that needs the cluster": (
        {"exec": PLUG_IN_USER | {"args": ["1"], "provideClusterInfo": True}},
        {},
    ),
    "a netrc with a default": ({"token": TOKEN}, {"NETRC": "{folder}/netrc"}),
    "a range in NO_PROXY": ({"token": TOKEN}, {"http_proxy": "{closed}", "no_proxy": "127.0.0.0/8"}),
}


@pytest.mark.parametrize("case", CASES)
def test_status_reaches_the_cluster(tmp_path, case):
    user, variables = CASES[case]
    (tmp_path / "netrc").write_text("default login anonymous password any\n")
    (tmp_path / "plug-in").write_text(PLUG_IN)
    (tmp_path / "plug-in").chmod(0o755)
    places = {"folder": tmp_path, "closed": f"http://127.0.0.1:{free_port()}"}
    with ApiServer() as server:
        server.token = TOKEN
        server.put(document("llama") | {"status": {"phase": "Running"}})
        arguments = ["llama", "-o", "json", "--kubeconfig", server.kubeconfig(tmp_path, **user)]
        env = {name: value.format(**places) for name, value in variables.items()}
        result = CliRunner().invoke(command, arguments, env=env, catch_exceptions=False)
    assert json.loads(result.stdout)["phase"] == "Running"
