"""The metrics, as Prometheus's own linter sees them."""

import subprocess
from urllib.request import urlopen

from program import serving


def test_promtool_has_no_complaint():
    with serving("demo") as address, urlopen(f"http://{address}/metrics") as reply:
        metrics = reply.read().decode()
    for name in ["bridge_tokens_total", "bridge_turn_seconds_bucket", "bridge_build_info", "process_cpu_seconds_total"]:
        assert f"\n{name}" in metrics
    done = subprocess.run(["promtool", "check", "metrics"], input=metrics, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")
