"""`profjob serve` for one user, from a plain install."""

import json
import re
from urllib.parse import urlsplit

import pytest

from browsing import new_tab
from campus import AS_USER, User, burn
from serving import get, serving
from support import profjob, require


def test_one_user_needs_the_token_and_gets_what_the_commands_give(user):
    user.run(f"srun -p small profjob --name water -- {burn(0.3)}")
    user.run(f"srun -p large profjob --name water -- {burn(0.3)}")
    job = user.json("show last")["job"]
    with serving(user, "--port 0 --prefix ood/x/") as address:
        base, _, token = address.partition("/?token=")
        assert (urlsplit(base).hostname, urlsplit(base).path) == ("127.0.0.1", "/ood/x")
        for path in (
            "/",
            "/jobs",
            f"/api/jobs/{job}",
            "/api/openapi.json",
            "/nosuch",
            "/?token=%C3%A9",
        ):
            assert get(base + path, X_Remote_User=user.name)[0] == 401
        assert get(address)[0] == 200
        assert get(address, method="POST")[0] == 405
        for path, line in {
            "jobs": "list",
            f"jobs/{job}": f"show {job}",
            f"jobs/{job}/workflow": f"workflow {job}",
            "compare?name=water": "compare --name water",
            "cluster": "cluster",
        }.items():
            _, text = get(f"{base}/api/{path}", Authorization=f"Bearer {token}")
            assert (
                json.dumps(json.loads(text), indent=2) + "\n"
                == user.run(f"profjob {line} --json").stdout
            ), path
        status, text = get(f"{base}/api/jobs?since=soon&token={token}")
        assert (status, "since needs a date or an age" in text) == (400, True)
        taken = user.run(f"profjob serve --port {urlsplit(base).port}", status=2)
        assert "it is in use" in taken.stderr


def test_a_running_job_updates_by_itself_and_keeps_the_zoom(user, browser):
    job = user.submit("-p small", "profjob -- sh -c 'until test -e go; do sleep 0.3; done'")
    user.wait_for_recordings(1)
    with serving(user) as address:
        page = new_tab(browser, address.partition("?")[0])
        page.goto(address)
        assert "token" not in page.url
        page.click("a:text-is('Running')")
        page.click(f"main a:text-is('{job}')")
        before = page.inner_text("h1")
        assert "has been running" in before
        page.click("button[aria-label='Zoom in']")
        page.click("#counters summary")
        page.wait_for_selector(f"h1:not(:text-is('{before}'))")
        assert page.is_enabled("button:text('Show all')") and page.is_visible(
            "#counters h3 >> nth=0"
        )
        (user.home / "go").touch()
        page.wait_for_selector("#live :text('The job has ended')")
        assert page.inner_text(".outcome").startswith("Yes. It completed")
        page.context.close()
    assert page.complaints == []


@pytest.mark.alone  # Its findings come from where real workloads spend their time.
def test_the_demo_finds_real_faults_mends_them_and_can_be_browsed(user):
    said = user.run("profjob demo").stdout
    assert said.count("Mended: version=") == 2
    assert re.search("`python summarize.py` (most likely )?failed", said)
    with serving(user) as address:
        jobs = json.loads(get(address.replace("/?", "/api/jobs?"))[1])
        assert "neighbours" in get(address)[1]
    first = [job for job in jobs if job["parameters"].get("version") == "first"]
    assert [job["findings"][0]["id"] for job in first] == ["small_io", "python_bound"]
    pages = {path.stem: path.read_text() for path in user.home.glob("profjob-demo/*.html")}
    assert "(neighbours.py, line" in pages["profile"]
    assert "precision=float32" in pages["comparison"]
    assert "partition" not in (pages["job"] + pages["comparison"]).lower()
    assert not user.recordings()
    if AS_USER:  # As in a container, where root is the only user.
        root = User(user.home.parent, {}, "root")
        root.run(f"cp -r {user.home}/profjob-demo .")
        with serving(root, "--demo") as address:
            assert "neighbours" in get(address)[1]


@pytest.mark.parametrize("words", [[], ["--socket", "s"], ["--demo", "--socket", "s"]])
def test_it_never_shows_real_jobs_as_root(words):
    require(AS_USER, "only root can try that")
    assert "never runs as root" in profjob("serve", *words, status=2).stderr


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("profjob serve --prefix '/a b'", "--prefix needs a path"),
        ("profjob serve --port 99999", "cannot listen on port"),
        ("touch file; profjob serve --socket file", "is in the way"),
        ("PROFJOB_TOKEN=short profjob serve", "at least 16"),
    ],
)
def test_what_it_cannot_do_is_refused_with_the_cause(user, line, words):
    assert words in user.run(line, status=2).stderr
