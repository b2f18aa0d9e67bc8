"""Every report in every medium, for each kind of data. The commands run in this process."""

import asyncio
import contextlib
import csv
import html
import io
import json
import os
import re
import shlex
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from rich.console import Console

from mailbox_server import MailServer, text_of
from slurm_profile.cli.support import dispatch, output
from slurm_profile.model.usage import GpuUse
from slurm_profile.report.render import chart_png
from slurm_profile.report.render.mail import as_message
from slurm_profile.settings.loading import load_settings
from slurm_profile.site.mailer.mails import mail_for
from slurm_profile.site.mailer.notices import Notice
from slurm_profile.web.app import portal
from slurm_profile.web.cluster_state import ClusterState
from slurm_profile.web.gate import Token
from support import EPOCH, GIB, gpu_tables

HOUR = 3600
PARTITIONS = ("gpu-a100-80g-preemptible", "<b>=long</b> 水")
SETTINGS = f"""
[partitions.{PARTITIONS[0]}]
cpu_hour = 1234.5
gpu_hour = 9876.5
[carbon]
grams_per_kwh = 100
[notify]
digest_core_hours = 0
"""
# What Python prints of a value that was not meant to be shown so.
LEAKED = re.compile(r"\b(?:None(?! stands)|nan|NaN|inf|Undefined)\b|object at 0x|\{\w+\}|\{\{")
# Each job's label, id and place among the partitions, and how it differs from the others.
JOBS = [
    ("1", 1, 0, {}),
    ("2", 2, 1, {"dependency": "afterok:1"}),
    ("3", 3, 0, {"state": "FAILED", "exit_code": 1}),
    ("10_0", 11, 0, {}),
    ("10_1", 12, 0, {"state": "TIMEOUT", "exit_code": None}),
    ("10_2", 10, 0, {}),
]
OF_JOBS = {
    "terminal": [
        "show 1",
        "show 3",
        "show 10",
        "watch 1",
        "compare --name work",
        "compare 10",
        "workflow 2",
        "workflow 2 --config nextflow",
        "advise work",
    ],
    "page": ["report 1", "report 3", "report 10", "compare --name work", "workflow 2"],
    "mail": ["report 3", "report 10"],
    "json": ["show 1", "show 3", "show 10", "compare --name work", "workflow 2", "advise work"],
}
OF_SAMPLES = {"csv": ["export 1", "export 1 --gpus"], "json": ["export 1", "export 1 --gpus"]}
LISTS = ["list", "list --all-users --sort waste", "query 'SELECT * FROM jobs'"]
STATEMENTS = ["site statement --month NOW", "site statement --month 2001-01 --by user"]
CLUSTER = ["cluster --since 7d", "cluster --month 2001-01"]
OF_ALL = {
    "terminal": [*LISTS, *CLUSTER, *STATEMENTS, "site notify --dry-run", "site prune --dry-run"],
    "page": CLUSTER,
    "mail": CLUSTER,
    "json": [*LISTS, *CLUSTER, *STATEMENTS, "site notify --dry-run", "site prune --dry-run"],
    "csv": [*LISTS, *STATEMENTS],
}


def started(number):
    return int(time.time()) - 30 * HOUR + number * HOUR


def recorded(site, gpus, elapsed_s):
    for label, number, place, unusual in JOBS:
        start, ending = started(number), {n: unusual[n] for n in unusual if n != "dependency"}
        request = {"gpus": gpus, "account": "chem", "dependency": unusual.get("dependency")}
        tables = gpu_tables(elapsed_s, [0.1] * gpus) if gpus else []
        path = site.record(
            str(number),
            start=start - EPOCH,
            elapsed_s=elapsed_s,
            partition=PARTITIONS[place],
            cpus=64,
            mem_limit=512 * GIB,
            samples=5,
            tables=tables,
            request=request | {"submit_time": start - 90_000.0},
            **ending,
        )
        with contextlib.closing(sqlite3.connect(path)) as database, database:
            database.execute("UPDATE header SET job = ?", [label])


def accounted(site, gpus, elapsed_s, usage=True):
    rows = []
    for label, number, place, unusual in JOBS:
        row = {"JobID": label, "JobIDRaw": number, "Start": started(number), "Elapsed": elapsed_s}
        row |= {"Partition": PARTITIONS[place], "State": unusual.get("state", "COMPLETED")}
        row |= {"AllocCPUS": 64, "AllocTRES": f"billing=64,mem=512G,gres/gpu={gpus}"}
        row |= {"SubmitLine": f"sbatch --dependency={unusual.get('dependency', '')} job.sh"}
        if usage:
            rows += [row, row | {"JobID": f"{label}.batch", "MaxRSS": "1G"}]
        else:
            rows.append(row | {"TotalCPU": "", "AllocTRES": ""})
    return site.export(*rows)


