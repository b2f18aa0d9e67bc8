"""The mail hook, called with the words and variables that slurmctld was seen to use."""

import getpass
import os
import sys
import time

import pytest

from mailbox_server import MailServer, free_port, parts_of, silent_server, text_of
from site_install import processes_naming
from slurm_profile.model.failure_cause import FailureCause, LogEnd
from slurm_profile.settings.loading import load_site_settings
from slurm_profile.site.mailer import mails, notice_jobs
from slurm_profile.site.mailer.notices import read_notice
from slurm_profile.slurm.accounting.jobs import AccountedJob
from slurm_profile.slurm.calls import client
from slurm_profile.store.causes import cause_bytes
from support import EPOCH, GIB, MIB, record, wait_for

SUBJECT = "Slurm Job_id=7 Name=water Ended, Run time 00:10:00, COMPLETED, ExitCode 0"
SUMMARY = "Slurm Array Summary Job_id=7_* (7) Name=water Ended, Mixed, MaxSignal [9]"


@pytest.fixture
def recorded(site, monkeypatch):
    """Installs, and stores a recording as the agent would have."""
    site.run("install")
    monkeypatch.setenv("PROFJOB_HOME", str(site.store / getpass.getuser()))

    def add(job="7", **values):
        usual = {"scope": "job", "step": "all", "state": "ENDED", "exit_code": None}
        start = time.time() - EPOCH - 600
        return record(job, **usual | values, start=start, request={"start_time": EPOCH + start})

    return add


@pytest.fixture
def mail_for(site, recorded, home):
    def make(subject=SUBJECT, age_s=60, **variables):
        told = {"ID": "7", "UID": os.getuid(), "USER": getpass.getuser(), "NODELIST": "n1"}
        entries = {f"SLURM_JOB_{name}": value for name, value in (told | variables).items()}
        entries |= {"SUBJECT": subject, "SLURM_CLUSTER_NAME": "test"}
        (home / "notice").write_text("".join(f"{k}={v}\0" for k, v in entries.items()))
        os.utime(home / "notice", (0, time.time() - age_s))
        return mails.mail_for(read_notice(home / "notice"), load_site_settings(site.settings))

    return make


def use_server(site, port, *more):
    with site.settings.open("a") as file:
        file.write(MailServer(port).settings(*more))


def test_a_job_that_slurm_has_forgotten_is_reported_from_its_recording(recorded, mail_for):
    recorded(cpus=8, mem_limit=8 * GIB)
    found = mail_for(STATE="COMPLETED")
    assert [finding.id for finding in found.verdict.findings] == ["idle_cores", "unused_memory"]
    assert found.subject == "Job 7 (water) COMPLETED: 7 of your 8 cores sat idle"
    assert found.pictures


def test_a_mail_asks_for_enough_memory_for_the_workloads_other_runs(recorded, mail_for):
    recorded("5", mem=3 * GIB, mem_limit=16 * GIB)
    recorded("6", mem=9 * GIB, mem_limit=16 * GIB, name="another")
    recorded(mem_limit=16 * GIB)
    assert "--mem=3900M" in mail_for(STATE="COMPLETED").verdict.request


def test_with_no_trace_of_a_job_the_mail_has_what_slurm_said(mail_for):
    subject = "Slurm Job_id=7 Name=a Ended, b Failed, Run time 00:10:00, FAILED, ExitCode 4"
    found = mail_for(subject, STATE="FAILED", EXIT_CODE=1024, RUN_TIME="00:10:00")
    assert found.subject == "Job 7 (a Ended, b) FAILED after 10 min, exit code 4"
    assert "What it used is unknown" in found.verdict.paragraphs[0]


def test_a_secret_in_a_jobs_name_is_not_mailed(mail_for):
    found = mail_for(SUBJECT.replace("water", "app --token XYZ"), STATE="COMPLETED")
    assert "app --token ***" in found.subject
    assert "XYZ" not in repr(found)


def test_an_earlier_job_with_the_same_id_is_no_part_of_the_mail(recorded, mail_for):
    began = time.time() - 1500
    earlier = {"start_time": began, "submit_time": began - 5}
    record("7", start=began - EPOCH, request=earlier, scope="job", step="all", pid=1, mem=9 * GIB)
    later = {"start_time": began + 900, "submit_time": began + 890}
    record("7", start=began + 900 - EPOCH, request=later, scope="job", step="all", pid=2)
    mail = mail_for(STATE="COMPLETED", RUN_TIME="00:10:00", age_s=0)
    assert "completed in 10 min" in mail.verdict.about
    assert "GiB" not in repr(mail.verdict)


