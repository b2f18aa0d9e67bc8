"""A site's portal behind nginx. `nobody` owns jobs in `biology`, which `sys` coordinates."""

import csv
import json
import re
import shlex
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest

from browsing import fits, new_tab, serious_faults
from campus import start_campus_with_extra
from mailbox_server import text_of
from serving import get, nginx, serving
from support import wait_for

SCRIPT, FORMULA = "<script>alert(1)</script>", "=cmd()"
# Each job's user, account and name, and the jobs that each viewer may see.
JOBS = {
    "shared": ("nobody", "biology", SCRIPT),
    "private": ("nobody", "secretlab", "hiddenwork"),
    "other": ("daemon", "physics", FORMULA),
}
SEEN = {
    "nobody": {"shared", "private"},
    "daemon": {"other"},
    "sys": {"shared"},
    "slurm": set(JOBS),
    "stranger": set(),
}


@pytest.fixture(scope="module")
def campus(installed):
    yield from start_campus_with_extra(installed, "portal-site")


@pytest.fixture(scope="module")
def jobs(campus):
    """Their ids. The first two are in the archive."""
    text = campus.settings.read_text().replace("[mail]", "[mail]\noutput_lines = 20")
    campus.settings.write_text(f'{text}\n[portal]\nurl = "https://hpc.example.org/profjob/"\n')
    campus.admin.run(
        "sacctmgr -i add account biology,physics,secretlab; "
        "sacctmgr -i add user nobody,sys,daemon account=biology,physics,secretlab; "
        "sacctmgr -i add coordinator account=biology names=sys"
    )
    found = {}
    for key, (name, account, title) in JOBS.items():
        user = campus.user(name)
        found[key] = user.submit(f"-A {account} -J {shlex.quote(title)}", "sleep 1")
        user.wait_for_end(found[key])
        wait_for(lambda u=user, k=key: u.json(f"show {found[k]}")["state"] == "COMPLETED")
        if key == "private":
            campus.wait_until_idle()
            campus.run("archive")
    return found


@pytest.fixture(scope="module")
def portal(campus, jobs, installed):
    (installed / "run").mkdir(0o750)
    shutil.chown(installed / "run", "slurm", "slurm")
    with (
        serving(campus.user("slurm"), f"--socket {installed}/run/socket --prefix /profjob"),
        nginx(installed / "nginx", installed / "run/socket", "slurm", SEEN) as address,
    ):
        yield address


def routes(jobs):
    """Every route, with what names each job, its user and its account."""
    found = ["/", "/jobs", "/jobs.csv", "/running", "/nodes", "/api/", "/api/openapi.json"]
    found += ["/api/jobs", "/api/cluster", "/search?q=e", "/search?q=s", "/nodes/n1"]
    for key, (user, account, name) in JOBS.items():
        job = jobs[key]
        found += [
            f"/users/{user}",
            f"/accounts/{account}",
            f"/search?q={job}",
            f"/jobs?user={user}",
        ]
        for api in ("", "/api"):
            found += [f"{api}/jobs/{job}", f"{api}/jobs/{job}/workflow", f"{api}/compare?job={job}"]
            found += [f"{api}/compare?name={quote(name)}"]
    return found


def test_the_test_knows_every_route(jobs):
    from slurm_profile.web import api, pages

    tried = [path.partition("?")[0] for path in routes(jobs)] + ["/api"]
    for route in (*pages.router.routes, *api.router.routes):
        assert any(route.path_regex.fullmatch(path) for path in tried), route.path


@pytest.mark.parametrize("viewer", SEEN)
def test_each_viewer_sees_only_their_own(portal, jobs, viewer):
    seen, base = SEEN[viewer], f"{portal}/profjob"
    own = {word for key in seen for word in JOBS[key]}
    hidden = {word.strip("<=") for key in JOBS for word in JOBS[key] if word not in own}
    hidden = {"alert(1)" if "script" in word else word for word in hidden}
    for path in routes(jobs):
        status, text = get(base + path, viewer, X_Remote_User="slurm")
        assert status in (200, 303, 403, 404), (path, text)
        assert SCRIPT not in text or path.startswith("/api/") or path == "/jobs.csv"
        leaked = [
            word for word in hidden if word in text and quote(word) not in quote(path, "%/?=")
        ]
        assert leaked == [], path
    listed = json.loads(get(f"{base}/api/jobs", viewer)[1])
    assert {job["job"] for job in listed} == {jobs[key] for key in seen}
    assert json.loads(get(f"{base}/api/cluster", viewer)[1])["jobs"] == len(seen)
    missing = get(f"{base}/jobs/987654", viewer)
    for key, job in jobs.items():
        status, text = get(f"{base}/jobs/{job}", viewer)
        assert (
            status == 200
            if key in seen
            else (status, text) == (404, missing[1].replace("987654", job))
        )
    assert get(f"{base}/nodes", viewer)[0] == (200 if viewer == "slurm" else 403)