def idle_job(site, gpus):
    """It still runs, so that `site notify` warns of it."""
    start, elapsed_s = int(time.time()) - 3 * HOUR, 3.0 * HOUR
    samples = [GpuUse(0, elapsed_s * (n + 1) / 90, elapsed_s / 90, 0.0, 0.0) for n in range(90)]
    options = {"tables": gpu_tables(elapsed_s, [0]), "gpu_samples": samples} if gpus else {}
    options |= {"cpus": 16, "busy": 0.0, "samples": 90, "step": "all", "scope": "job"}
    site.record("50", state="RUNNING", start=start - EPOCH, elapsed_s=elapsed_s, **options)
    line = f"50|50|{site.user}|chem|small|{start}|0|1|n1|cpu=16,mem=1G,gres/gpu={min(gpus, 1)}|"
    site.command("squeue", f'case "$*" in *"RUNNING -O"*) echo "{line}";; esac')


class Reports:
    def __init__(self, site, server, capsysbinary, monkeypatch):
        self.site, self.server, self._captured, self._patch = (
            site,
            server,
            capsysbinary,
            monkeypatch,
        )

    def run(self, line, *more):
        """Its status, and all that it printed."""
        month = time.strftime("%Y-%m", time.localtime(started(5)))
        status = dispatch.run([*shlex.split(line.replace("NOW", month)), *more])
        printed, errors = (data.decode() for data in self._captured.readouterr())
        return status, printed, errors

    def text(self, medium, line):
        """What a reader sees of the report, once it is known to be well formed."""
        if medium == "terminal":
            drops_columns = line.startswith(("list", "cluster --since"))
            widths = (40, 80, 200) if drops_columns else (80,)
            return "".join(self._in_window(line, width) for width in widths)
        if medium == "mail":
            self._printed(line, "--mail", "ada@example.org")
            return mail_text(self.server.mails.pop())
        if medium == "page":
            return page_text(self._printed(line, "-o", "-"))
        option = f"--format={medium}" if line.startswith("export") else f"--{medium}"
        printed = self._printed(line, option)
        if medium == "json":
            return " ".join(strings_in(json.loads(printed, parse_constant=pytest.fail)))
        rows = list(csv.reader(io.StringIO(printed)))
        assert len({len(row) for row in rows}) == 1, line
        return printed

    def refuses(self, medium, line):
        options = {"mail": ["--mail", "ada@example.org"], "page": ["-o", "-"], "json": ["--json"]}
        status, _, errors = self.run(line, *options.get(medium, []))
        return status == 2 and errors.startswith("profjob: ")

    def _printed(self, line, *more):
        status, printed, errors = self.run(line, *more)
        assert status == 0, (line, errors)
        return printed

    def _in_window(self, line, width):
        with self._patch.context() as patch:
            patch.setattr(output, "console", lambda stderr=False: Console(width=width))
            printed = self._printed(line)
        assert printed.strip(), line
        return printed


def page_text(page):
    assert page.rstrip().endswith("</html>")
    assert "<b>=long" not in page
    without_code = re.sub(r"(?s)<(script|style)\b.*?</\1>", "", page)
    assert not re.search(r'="[^"]*\b(nan|inf|None)\b', without_code)
    return html.unescape(re.sub(r"<[^>]*>", " ", without_code))


def mail_text(mail):
    assert mail["Subject"]
    pages = [part.get_content() for part in mail.walk() if part.get_content_type() == "text/html"]
    return " ".join([mail["Subject"], text_of(mail), *map(page_text, pages)])


def strings_in(value):
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return [text for each in value for text in strings_in(each)]
    return [value] if isinstance(value, str) else []


def portal_answer(app, address):
    path, _, query = address.partition("?")
    scope = {"type": "http", "method": "GET", "path": path, "raw_path": path.encode()}
    scope |= {"query_string": query.encode(), "scheme": "http", "http_version": "1.1"}
    scope["headers"] = [(b"host", b"localhost"), (b"cookie", b"profjob=secret")]
    sent = []

    async def receive():
        return {"type": "http.request"}

    async def send(message):
        sent.append(message)

    with ThreadPoolExecutor() as pool:  # Playwright may have a loop running on this thread.
        pool.submit(asyncio.run, app(scope, receive, send)).result()
    return sent[0]["status"], b"".join(message.get("body", b"") for message in sent).decode()


