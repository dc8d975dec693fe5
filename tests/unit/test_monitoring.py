"""The chart's alerts, dashboard and PodMonitors, short of a running job."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
import yaml

from tests import tools
from tests.cluster.harness.project import CHART, ROOT

RULES, CASES = CHART / "files" / "rules.yaml", Path(__file__).with_name("alerts.yaml")


@pytest.mark.parametrize(("verb", "file"), [("check", RULES), ("test", CASES)])
def test_promtool_passes_the_rules(verb, file):
    if (promtool := tools.promtool()) is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("promtool is not on PATH")
    result = subprocess.run([promtool, verb, "rules", file], capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, result.stdout + result.stderr


def test_every_alert_has_a_case():
    assert set(re.findall(r"alert: (\w+)", RULES.read_text())) == set(
        re.findall(r"alertname: (\w+)", CASES.read_text())
    )


def test_only_documented_metrics_are_queried():
    documented = "".join(page.read_text() for page in (ROOT / "docs").rglob("*.md"))
    queried = {name for file in (CHART / "files").iterdir() for name in re.findall(r"\bkuberl_\w+", file.read_text())}
    assert [name for name in queried if not re.search(f"`{name}[`{{]", documented)] == []


def test_the_chart_ships_them_unchanged():
    values = [f"--set=monitoring.{part}.enabled=true" for part in ("podMonitor", "rules", "dashboard")]
    values += ["--set=monitoring.rules.labels.release=prometheus", "--set=watchNamespaces={a,b}"]
    command = [tools.BIN / "helm", "template", CHART, "--show-only=templates/monitoring.yaml", *values]
    rendered = subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout
    operator, jobs, rules, dashboard = sorted(
        yaml.safe_load_all(rendered), key=lambda each: ["PodMonitor", "PrometheusRule", "ConfigMap"].index(each["kind"])
    )
    assert operator["spec"]["selector"]["matchLabels"]["app.kubernetes.io/name"] == "kuberl-operator"
    assert jobs["spec"]["namespaceSelector"] == {"matchNames": ["a", "b"]}
    assert (rules["spec"], rules["metadata"]["labels"]["release"]) == (yaml.safe_load(RULES.read_text()), "prometheus")
    assert json.loads(dashboard["data"]["kuberl.json"]) == json.loads((CHART / "files" / "dashboard.json").read_text())
