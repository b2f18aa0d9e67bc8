import json
import shutil
import subprocess
import time
import urllib.parse
import urllib.request

from mailbox_server import free_port
from slurm_profile.model.usage import GpuUse
from slurm_profile.site.metrics.prometheus import MOST, MOST_SERIES
from support import EPOCH, MIB, gpu_tables, require, wait_for


def crowd(site):
    """Two jobs that are watched, and many of other users whose agents are silent."""
    start = int(time.time()) - 600
    running = {"state": "RUNNING", "start": start - EPOCH, "step": "all", "scope": "job", "cpus": 8}
    cards = [GpuUse(0, 30 * n, 30, 0.25, 0.25) for n in range(1, 21)]
    site.record("1", busy=2, tables=gpu_tables(600, [0.25]), gpu_samples=cards, **running)
    site.record("2", busy=8, **running)
    lines = [
        f'{n}|{n}|{site.user}|a"b|gpu|{start}|0|1|n1|cpu=8,mem=1G,gres/gpu={2 - n}|' for n in (1, 2)
    ]
    lines += [f"{n}|{n}|u{n}|a{n}|p{n}|{start}|0|1|x{n}|cpu=1|" for n in range(10, 3010)]
    (site.prefix / "queue").write_text("\n".join(lines))
    site.command("squeue", f'[ "$1" = -has ] || cat {site.prefix}/queue')
    site.run("archive")


def test_the_series_are_bounded_and_unknown_use_is_absent(site):
    require(shutil.which("promtool"), "Prometheus is not installed")
    assert "profjob_slurm_up 0.0" in site.run("metrics").stdout
    crowd(site)
    text = site.run("metrics").stdout
    subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)
    pairs = (line.rpartition(" ") for line in text.splitlines() if line[0] != "#")
    series = {name.removeprefix("profjob_"): float(value) for name, _, value in pairs}
    assert len(series) <= MOST_SERIES < 1600
    wanted = {"cores": 16, "busy_cores": 10, "busy_gpus": 0.25, "used_memory_bytes": 1000 * MIB}
    assert {name: series[f'partition_{name}{{partition="gpu"}}'] for name in wanted} == wanted
    assert series['user_jobs{user="(others)"}'] == 3001 - MOST
    assert 'user_busy_cores{user="(others)"}' not in series
    assert (series["agents_reporting"], series["agents_silent"]) == (1, 3000)


def test_prometheus_answers_every_query_of_the_dashboard(site, home):
    require(shutil.which("prometheus-node-exporter"), "Prometheus is not installed")
    crowd(site)
    site.run("metrics", "-o", home / "profjob.prom")
    exporter, server = (f"127.0.0.1:{free_port()}" for _ in range(2))
    scrape = {"job_name": "node", "static_configs": [{"targets": [exporter]}]}
    settings = {"global": {"scrape_interval": "1s"}, "scrape_configs": [scrape]}
    (home / "prometheus.yml").write_text(json.dumps(settings))
    textfile = ["--collector.disable-defaults", "--collector.textfile"]
    textfile += [f"--collector.textfile.directory={home}", f"--web.listen-address={exporter}"]
    options = [f"--config.file={home}/prometheus.yml", f"--storage.tsdb.path={home}/data"]
    programs = [
        subprocess.Popen(["prometheus-node-exporter", *textfile]),
        subprocess.Popen(["prometheus", *options, f"--web.listen-address={server}"]),
    ]

    def answer(query):
        url = f"http://{server}/api/v1/query?{urllib.parse.urlencode({'query': query})}"
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as reply:
                return json.load(reply)["data"]["result"]
        except OSError:
            return []

    try:
        wait_for(lambda: answer("profjob_slurm_up"), 60)
        panels = json.loads(site.run("metrics", "--dashboard").stdout)["panels"]
        queries = [target["expr"] for panel in panels for target in panel["targets"]]
        assert len(queries) > 15
        assert [query for query in queries if not answer(query)] == []
    finally:
        for program in programs:
            program.kill()
            program.wait()
