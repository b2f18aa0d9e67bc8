import json
import re
import time

import pytest

from mailbox_server import MailServer, free_port, text_of
from slurm_profile.model.usage import GpuUse
from support import EPOCH, GIB, gpu_tables, profjob, shown

HOUR, DAY = 3600, 86400
CANCELLING = "[notify.rules.idle_gpus]\ncancel_after_minutes = 30\n"


@pytest.fixture
def server(site):
    with MailServer() as found:
        site.add_settings(f'[mail]\nhost = "127.0.0.1"\nport = {found.port}\ndomain = "x.org"\n')
        yield found


class Queue:
    """Jobs that have run for three hours, as their agents and `squeue` tell of them."""

    def __init__(self, site):
        self._site, self._lines, self._start = site, {}, int(time.time()) - 3 * HOUR
        self.cancelled = site.prefix / "cancelled"
        site.command("scancel", f'echo "$2" >>{self.cancelled}')

    def add(self, job, gpus=None, ago_s=0, batch=1, account="chem", cards=None, **options):
        """`gpus` gives each card's use, from the share of the time that has gone."""
        elapsed_s = time.time() - self._start - ago_s
        if gpus:
            options["tables"] = gpu_tables(elapsed_s, [0] * len(gpus))
            options["gpu_samples"] = [
                GpuUse(card, elapsed_s * (n + 1) / 180, elapsed_s / 180, *[busy(n / 180)] * 2)
                for card, busy in enumerate(gpus)
                for n in range(180)
            ]
        options = {"cpus": 16, "busy": 0.0, "samples": 180, "step": "all", "scope": "job"} | options
        start = self._start - EPOCH
        self._site.record(job, state="RUNNING", start=start, elapsed_s=elapsed_s, **options)
        held = f"cpu=16,mem=1G,gres/gpu={cards or len(gpus or ())}"
        cells = (job, job, self._site.user, account, "small", self._start, 0, batch, "n1", held)
        self._lines[job] = "|".join(map(str, cells))
        listing = "".join(
            f'case "$*" in *"-j {id} "*|*"RUNNING -O"*) echo "{line}|";; esac\n'
            for id, line in self._lines.items()
        )
        self._site.command("squeue", f'[ "$1" = -has ] && exit\n{listing}')


def notified(site, *words):
    found = site.json("notify", *words)["notices"]
    return [(each["event"], each.get("job"), each.get("rule")) for each in found]


def turn_back(site, seconds):
    """As if all that is in the log had been so much earlier."""
    for path in (site.store / ".archive/notices").glob("*.log"):
        entries = map(json.loads, path.read_text().splitlines())
        path.write_text(
            "".join(json.dumps(e | {"time": e["time"] - seconds}) + "\n" for e in entries)
        )


def test_only_jobs_that_are_known_to_be_idle_are_warned_of_and_only_now_and_then(site, server):
    site.add_settings(
        '[notify]\ndigests = false\nexempt_accounts = ["staff"]\ntext = "Ask <us>."\n'
    )
    queue = Queue(site)
    queue.add("1", busy=0.5, name="a\nBcc: x@y")
    queue.add("2", gpus=[lambda at: 0.9 if at < 0.5 else 0])
    queue.add("3", tasks=0, batch=0)
    queue.add("10", busy=2)
    queue.add("11", busy=lambda at: 16 if at > 0.99 else 0)  # It has just woken up.
    queue.add("12", gpus=[lambda at: 0, lambda at: 0.6])
    queue.add("13", ago_s=600)
    queue.add("14", account="staff")
    queue.add("15", tasks=0)  # A script whose step the agent has missed.
    queue.add("16", cards=1)
    queue.add("17", flow={"cpu_wait_s": 9})
    due = [
        ("warning", "1", "idle_cpus"),
        ("warning", "2", "idle_gpus"),
        ("warning", "3", "idle_cpus"),
    ]
    assert (notified(site, "--dry-run"), server.about("Job")) == (due, [])
    assert (notified(site), notified(site)) == (due, [])
    first, second, third = server.about("Job")
    assert (first.recipients, first["Bcc"]) == ([f"{site.user}@x.org"], None)
    assert "it used 3% of them" in " ".join(text_of(first).split())
    assert "Ask <us>." in text_of(first)
    assert second["Subject"] == "Job 2 (work) has left its 1 GPU idle for 1 h"
    assert "forgotten" in text_of(third)
    turn_back(site, DAY)
    assert (notified(site), queue.cancelled.exists()) == (due, False)


def test_a_job_is_cancelled_only_if_its_gpus_were_seen_to_stay_idle_after_a_warning(site, server):
    site.add_settings(f"[notify]\ndigests = false\n{CANCELLING}")
    queue = Queue(site)
    for job in "1234":
        queue.add(job, gpus=[lambda at: 0])
    queue.add("5", tasks=0, batch=0, cards=1)
    assert [event for event, _, _ in notified(site)] == ["warning"] * 5
    assert ["will be cancelled" in text_of(m) for m in server.about("Job")] == [True] * 4 + [False]
    turn_back(site, 29 * 60)
    assert notified(site) == []
    turn_back(site, 3 * 60)
    queue.add("2", gpus=[lambda at: 0], ago_s=400)
    queue.add("3", gpus=[lambda at: 0 if at < 0.9 else None])
    queue.add("4", gpus=[lambda at: 0.9 < at < 0.95])
    due = [("cancellation", "1", "idle_gpus")]
    assert (notified(site, "--dry-run"), queue.cancelled.exists()) == (due, False)
    assert (notified(site), queue.cancelled.read_text()) == (due, "1\n")
    turn_back(site, 90 * 60)
    queue.add("1", gpus=[lambda at: 0.5 < at < 0.51])  # It takes a new warning now.
    assert ("warning", "1", "idle_gpus") in notified(site, "--dry-run")


