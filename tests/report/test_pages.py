import contextlib
import re
import sqlite3

import pytest

import example_pages as examples
from browsing import fits, serious_faults
from example_pages import HOSTILE
from support import profjob, record

NAMES = "real_job wasteful_job profiled_job many_nodes comparison gpu_job many_gpus cpu_against_gpu"
NAMES += " scaling cluster scripted_job array workflow imported_job rest_of_the_machine"
QUESTIONS = ["Did it go well?", "Where did the time go?", "What do I change?"]


@pytest.mark.parametrize("name", NAMES.split())
def test_a_page_is_small_offline_and_usable_by_anyone_on_any_screen(opened, home, name):
    is_dark = len(name) % 2
    page = opened(getattr(examples, name)(), color_scheme="dark" if is_dark else "light")
    assert (home / "page.html").stat().st_size < 400_000
    assert page.locator("script").count() == 1
    assert page.locator("iframe, img:not([src^='data:'])").count() == 0
    assert page.locator(".answers h2").all_inner_texts() == QUESTIONS
    assert re.match(
        "Recording.* cost |No recording went|profjob recorded", page.inner_text("footer")
    )
    assert serious_faults(page) == []
    fits(page)
    # No figure has more than three significant digits.
    assert (
        re.findall(
            r"(?<![\w.])(?:0\.0*[1-9]\d{3}|0\.000|[1-9]\.\d{3}|\d\d\.\d\d)\d*(?![\w.-])",
            page.inner_text("main"),
        )
        == []
    )


def test_without_a_script_the_verdict_and_the_charts_are_whole(opened):
    page = opened(examples.wasteful_job(), java_script_enabled=False)
    assert HOSTILE in page.inner_text("#verdict")
    assert "#SBATCH --cpus-per-task=1\n#SBATCH --mem=700M\n" in page.inner_text("pre")
    assert "Requested: 64 GiB" in page.inner_text("#over-time")
    # One core of eight is busy, on an axis that ends at 1.2 times the request.
    plot, used = (page.locator(f"#chart-cpu {each}").bounding_box() for each in (".plot", ".area"))
    assert used["height"] / plot["height"] == pytest.approx(1 / 8 / 1.2, abs=0.01)
    assert page.locator("button").count() == 0


def test_the_three_answers_are_on_the_first_screen(opened):
    page = opened(examples.scripted_job(), viewport={"width": 1280, "height": 720})
    box = page.locator(".answers").bounding_box()
    assert box["y"] + box["height"] < 720
    assert page.inner_text(".outcome") == "Partly. It completed in 10 min."
    assert "33% computing, 17% copying and 50% idle" in page.inner_text("#time-use")
    assert "Take sleep out of the script" in page.inner_text("#next-run")


def test_memory_that_no_sample_saw_is_not_blamed_on_a_gpu():
    for job, cpus in (("1", 1), ("2", 2)):
        with contextlib.closing(sqlite3.connect(record(job, cpus=cpus))) as database, database:
            database.execute("UPDATE totals SET mem_bytes = NULL, processes = NULL")
            database.execute("UPDATE samples SET mem_bytes = NULL")
    said = " ".join(profjob("compare", "1", "2").stdout.split())
    assert "Not measured: Peak memory. It ended before a sample could see that." in said


def test_what_was_not_measured_is_listed_once_with_why(opened):
    page = opened(examples.gpu_job())
    text = page.text_content("#unknown")
    assert (text.count("SM activity"), text.count("InfiniBand")) == (1, 2)
    assert "kernel.task_delayacct=1" in text
    assert page.locator("dd:text-is('unknown'), #nodes td:text-is('unknown')").count() == 0


@pytest.mark.parametrize(
    ("elapsed_s", "tag", "stake"),
    [
        (20, "Minor", "2.33 fewer core-minutes"),
        (3600, "Warning", "7 fewer core-hours"),
        (72000, "Costly", "140 fewer"),
    ],
)
def test_a_finding_is_as_loud_as_its_stake(opened, elapsed_s, tag, stake):
    record(cpus=8, elapsed_s=float(elapsed_s), time_limit_s=1.2 * elapsed_s, mem_limit=8 << 30)
    page = opened(["report", "1"])
    assert page.text_content("#idle_cores .tag") == tag
    assert stake in page.inner_text("#next-run")
    assert page.is_visible("#unused_memory") == (tag != "Minor")
    shown = profjob("show", "1").stdout
    assert (f"{tag}: 7 of your 8" in shown) == (tag != "Warning")
    assert ("Its peak was 500 MiB" in shown) == (tag != "Minor")


def test_charts_follow_dark_mode_and_print_is_light(opened):
    page, colours = opened(examples.wasteful_job()), []
    for media, scheme in (("screen", "light"), ("screen", "dark"), ("print", "dark")):
        page.emulate_media(media=media, color_scheme=scheme)
        colours.append(page.evaluate("getComputedStyle(document.querySelector('.area')).fill"))
    assert colours[0] == colours[2] != colours[1]
    assert (page.is_visible("#chart-cpu .plot"), page.is_visible(".tools")) == (True, False)


def test_the_comparison_page_leads_with_the_winner_and_lists_failures(opened):
    page = opened(examples.comparison())
    assert page.inner_text("h1") == f"{HOSTILE} is both faster and cheaper."
    assert "FAILED (exit code 1)" in page.text_content("#left-out")


def test_a_gpu_job_leads_with_its_gpu_and_shows_staging_beside_compute(opened):
    page = opened(examples.gpu_job())
    assert page.inner_text("h1") == "The job kept its GPU busy 80% of the time."
    assert "compute\t8\xa0min 20\xa0s\t83%" in page.inner_text("#phases")
    assert page.locator("#strip-phases i").count() == 2
    assert page.locator("figure[id^='chart-gpu']").count() == 3
