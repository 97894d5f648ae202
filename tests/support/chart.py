"""The Helm chart, rendered with no cluster."""

import os
import subprocess

import yaml

from support.prometheus import CHART

_SWITCHES = "podMonitors.enabled podMonitors.sidecars rules.enabled dashboards.enabled scrapeAnnotations"
ALL_MONITORING = ",".join(f"monitoring.{switch}=true" for switch in _SWITCHES.split())


def template(*values, namespace="rallypoint-system", flags=()):
    command = ["helm", "--kubeconfig", os.devnull, "template", "rallypoint", CHART, "-n", namespace]
    settings = ",".join(["image.repository=any", *values])
    return subprocess.run([*command, *flags, "--set", settings], capture_output=True, text=True)


def rendered(*values, **options):
    done = template(*values, **options)
    assert done.returncode == 0, done.stderr
    return list(filter(None, yaml.safe_load_all(done.stdout)))