def test_nobody_sees_nothing_and_only_the_proxy_can_reach_the_socket(portal, jobs, installed):
    for path in routes(jobs):
        assert get(f"{portal}/profjob{path}", X_Remote_User="slurm")[0] == 401
        status, text = get(f"{portal}/open{path}", X_Remote_User="slurm")
        assert (status, "did not name one user" in text) == (401, True)
    assert stat.S_IMODE((installed / "run/socket").stat().st_mode) == 0o660


def test_the_json_is_that_of_the_commands_and_a_formula_stays_text(portal, campus, jobs):
    base, job = f"{portal}/profjob", jobs["other"]
    assert json.loads(get(f"{base}/api/jobs/{job}", "daemon")[1]) == campus.user("daemon").json(
        f"show {job}"
    )
    (row,) = csv.DictReader(get(f"{base}/jobs.csv", "daemon")[1].splitlines())
    assert row["name"] == f"'{FORMULA}"
    paths = json.loads(get(f"{base}/api/openapi.json", "daemon")[1])["paths"]
    assert {"/api/jobs", "/api/jobs/{id}"} <= paths.keys()


def test_twenty_readers_at_once_each_get_their_own(portal, jobs):
    def count(viewer):
        assert get(f"{portal}/profjob/?since=1d", viewer)[0] == 200
        return json.loads(get(f"{portal}/profjob/api/cluster", viewer)[1])["jobs"]

    with ThreadPoolExecutor(20) as readers:
        assert list(readers.map(count, [*SEEN] * 4)) == [len(each) for each in SEEN.values()] * 4


def test_links_lead_from_the_cluster_to_a_node(portal, jobs, browser):
    page = new_tab(browser, portal, http_credentials={"username": "slurm", "password": "word"})
    page.goto(f"{portal}/profjob/")
    page.click("a:text-is('Week')")
    for text in ("biology", "nobody", jobs["shared"]):
        assert serious_faults(page) == []
        assert "since=7d" in page.url
        page.click(f"main a:text-is('{text}') >> nth=0")
    assert SCRIPT in page.inner_text("#verdict")
    page.click(".actions a:text('Node')")
    assert page.inner_text(".title").startswith("Node ")
    page.fill("[role=search] input", "cmd")
    page.keyboard.press("Enter")
    page.wait_for_url(re.compile("search"))
    assert page.locator(".jobs tbody th").all_inner_texts() == [jobs["other"]]
    page.click("a:text-is('Jobs')")
    page.click("thead a:text-is('User')")
    assert page.locator("td[data-label=User]").all_inner_texts() == ["daemon", "nobody", "nobody"]
    assert serious_faults(page) == []
    fits(page)
    for key in ("shared", "other"):
        page.check(f"[value='{jobs[key]}']")
    page.click("button:text('Compare these')")
    assert "2 of 2 runs gave a result" in page.inner_text(".outcome")
    page.context.close()
    assert page.complaints == []


def test_a_failed_jobs_mail_links_to_the_portal_and_ends_with_its_output(campus, jobs):
    ada = campus.user("nobody")
    options = "-A biology -J broken --mail-type=FAIL -o %x-%j.out"
    job = ada.submit(options, "echo first words; seq 20; sleep 6; lmp -in nosuch.in")
    (mail,) = campus.server.wait_for("broken")
    text = text_of(mail)
    assert re.search("`lmp` (most likely )?failed", text) and f"{ada.home}/broken-{job}.out" in text
    assert ("Cannot open input script nosuch.in" in text, "first words" in text) == (True, False)
    assert f"https://hpc.example.org/profjob/jobs/{job}" in text


@pytest.mark.parametrize(
    ("script", "words"),
    [
        # The step may be over before the agent's next look.
        ("set -e; sleep 3; srun lmp -in nosuch.in", "`lmp` (most likely )?failed|after `sleep`"),
        ("set -e; python3 -c 'import time; time.sleep(2)'; lmpp", "after `python3` was not found"),
    ],
)
def test_the_agent_blames_no_command_that_went_well(campus, jobs, script, words):
    ada = campus.user("nobody")
    ada.wait_for_end(job := ada.submit("-A biology", script))
    wait_for(lambda: ada.json(f"show {job}")["state"] == "FAILED")
    wait_for(lambda: "on their way" not in str(ada.json(f"show {job}")["notes"]))
    assert re.search(words, ada.run(f"profjob show {job}").stdout)


def test_a_mistyped_filter_is_refused_and_a_name_leads_to_its_page(portal):
    status, text = get(f"{portal}/profjob/api/jobs/?usr=daemon", "slurm")
    assert (status, "`usr`: there is no such filter" in text) == (400, True)
    assert get(f"{portal}/profjob/search?q=physics", "slurm") == (303, "/profjob/accounts/physics")
