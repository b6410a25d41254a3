"""The alert rules and the dashboard in a real Prometheus, which scrapes the real binary. Grafana itself does not run."""

import json
import re
import subprocess
from contextlib import ExitStack

import pytest
from manual import ROOT
from openai import APIStatusError, OpenAI
from program import free_port, serving
from prometheus import JOB, scraping, wait_for_none
from test_alerts import FILE, RULES
from vendor import CHATBOT, KEY

DASHBOARD = json.loads((ROOT / "deploy/monitoring/dashboard.json").read_text())
QUERIES = [query for panel in DASHBOARD["panels"] for query in panel.get("targets", [])]


@pytest.fixture
def redis(tmp_path):
    port = free_port()
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as server:
        assert any("Ready to accept" in line for line in server.stdout)
        server.url = f"redis://127.0.0.1:{port}"
        yield server
        server.kill()


def configuration(vendor, redis, admin):
    """The short retention brings the next sweep forward, which reports the stored bytes."""

    def backend(url):
        return f'{{ kind = "maiagent", base_url = "{url}", api_key_env = "KEY" }}'

    return f"""
        admin_listen = "{admin}"
        store = {{ url = "{redis.url}", durable = false, max_size = "1MiB", retention = "1m" }}
        [backends]
        well = {backend(vendor.url)}
        down = {backend(f"http://127.0.0.1:{free_port()}")}
        [models]
        plain = {{ backend = "well", target = "{CHATBOT}" }}
        covered = {{ backend = "down", target = "{CHATBOT}", fallbacks = ["plain"] }}
        uncovered = {{ backend = "down", target = "{CHATBOT}" }}
        missing = {{ backend = "well", target = "{CHATBOT[:-1]}f" }}
    """


def refused(code, call, **arguments):
    with pytest.raises(APIStatusError) as raised:
        call(**arguments)
    assert raised.value.code == code


def cause_trouble(client, prometheus):
    """Causes each event no more often than its alert needs, so that a counter's first step must be seen."""
    create = client.responses.create
    create(model="covered", input="Hello")
    create(model="plain", input="Hello")
    for _ in range(3):
        refused("vendor_unreachable", create, model="uncovered", input="Hello")
    refused("vendor_target_not_found", create, model="missing", input="Hello")
    refused("storage_quota_exceeded", client.files.create, file=("large.txt", b"x" * 600_000), purpose="user_data")
    # Histograms and the counts of tokens appear with their first turn.
    prometheus.wait_for('bridge_turn_seconds_count{model="plain"}')
    for nth in range(10):
        history = [{"role": role, "content": f"{nth} {role} " * 10_000} for role in ["user", "assistant"]]
        create(model="plain", input=[*history, {"role": "user", "content": "And now?"}])


def problem_of(query, prometheus):
    """A query must give a series, with every label that its legend names."""
    expression = query["expr"].replace("$job", JOB).replace("$instance", ".*").replace("$__rate_interval", "5m")
    legend = set(re.findall(r"{{(\w+)}}", query["legendFormat"]))
    drawn = [series for series in prometheus.query(expression) if series["value"][1] != "NaN"]
    return None if any(legend <= set(series["metric"]) for series in drawn) else expression


def values_of(variable, prometheus):
    selector, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
    return prometheus.get(f"label/{label}/values", **{"match[]": selector.replace("$job", JOB)})


def test_real_trouble_raises_every_alert_and_fills_every_panel(vendor, redis, tmp_path):
    vendor.otherwise = ["Fine."]
    config, admin = tmp_path / "bridge.toml", f"127.0.0.1:{free_port()}"
    config.write_text(configuration(vendor, redis, admin))
    with ExitStack() as bridge:
        address = bridge.enter_context(serving("serve", "--config", config, KEY=KEY))
        with scraping(admin, FILE, tmp_path) as prometheus:
            variables = [variable for variable in DASHBOARD["templating"]["list"] if variable["type"] == "query"]
            assert [values_of(variable, prometheus) for variable in variables] == [[JOB], [admin]]
            assert [
                name for name, rule in RULES.items() if name != "BridgeDown" and prometheus.query(rule["expr"])
            ] == []

            with OpenAI(base_url=f"http://{address}/v1", api_key="unused", max_retries=0) as client:
                cause_trouble(client, prometheus)
            wait_for_none(lambda: set(RULES) - {"BridgeDown", "BridgeStoreFailing"} - prometheus.active_alerts())
            wait_for_none(lambda: [problem for query in QUERIES if (problem := problem_of(query, prometheus))])

            redis.kill()
            wait_for_none(lambda: {"BridgeStoreFailing"} - prometheus.active_alerts())
            bridge.close()
            wait_for_none(lambda: {"BridgeDown"} - prometheus.active_alerts())
