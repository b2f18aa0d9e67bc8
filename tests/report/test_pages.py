import re
import time

import pytest

from slurm_profile.model.job_profile import Frame, FullProfile, TimeSpan
from slurm_profile.model.profile import Hotspot, KindUse, PythonHotspot, Rank, Sampling
from slurm_profile.model.recording import Mark, Phase, Work
from slurm_profile.store.profiles import profile_bytes
from support import EPOCH, GIB, MIB, gpu_tables, profjob, record

HOSTILE = '<script>alert(1)</script>"><img src=x> $\\bad{ 水 ' + "w" * 150


def real_job():
    profjob("--", "sh", "-c", "head -c 50M /dev/zero | cksum; sleep 0.5")
    return ["report", "last"]


def wasteful_job():
    texts = {"name": HOSTILE, "command": HOSTILE, "node": HOSTILE, "program": HOSTILE}
    texts |= {"partition": HOSTILE, "parameters": {HOSTILE: HOSTILE}, "machine": {"os": HOSTILE}}
    record(cpus=8, mem_limit=64 * GIB, time_limit_s=86400.0, samples=4000, **texts)
    return ["report", "1"]


def profiled_job():
    stack = tuple(Frame(f"{HOSTILE}{n}", HOSTILE, n) for n in range(40))
    hotspots = [Hotspot(HOSTILE, HOSTILE, "program", 900.0, HOSTILE, 7)]
    ranks = [Rank(n, 40, 0, 900, 0.0, 600.0, 600.0, 10.0 * n, *[60.0] * 10) for n in range(40)]
    tables = [[Sampling(9000, 1200.0, 0.0, 600.0, 0.0, 0.0)], hotspots, ranks]
    tables += [[KindUse("program", 900.0), KindUse("mpi", 300.0)]]
    tables += [[PythonHotspot(HOSTILE, HOSTILE, 3, 600.0)]]
    path = record(cpus=2, busy=2, node=HOSTILE, tables=tables)
    full = FullProfile(hotspots, {stack: 600.0}, [TimeSpan(600.0, 600.0, "mpi", 300.0)])
    path.with_suffix(".profile").write_bytes(profile_bytes(full))
    return ["report", "1"]


def many_nodes():
    for index in range(40):
        busy = 2 if index == 17 else 7.8
        record(nodes=40, cpus=8, node=f"node{index}", busy=busy, mem=500 * MIB)
    return ["report", "1"]


def comparison():
    for index, partition in enumerate([HOSTILE, "large"] * 2):
        record(str(index), partition=partition, elapsed_s=100.0 * (index % 2) + 60 + index)
    record("9", partition="broken", state="FAILED", exit_code=1, command=HOSTILE)
    return ["compare", "--name", "work"]


def gpu_job(count=1):
    phases = [Phase(HOSTILE, 1, 100.0, 50.0), Phase("compute", 1, 500.0, gpu_utilization=0.95)]
    tables = [
        phases,
        [Mark(0.0, HOSTILE), Mark(100.0, "compute")],
        [Work("option", 0, HOSTILE, 6.0)],
    ]
    record(tables=tables + gpu_tables(busy=[0.8] * count, model=HOSTILE), request={"gpus": count})
    return ["report", "1"]


def many_gpus():
    return gpu_job(40)


def cpu_against_gpu():
    for size in (1, 2, 3):
        for gpus, rate in ((0, 10.0), (1, 4.0**size)):
            tables = [[Work("kernel", 0, HOSTILE, 100.0, rate, float(gpus), 0.0, 600.0)]]
            tables += gpu_tables(model=HOSTILE) * gpus
            where = {"partition": ["cpu", HOSTILE][gpus], "request": {"gpus": gpus}}
            record(f"{size}{gpus}", tables=tables, parameters={HOSTILE: str(size)}, **where)
    return ["compare", "--name", "work"]


def scaling():
    for job, (partition, cpus) in enumerate((p, c) for p in (HOSTILE, "large") for c in (1, 2, 8)):
        record(str(job), partition=partition, cpus=cpus, busy=cpus, elapsed_s=60.0 + 600 / cpus)
    return ["compare", "--name", "work", "--by", "partition,cpus"]