def test_slurms_figures_for_a_partly_recorded_job_keep_the_recorded_peak(
    recorded, mail_for, monkeypatch
):
    recorded(nodes=2, mem=300 * MIB)
    usage = {"cpu_s": 50.0, "mem_peak_bytes": 10 * MIB, "node_mem_peak_bytes": 10 * MIB}
    held = {"cpus": 2, "nodes": 2, "mem_bytes": 1200 * MIB, "elapsed_s": 600.0}
    known = AccountedJob("7", "7", user=getpass.getuser(), state="COMPLETED", **usage, **held)
    monkeypatch.setattr(client, "ask_usage", lambda label: [known])
    said = repr(mail_for(STATE="COMPLETED")._replace(page=None, pictures=None))
    assert "at least 300 MiB" in said
    assert "did not record" not in said


def test_the_last_node_is_waited_for_but_not_for_ever(recorded, mail_for):
    recorded(nodes=2)
    assert mail_for(age_s=10) is None
    assert "only 1 of the job's 2 nodes" in mail_for(age_s=40).verdict.notes[0]
    recorded(nodes=2, node="n2")
    assert mail_for(age_s=1).verdict.notes == []


@pytest.mark.parametrize(
    ("subject", "label", "loader"),
    [(SUBJECT, "7", "recorded_job"), (SUMMARY, "7_0", "recorded_tasks")],
)
def test_a_cause_that_comes_just_after_the_job_was_loaded_is_mailed(
    recorded, mail_for, monkeypatch, subject, label, loader
):
    path = recorded(label, job_id="7", state="FAILED", exit_code=1).with_suffix(".cause")
    assert mail_for(subject, STATE="FAILED", age_s=7) is None
    load = getattr(notice_jobs, loader)

    def load_before_the_cause_comes(*arguments):
        found = load(*arguments)
        path.write_bytes(cause_bytes(LogEnd(FailureCause("licence"))))
        return found

    monkeypatch.setattr(notice_jobs, loader, load_before_the_cause_comes)
    assert "got no licence" in repr(mail_for(subject, STATE="FAILED", age_s=7).verdict)


def test_begin_requeue_and_time_limit(recorded, mail_for):
    began = mail_for(
        "Slurm Job_id=7 Name=water Began, Queued time 00:05:00", QUEUED_TIME="00:05:00"
    )
    assert (began.subject, began.verdict.paragraphs[0]) == (
        "Job 7 (water) began",
        "It waited 5 min in the queue.",
    )
    recorded(attempt=1, state="RUNNING", elapsed_s=60.0)
    recorded(attempt=0)
    again = mail_for(
        "Slurm Job_id=7 Name=water Requeued, Run time 00:10:00", STATE="PENDING", RESTART_COUNT=0
    )
    assert again.subject == "Job 7 (water) REQUEUED after 10 min"
    for share in (50, 80, 90):
        words = f"Slurm Job_id=7 Name=water Reached {share}% of time limit, Run time 00:01:00"
        near = mail_for(words, age_s=0, STATE="RUNNING", RESTART_COUNT=1)
        assert near.subject == f"Job 7 (water) reached {share}% of time limit"
        assert (near.verdict.gauges[0].share, near.verdict.request) == (pytest.approx(1), [])
    words = "Slurm Job_id=7 Name=water Reached time limit, Run time 00:15:00"
    reached = mail_for(words, STATE="RUNNING", RESTART_COUNT=0)
    assert reached.subject == "Job 7 (water) reached its time limit"
    assert "--time=00:30:00" in reached.verdict.request


def test_an_array_gets_the_spread_and_a_request_that_fits_its_largest_task(recorded, mail_for):
    for task, mem in enumerate((100 * MIB, 200 * MIB, GIB, 10 * MIB)):
        ending = {"state": "COMPLETED"} if task < 3 else {"state": "FAILED", "exit_code": 2}
        recorded(job_id=str(7 + task), job=f"7_{task}", mem=mem, mem_limit=8 * GIB, **ending)
    recorded(job_id="11", job="11", mem=7 * GIB)
    found = mail_for(SUMMARY, STATE="COMPLETED")
    assert found.subject.startswith("Array 7 (water) ended, 3 COMPLETED and 1 FAILED: the job used")
    assert ["Peak memory", "10 MiB", "150 MiB", "1 GiB", "4"] in found.tables[0].rows
    assert found.tables[1].rows[0][:2] == ["7_3", "FAILED (2)"]
    assert "--mem=1300M" in found.verdict.request
    assert "--mem=1300M" in found.verdict.findings[0].fix


