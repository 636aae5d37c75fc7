"""What Prometheus makes of the metrics."""

import subprocess
import urllib.request

from conftest import Demo


def test_promtool_accepts_the_metrics(demo: Demo) -> None:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"{demo.url}/metrics") as response:
        metrics = response.read()
    assert b"farqp_tunnel_up" in metrics
    subprocess.run(["promtool", "check", "metrics"], input=metrics, check=True)
