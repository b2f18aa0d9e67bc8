import json

import pytest

from support import profjob


def scaling(header, *rows):
    profjob("import", "-", input="\n".join([f"name,{header}", *(f"app,{row}" for row in rows)]))
    return json.loads(profjob("compare", "--name", "app", "--json").stdout)["scaling"]


def column(series, key):
    return [size[key] for size in series["sizes"]]


def test_strong_scaling_has_speed_up_efficiency_cost_and_the_largest_efficient_size():
    rows = ["a,1,8,3600", "a,2,16,2000", "a,4,32,1200", "a,8,64,900", "b,2,16,10", "b,4,32,10"]
    first, second = scaling("partition,nodes,cpus,elapsed_s", *rows)
    assert (first["kind"], first["resource"], first["setting"]) == (
        "strong",
        "nodes",
        {"partition": "a"},
    )
    assert column(first, "speedup") == pytest.approx([1, 1.8, 3, 4])
    assert column(first, "efficiency") == pytest.approx([1, 0.9, 0.75, 0.5])
    assert column(first, "cost") == pytest.approx([8, 8.889, 10.667, 16], abs=0.001)
    assert (first["largest_efficient"], second["largest_efficient"]) == (4, 2)
    assert "still 70% efficient is 4 nodes" in profjob("compare", "--name", "app").stdout


@pytest.mark.parametrize(
    ("label", "kind"), [("work", "weak"), ("cells", "weak"), ("threads", "strong")]
)
def test_a_problem_that_grows_with_the_size_is_weak_scaling(label, kind):
    (series,) = scaling(f"cpus,{label},elapsed_s", "1,10,100", "2,20,100", "4,40,200")
    expected = {"weak": [1, 1, 0.5], "strong": [1, 0.5, 0.125]}[kind]
    assert (series["kind"], column(series, "efficiency")) == (kind, pytest.approx(expected))


def test_a_grid_of_sizes_and_problems_has_both_kinds():
    rows = [f"{cpus},{work},{work / cpus + 1}" for cpus in (1, 2) for work in (10, 20)]
    found = [(s["kind"], s["setting"]) for s in scaling("cpus,work,elapsed_s", *rows)]
    assert found == [
        ("strong", {"work": "10"}),
        ("strong", {"work": "20"}),
        ("weak", {"work per cpu": "10"}),
    ]


def test_runs_of_one_size_have_no_scaling():
    assert scaling("partition,cpus,elapsed_s", "a,1,100", "b,4,30") == []


def test_a_tie_at_the_top_is_not_called_a_tie_of_all():
    scaling("partition,elapsed_s", "a,10", "a,11", "b,10.2", "b,11", "c,50", "c,51")
    assert "a and b are the fastest" in profjob("compare", "--name", "app").stdout


def test_a_label_that_changes_out_of_step_with_the_size_is_named():
    scaling("cpus,grid,elapsed_s", "1,100,10", "2,500,10")
    assert "only if `grid`, which also changed," in profjob("compare", "--name", "app").stdout