def test_an_array_that_was_cancelled_before_any_task_started(site, mail_for):
    waiting = {"STATE": "CANCELLED", "NODELIST": "(null)", "RUN_TIME": "00:00:00"}
    assert (
        mail_for(SUMMARY, **waiting).subject == "Array 7 (water) CANCELLED before any task started"
    )
    site.run("install", "--record", "opt-in")  # Then tasks may have run unseen.
    assert mail_for(SUMMARY, **waiting).subject == "Array 7 (water) ended"


def test_a_notice_that_has_queued_long_does_without_sacct(mail_for, monkeypatch):
    monkeypatch.setattr(client, "ask_usage", lambda label: pytest.fail("asked"))
    assert mail_for(age_s=mails.BACKLOG_S + 1).subject == "Job 7 (water) COMPLETED"


def test_a_hanging_sacct_piles_nothing_up(site, script, home, monkeypatch):
    script("bin/squeue", "exit 1")
    script("bin/sacct", f"tail -f {home}/bin/sacct >/dev/null")
    monkeypatch.setenv("PATH", f"{home}/bin:{os.environ['PATH']}")
    site.run("install")
    with MailServer() as server:
        use_server(site, server.port)
        for job in "12":
            assert site.hook("mail", "-s", SUBJECT.replace("7", job), "ada,b@x.org", job=job) == 0
        counts = []
        wait_for(
            lambda: counts.append(len(processes_naming(f"{home}/bin/sacct"))) or server.mails[1:],
            90,
        )
    assert max(counts) in (1, 2)  # One sacct: the script and its child.
    assert processes_naming(f"{home}/bin/sacct") == []
    assert server.mails[0].recipients == ["ada@example.org", "b@x.org"]


def test_a_hanging_server_piles_nothing_up_and_loses_no_mail(site):
    site.run("install")
    with silent_server() as port:
        use_server(site, port, "timeout_s = 1")
        for job in map(str, range(20)):
            assert site.hook("mail", "-s", f"Slurm Job_id={job} Name=x Began", "ada", job=job) == 0
        wait_for(lambda: len(list(site.spool.glob("mail/outbox/*.mail"))) == 20, 60)
        wait_for(lambda: len(processes_naming(site.prefix)) == 2)  # The mailer and its shell.
        wait_for(lambda: "will retry" in (site.spool / "mail/mailer.log").read_text())
    with MailServer(port) as server:
        server.wait_for("began", 20)
    assert len({mail["Subject"] for mail in server.mails}) == len(server.mails) == 20
    assert parts_of(server.mails[0]) == ["text/plain", "text/html"]
    assert "Slurm says: Slurm Job_id=" in text_of(server.mails[0])


def test_the_mailer_gives_up_with_a_line(site):
    site.run("install")
    use_server(site, free_port(), "retry_hours = 0")
    site.hook("mail", "-s", "Slurm Job_id=7 Name=x Began", "ada,|sh")
    log = site.spool / "mail/mailer.log"
    wait_for(lambda: log.exists() and "leaving out |sh" in log.read_text())
    assert 'giving up on the mail "Job 7 (x) began" to ada@example.org' in log.read_text()


def test_with_python_broken_the_user_gets_slurms_plain_mail(site, script, home, monkeypatch):
    script("bin/squeue", "exit 1")
    script("bin/mail", f'echo "$@" >{home}/sent')
    monkeypatch.setenv("PATH", f"{home}/bin:{os.environ['PATH']}")
    site.run("install")
    hook = site.hooks / "mail"
    hook.write_text(hook.read_text().replace(sys.executable, "/bin/false"))
    assert site.hook("mail", "-s", SUBJECT, "ada") == 0
    wait_for(
        lambda: (home / "sent").exists() and (home / "sent").read_text() == f"-s {SUBJECT} ada\n"
    )


def test_a_mail_says_that_the_store_looks_unmounted(site, mail_for):
    site.store.rename(site.prefix / "server")
    site.store.mkdir(0o755)
    assert "looks unmounted" in mail_for(STATE="COMPLETED").verdict.paragraphs[-1]
    assert list(site.store.iterdir()) == []
