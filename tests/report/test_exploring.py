import json
import time

import pytest

import example_pages as examples
from support import EPOCH, profjob, record


def place(page, chart, across, down=0.5):
    plot = page.locator(f"{chart} .plot")
    plot.scroll_into_view_if_needed()
    box = plot.bounding_box()
    return box["x"] + across * box["width"], box["y"] + down * box["height"]


def ticks(page, chart):
    return page.locator(f"{chart} .ticks span").all_inner_texts()


def test_charts_share_one_cursor_and_name_what_ran(opened):
    page = opened(examples.scripted_job())
    page.mouse.move(*place(page, "#chart-cpu", 0.9))
    assert page.inner_text("#tip") == "9 min\nlmp, measure"
    assert page.locator("#chart-cpu .keys b").first.inner_text() == "2 cores"
    assert page.locator("#chart-memory .keys b").first.inner_text() == "500 MiB"
    behind = page.locator("#chart-memory .behind").all_inner_texts()
    assert behind == ["cp", "sleep", "lmp", "relax", "measure"]


def test_dragging_zooms_every_chart_and_a_double_click_undoes_it(opened):
    page = opened(examples.scripted_job())
    whole = ticks(page, "#chart-memory")
    page.mouse.move(*place(page, "#chart-cpu", 0.64))
    page.mouse.down()
    page.mouse.move(*place(page, "#chart-cpu", 0.86), steps=3)
    page.mouse.up()
    assert ticks(page, "#chart-memory") == [
        "6 min 30 s",
        "7 min",
        "7 min 30 s",
        "8 min",
        "8 min 30 s",
    ]
    # 400 s is where `lmp` begins, in the strip and on the axis.
    start = page.locator("#strip-commands [data-name=lmp]").bounding_box()["x"]
    assert start == pytest.approx(place(page, "#chart-cpu", (400 - 384) / 132)[0], abs=8)
    page.dblclick("#chart-memory .plot")
    assert ticks(page, "#chart-cpu") == whole


def test_the_keyboard_moves_the_cursor_and_zooms(opened):
    page = opened(examples.scripted_job())
    whole = ticks(page, "#chart-cpu")
    page.focus("#chart-cpu .plot")
    page.keyboard.press("Shift+ArrowRight")
    assert page.text_content(".tools output").startswith("1 min, cp, Used 1 cores")
    page.keyboard.press("+")
    assert ticks(page, "#chart-memory") == [f"{n} min" for n in range(1, 6)]
    page.keyboard.press("Escape")
    assert ticks(page, "#chart-memory") == whole


def test_a_finding_links_to_the_span_that_shows_it(opened):
    page = opened(examples.scripted_job())
    page.click("#stalled a:text('from 1 min 40 s to 6 min 40 s')")
    assert page.url.endswith("#chart-cpu")
    assert ticks(page, "#chart-cpu") == ["2 min", "4 min", "6 min"]
    assert page.locator(".timeline.marking").count() == 1


@pytest.mark.parametrize(("nodes", "size"), [(40, "each node"), (300, "of every 3")])
def test_a_wide_job_has_a_heat_map_in_which_no_idle_node_hides(opened, nodes, size):
    for index in range(nodes):
        record(nodes=nodes, cpus=8, node=f"node{index}", busy=2 if index == 17 else 7.8, samples=4)
    page = opened(["report", "1"])
    assert size in page.inner_text("#chart-node-map figcaption")
    page.mouse.move(*place(page, "#chart-node-map", 0.5, (17.5 if nodes == 40 else 16.5) / nodes))
    assert page.inner_text("#tip").endswith("node17: 25% busy")
    assert "25% on node17" in page.inner_text(".outliers")
    page.click("#nodes summary")
    page.fill("#nodes input", "outlier")
    assert page.locator("#nodes tbody th:visible").all_inner_texts() == ["node17 (outlier)"]


def test_a_table_sorts_by_value_and_not_by_text(opened):
    page = opened(examples.scripted_job())
    orders = []
    for heading in ("Peak memory", "Peak memory", "Command"):
        page.click(f"#script thead button:text-is('{heading}')")
        orders.append(
            [text.split()[0] for text in page.locator("#script tbody th").all_inner_texts()]
        )
    # 2.86 MiB, 732 KiB and 488 KiB.
    assert orders == [["cp", "sleep", "lmp"], ["lmp", "sleep", "cp"], ["cp", "lmp", "sleep"]]


def test_the_change_has_a_copy_button(opened):
    page = opened(examples.three_ways(), permissions=["clipboard-read", "clipboard-write"])
    page.click("#next-run button")
    page.wait_for_selector("#next-run button:text('Copied')")
    assert page.evaluate("navigator.clipboard.readText()").startswith("#SBATCH --partition=fast\n")


def test_only_what_is_meant_to_be_pasted_can_be_copied(opened):
    page = opened(examples.rest_of_the_machine())
    assert "copy the results back" in page.inner_text("#verdict")
    record("2", state="RUNNING", busy=0.0, start=time.time() - EPOCH - 600)
    idle = opened(["report", "2"])
    assert "scancel 2" in idle.inner_text("#next-run")
    for each in (page, idle):
        lines = "\n".join(each.locator(".copied").all_inner_texts()).splitlines()
        assert [line for line in lines if not line.startswith(("#SBATCH --", "export OMP_"))] == []


def test_the_comparison_marks_the_options_that_nothing_beats(opened):
    page = opened(words := examples.three_ways())
    assert sorted(page.locator("#chart-time-cost .plot .points").all_inner_texts()) == [
        "fast",
        "slow",
    ]
    page.hover("#chart-time-cost .plot .rings")
    assert page.inner_text("#tip") == "poor: 11 min 40 s, 93.3 core-minutes"
    assert sorted(json.loads(profjob(*words, "--json").stdout)["unbeaten"]) == ["fast", "slow"]
