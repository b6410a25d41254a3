"""A real Prometheus that scrapes one address every second."""

import json
import subprocess
import time
from contextlib import contextmanager
from urllib.parse import urlencode
from urllib.request import urlopen

import yaml
from program import free_port

JOB = "any-name"


class Prometheus:
    def __init__(self, address):
        self.address = address

    def get(self, path, **parameters):
        with urlopen(f"http://{self.address}/api/v1/{path}?{urlencode(parameters)}") as reply:
            return json.load(reply)["data"]

    def query(self, expression):
        return self.get("query", query=expression)["result"]

    def wait_for(self, expression):
        wait_for_none(lambda: None if self.query(expression) else expression)

    def active_alerts(self):
        """Those that fire, or wait out their `for`."""
        return {alert["labels"]["alertname"] for alert in self.get("alerts")["alerts"]}


@contextmanager
def scraping(target, rules, directory):
    config, address = directory / "prometheus.yaml", f"127.0.0.1:{free_port()}"
    intervals = {"scrape_interval": "1s", "evaluation_interval": "200ms"}
    job = {"job_name": JOB, "static_configs": [{"targets": [target]}]}
    config.write_text(yaml.safe_dump({"global": intervals, "rule_files": [str(rules)], "scrape_configs": [job]}))
    flags = [f"--config.file={config}", f"--storage.tsdb.path={directory}/series", f"--web.listen-address={address}"]
    with subprocess.Popen(["prometheus", *flags, "--log.level=warn"]) as process:
        try:
            prometheus = Prometheus(address)
            prometheus.wait_for("count_over_time(bridge_build_info[1m]) > 1")
            yield prometheus
        finally:
            process.kill()


def wait_for_none(missing):
    """Calls `missing` until it returns nothing."""
    deadline = time.monotonic() + 60
    while True:
        try:
            left = missing()
        except OSError as error:
            left = error
        if not left:
            return
        assert time.monotonic() < deadline, left
        time.sleep(0.1)
