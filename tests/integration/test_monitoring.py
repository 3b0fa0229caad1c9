"""The alerts and the dashboard, against what the operator exports and against the real promtool."""

import json
import re
import shutil
import subprocess
from collections import Counter
from types import SimpleNamespace

import pytest
import yaml

from harness import ROOT
from trainingrun.api.status import Phase, Reason
from trainingrun.controller.clock import system_clock
from trainingrun.controller.health import Health
from trainingrun.controller.runs.usage import UsageMeter
from trainingrun.controller.workqueue import WorkQueue

FOLDER = ROOT / "deploy/chart/monitoring"
[GROUP] = yaml.safe_load((FOLDER / "alerts.yaml").read_text())["groups"]
PANELS = json.loads((FOLDER / "dashboard.json").read_text())["panels"]
QUERIES = [target["expr"] for panel in PANELS for target in panel["targets"]]
PAGE = (ROOT / "docs/how-to/monitoring.md").read_text()
GOODPUT, GPU_HOURS = re.findall(r"\| `(sum.*)` \|", PAGE)

needs_promtool = pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool on PATH")


def metrics_in(text: str) -> set[str]:
    return set(re.findall(r"\btrainingrun_\w+", text))


async def test_only_exported_metrics_are_named_and_all_are_shown_and_documented():
    runs = SimpleNamespace(phases={("ns", "uid"): ("Running", "Training")}, endings=Counter(Completed=1))
    runs.deliveries = Counter({("team", "Sent"): 1})
    runs.usage = UsageMeter(system_clock)
    health = Health(leading=(runs, WorkQueue()))
    exported = {sample.name for family in health.collect() for sample in family.samples}
    assert metrics_in((FOLDER / "alerts.yaml").read_text()) <= exported
    assert metrics_in((FOLDER / "dashboard.json").read_text()) == metrics_in(PAGE) == exported


def test_queries_name_only_real_phases_and_reasons_and_each_alert_is_documented():
    text = " ".join([*QUERIES, *(rule["expr"] for rule in GROUP["rules"])])
    for label, known in (("phase", Phase), ("reason", Reason)):
        named = {word for words in re.findall(rf'{label}=~?"(.*?)"', text) for word in words.split("|")}
        assert named and named <= set(known)
    assert re.findall(r"^\| `(TrainingRun\w+)`", PAGE, re.MULTILINE) == [r["alert"] for r in GROUP["rules"]]


def promtool(command: list[str], document: dict, folder) -> None:
    (file := folder / "input.yaml").write_text(yaml.safe_dump(document))
    done = subprocess.run(["promtool", *command, file], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@needs_promtool
def test_the_dashboard_s_queries_parse(tmp_path):
    rules = [
        {"record": f"panel_{n}", "expr": query.replace("$__rate_interval", "1m")}
        for n, query in enumerate(QUERIES)
    ]
    promtool(["check", "rules"], {"groups": [{"name": "dashboard", "rules": rules}]}, tmp_path)


@needs_promtool
def test_the_queries_for_goodput_and_gpu_hours_give_what_the_series_hold(tmp_path):
    rates = {"queued": 600, "starting": 6, "training": 45, "lost": 6, "recovering": 3}
    series = {f'trainingrun_run_seconds_total{{namespace="ml", account="{k}"}}': v for k, v in rates.items()}
    inputs = [{"series": name, "values": f"0+{rate}x1440"} for name, rate in series.items()]
    inputs.append({"series": 'trainingrun_gpus_held{namespace="ml"}', "values": "0x720 8x719"})
    [panel] = [re.sub(r"\$job|\$namespace", ".*", query) for query in QUERIES if "account=" in query]
    expected = [(GOODPUT, "{}", 0.75), (panel, '{namespace="ml"}', 0.75), (GPU_HOURS, '{namespace="ml"}', 96)]
    checks = [
        {"expr": query, "eval_time": "24h", "exp_samples": [{"labels": labels, "value": value}]}
        for query, labels, value in expected
    ]
    case = {"interval": "1m", "input_series": inputs, "promql_expr_test": checks}
    promtool(["test", "rules"], {"tests": [case]}, tmp_path)


HEALTHY = {
    'trainingrun_leader{pod="a"}': "1x40",
    'trainingrun_leader{pod="b"}': "0x40",
    "trainingrun_dead_watches": "0x40",
    "trainingrun_queue_depth": "3x40",
    "trainingrun_reconciles_total": "0+100x40",
    "trainingrun_reconcile_errors_total": "0+2x40",
    'trainingrun_runs{namespace="ml", phase="Pending", reason="Queued"}': "9x40",
    'trainingrun_notifications_total{receiver="team", state="Sent"}': "0+1x40",
    'trainingrun_notifications_total{receiver="team", state="Failed"}': "0x40",
}


@needs_promtool
@pytest.mark.parametrize(
    ("series", "alert"),
    [
        (HEALTHY, None),
        ({}, "TrainingRunOperatorAbsent"),
        (HEALTHY | {'trainingrun_leader{pod="a"}': "0x40"}, "TrainingRunOperatorAbsent"),
        (HEALTHY | {"trainingrun_dead_watches": "0 0 1 " * 14}, "TrainingRunWatchesDead"),
        (HEALTHY | {"trainingrun_reconcile_errors_total": "0+50x40"}, "TrainingRunReconcileErrors"),
        (HEALTHY | {"trainingrun_queue_depth": "500x40"}, "TrainingRunBacklog"),
        (
            HEALTHY | {'trainingrun_runs{namespace="ml", phase="Pending", reason="SecretMissing"}': "1x40"},
            "TrainingRunsBlocked",
        ),
        (
            HEALTHY | {'trainingrun_notifications_total{receiver="team", state="Failed"}': "0x20 1x20"},
            "TrainingRunNotificationsLost",
        ),
    ],
)
def test_each_fault_fires_its_alert_and_no_other(series, alert, tmp_path):
    firing = {
        "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": "35m",
        "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else [],
    }
    inputs = [{"series": name, "values": values.strip()} for name, values in series.items()]
    case = {"interval": "1m", "input_series": inputs, "promql_expr_test": [firing]}
    promtool(["test", "rules"], {"rule_files": [str(FOLDER / "alerts.yaml")], "tests": [case]}, tmp_path)