def cluster():
    running = {"state": "RUNNING", "exit_code": None, "start": time.time() - EPOCH - 600}
    gpus = {"tables": gpu_tables(busy=[0.1]), "request": {"gpus": 1, "account": HOSTILE}}
    record(name=HOSTILE, user=HOSTILE, partition=HOSTILE, cpus=8, **gpus, **running)
    record("2", start=running["start"] - 3600)
    return ["cluster"]


@pytest.fixture
def opened(browser, home):
    context = browser.new_context(java_script_enabled=False)
    page = context.new_page()
    page.complaints = []
    page.on("console", lambda message: page.complaints.append(message.text))
    page.on(
        "request",
        lambda r: (
            r.url.startswith(("data:", f"file://{home}/page.html")) or page.complaints.append(r.url)
        ),
    )

    def open_page(words):
        assert profjob(*words, "-o", "page.html").stderr == ""
        page.goto((home / "page.html").as_uri())
        return page

    yield open_page
    context.close()


@pytest.mark.parametrize(
    "make",
    [
        real_job,
        wasteful_job,
        profiled_job,
        many_nodes,
        comparison,
        gpu_job,
        many_gpus,
        cpu_against_gpu,
        scaling,
        cluster,
    ],
)
def test_a_page_is_small_offline_quiet_and_fits_any_screen(opened, home, make):
    page = opened(make())
    assert (home / "page.html").stat().st_size < 400_000
    assert page.locator("figure > svg").count() >= 2
    assert page.locator("script, img, iframe").count() == 0
    assert re.match("Recording.* cost |No recording went", page.inner_text("footer"))
    for width in (320, 390, 768, 980, 1400):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.complaints == []


def test_the_job_page_goes_from_verdict_to_method_and_keeps_text_as_text(opened):
    page = opened(wasteful_job())
    sections = [section.get_attribute("id") for section in page.locator("section").all()]
    assert " ".join(sections) == (
        "verdict use next-run over-time steps nodes commands counters machine method"
    )
    assert HOSTILE in page.inner_text("#verdict")
    assert "#SBATCH --cpus-per-task=1\n#SBATCH --mem=700M\n" in page.inner_text("pre")
    assert "Requested: 64 GiB" in page.inner_text("#over-time")
    assert "InfiniBand\nunknown" in page.inner_text("#counters")


def test_charts_follow_dark_mode_and_print_is_light(opened):
    page = opened(wasteful_job())
    colours = []
    for media, scheme in (("screen", "light"), ("screen", "dark"), ("print", "dark")):
        page.emulate_media(media=media, color_scheme=scheme)
        colours.append(page.evaluate("getComputedStyle(document.querySelector('svg text')).fill"))
    assert colours[0] == colours[2] != colours[1]


def test_many_nodes_become_a_band_and_a_heat_map_with_outliers_named(opened):
    page = opened(many_nodes())
    assert "Lowest to highest node" in page.inner_text("#over-time")
    assert page.locator("svg[aria-label='CPU of every node'] image").count() > 0
    assert "25% on node17" in page.inner_text("#nodes")


def test_the_comparison_page_leads_with_the_winner_and_lists_failures(opened):
    page = opened(comparison())
    assert page.inner_text("h1") == f"{HOSTILE} is both faster and cheaper."
    assert "FAILED (exit code 1)" in page.inner_text("#left-out")


def test_a_gpu_job_leads_with_its_gpu_and_shows_staging_beside_compute(opened):
    page = opened(gpu_job())
    assert page.inner_text("h1") == "The job kept its GPU busy 80% of the time."
    assert "compute\t8\xa0min 20\xa0s\t83%" in page.inner_text("#phases")
    assert page.locator(".strip > span").count() == 2
    assert "SM activity\nunknown" in page.inner_text("#gpus")
    assert page.locator("svg[aria-label^='GPU']").count() == 3