def fill(reports, data):
    site = reports.site
    gpus = 4 if "GPU" in data else 0
    # So little is shown in core-seconds, under other headings.
    elapsed_s = 1.0 if "without usage" in data else 900.0
    if data.startswith("recorded"):
        recorded(site, gpus, elapsed_s)
        idle_job(site, gpus)
    if data != "empty":
        (site.prefix / "sacct.txt").write_text(
            accounted(site, gpus, elapsed_s, "without usage" not in data)
        )
        where = [] if data.startswith("imported") else ["--site"]
        assert reports.run("import", str(site.prefix / "sacct.txt"), *where)[0] == 0
    site.accounted()
    site.command("sacctmgr", f'echo "chem|{site.user}"')
    site.command("sinfo", f'[ "$1" = -hNa ] && echo "n1|{PARTITIONS[0]}|64|9|gpu:{gpus}|1:64:1"')
    if not data.startswith("imported"):
        assert reports.run("site archive --since 2d")[0] == 0


@pytest.fixture
def reports(site, capsysbinary, monkeypatch):
    draw, drawn = chart_png.as_png, {}

    def draw_once(chart):
        """Drawing takes most of a mail's time, and several mails have the same chart."""
        if repr(chart) not in drawn:
            drawn[repr(chart)] = draw(chart)
        return drawn[repr(chart)]

    monkeypatch.setattr(chart_png, "as_png", draw_once)
    umask = os.umask(0o022)
    with MailServer() as server:
        site.add_settings(SETTINGS + server.settings('domain = "example.org"'))
        yield Reports(site, server, capsysbinary, monkeypatch)
    os.umask(umask)


@pytest.mark.parametrize(
    "data",
    [
        "recorded on CPUs",
        "recorded on GPUs",
        "imported of GPUs",
        "imported without usage",
        "empty",
    ],
)
def test_every_report_renders_in_every_medium(reports, data):
    fill(reports, data)
    texts = {}
    for medium, lines in OF_ALL.items():
        texts |= {(medium, line): reports.text(medium, line) for line in lines}
    for medium, lines in OF_JOBS.items():
        if data == "empty":
            assert [line for line in lines if not reports.refuses(medium, line)] == []
        else:
            texts |= {(medium, line): reports.text(medium, line) for line in lines}
    if data.startswith("recorded"):
        for medium, lines in OF_SAMPLES.items():
            lines = lines if "GPU" in data else lines[:1]
            texts |= {(medium, line): reports.text(medium, line) for line in lines}
    texts |= notices(reports, data) | portal_pages(reports, data)
    leaks = {key: found[0] for key, text in texts.items() if (found := leaks_in(text))}
    assert leaks == {}
    if data != "empty":
        assert PARTITIONS[0] in texts["mail", "cluster --since 7d"]


def leaks_in(text):
    return [text[max(each.start() - 60, 0) : each.end() + 20] for each in LEAKED.finditer(text)]


def notices(reports, data):
    """The idle warning, the digests, and the mails that take the place of Slurm's."""
    assert reports.run("site notify")[0] == 0
    texts = {("mail", mail["Subject"]): mail_text(mail) for mail in reports.server.mails}
    if data.startswith("recorded"):
        assert len(texts) == 3, list(texts)
    variables = {"SLURM_JOB_UID": str(os.getuid()), "SLURM_JOB_USER": reports.site.user}
    variables["SLURM_CLUSTER_NAME"] = "test"
    for label, event, state in (
        ("1", "Began", None),
        ("1", "Reached 90% of time limit", None),
        ("1", "Requeued", "REQUEUED"),
        ("3", "Failed", "FAILED"),
        ("10", "Ended", None),
    ):
        about = {"label": label, "job_id": label, "name": "work", "whole_array": label == "10"}
        notice = Notice(started(20), "Slurm", "", variables, event=event, state=state, **about)
        texts["mail", event] = mail_text(as_message(mail_for(notice, load_settings())))
    return texts


def portal_pages(reports, data):
    app = portal(ClusterState(load_settings()), Token("secret", "profjob"), "")
    addresses = ["/", "/jobs", "/running", "/nodes", "/jobs.csv", "/api/jobs", "/api/cluster"]
    if data != "empty":
        addresses += [f"/users/{reports.site.user}", "/accounts/chem", "/nodes/n1", "/jobs/1"]
        addresses += ["/jobs/10", "/jobs/2/workflow", "/compare?name=work"]
    texts = {}
    for address in addresses:
        status, text = portal_answer(app, address)
        assert status == 200, (address, text[-500:])
        texts["portal", address] = page_text(text) if "<html" in text else text
    return texts