def test_a_warning_that_has_not_arrived_cancels_nothing(site):
    site.add_settings(f'[mail]\nhost = "127.0.0.1"\nport = {(port := free_port())}\n')
    site.add_settings(f"[notify]\ndigests = false\n{CANCELLING}")
    (queue := Queue(site)).add("1", gpus=[lambda at: 0])
    assert "Could not send a warning" in site.run("notify").stdout
    turn_back(site, HOUR)
    with MailServer(port) as server:
        assert (notified(site), queue.cancelled.exists()) == (
            [("warning", "1", "idle_gpus")],
            False,
        )
        assert len(server.about("Job")) == 1


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[notify.rules.mine]\nminutes = 5", 'needs `idle = "cpus"`'),
        ("[notify.rules.idle_cpus]\ncancel_after_minutes = 5", "only a rule about GPUs"),
        ("[notify.rules.idle_gpus]\ncancel_after_minutes = 0", "must be above 0"),
        (
            "[notify.rules.idle_gpus]\nexempt_user = ['ada']",
            "unknown `notify.rules.idle_gpus.exempt_user`",
        ),
        ("[notfy]\nexempt_users = ['ada']", "unknown `notfy`"),
        ("[notify]\nexempt_partitions = ['gpuu']", "the partition `gpuu`"),
        ("[notify.rules.idle_gpus]\nbelow = 5", "a share from 0 to 1"),
    ],
)
def test_a_doubtful_rule_is_refused(site, text, said):
    site.add_settings(text)
    site.command("sinfo", "echo 'g1|gpu|4|1000|gpu:4|1:4:1'")
    assert said in site.run("notify", status=2).stderr


@pytest.mark.parametrize("is_archived", [True, False])
def test_a_digest_says_what_to_change_and_then_whether_that_helped(site, server, is_archived):
    def run(job, days_ago, **options):
        start = time.time() - EPOCH - days_ago * DAY
        usual = {"elapsed_s": HOUR, "time_limit_s": 1.3 * HOUR, "request": {"account": "chem"}}
        site.record(job, start=start, **usual | options)
        if is_archived:
            site.run("archive")

    site.command("squeue", "")
    site.command("sacctmgr", "echo 'chem|daemon'; echo 'phys|bin'")
    run("1", 3, cpus=32, name="water")
    run("2", 2, cpus=1, name="fine")
    assert [event for event, _, _ in notified(site)] == ["digest"] * 2
    (own,), (leaders,) = server.about("Your week"), server.about("account chem")
    assert own["Subject"] == "Your week on the cluster: 31 of 33 core-hours wasted"
    assert "--cpus-per-task=1" in text_of(own)
    assert (leaders.recipients, f"`water` of {site.user}" in text_of(leaders)) == (
        ["daemon@x.org"],
        True,
    )
    assert notified(site) == []
    turn_back(site, 7 * DAY)
    run("3", 1, cpus=1, name="water")
    notified(site)
    text = " ".join(text_of(server.about("Your week")[1]).split())
    assert "from 32 to 1 core. That helped: a run wastes 0 core-hours in place of 31" in text
    assert ("Its latest run is free of that" in text, "--cpus-per-task" in text) == (True, False)
    turn_back(site, 7 * DAY)
    run("4", 0.5, cpus=1, name="water", mem_limit=GIB // 4, state="OUT_OF_MEMORY", exit_code=137)
    notified(site)
    assert "did not help: 0 of 1 run" in " ".join(text_of(server.about("Your week")[2]).split())
    turn_back(site, 7 * DAY)
    site.add_settings(f'[notify]\nexempt_users = ["{site.user}"]\n')
    assert notified(site) == []


def test_show_the_mail_the_digest_advise_and_workflow_give_one_request(site, server):
    site.command("squeue", "")
    roomy = {"cpus": 32, "mem_limit": 200 * GIB, "time_limit_s": 2.0 * DAY, "name": "water"}
    for job, days_ago, peak_bytes in (("1", 3, 8 * GIB), ("2", 2, GIB)):
        start = time.time() - EPOCH - days_ago * DAY
        site.record(job, start=start, elapsed_s=HOUR, mem=peak_bytes, **roomy)
    site.run("archive")
    request = "--cpus-per-task=1 --mem=10G --time=01:30:00"
    assert shown("2")["suggested_sbatch"] == request
    (stage,) = json.loads(profjob("workflow", "2", "--json").stdout)["stages"]
    assert stage["suggested_sbatch"] == request
    best = json.loads(profjob("advise", "water", "--json").stdout)["options"][0]
    assert best["sbatch"].endswith(request)
    profjob("report", "2", "--mail", "ada@x.org")
    notified(site)
    for subject in ("Job 2", "Your week"):
        (mail,) = server.about(subject)
        assert set(re.findall(r"--(?:cpus-per-task|mem|time)=[\w:]+", text_of(mail))) == set(
            request.split()
        )
