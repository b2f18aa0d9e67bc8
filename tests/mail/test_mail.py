import email.policy
import re
import ssl
import time

import pytest
import trustme
from aiosmtpd.smtp import AuthResult

from mailbox_server import MailServer, free_port, parts_of, silent_server, text_of
from slurm_profile.mail import outbox
from slurm_profile.mail.addresses import split_addresses
from slurm_profile.mail.outbox import Outbox, addressed
from slurm_profile.report.render.job_mail import job_mail
from slurm_profile.report.render.mail import Email, as_message
from slurm_profile.report.views.parts import Verdict
from slurm_profile.settings.loading import Mail, load_settings
from support import GIB, load, profjob, record, wait_for


@pytest.fixture
def server(home):
    with MailServer() as running:
        add_settings(home, running.settings())
        yield running


def add_settings(home, text):
    with (home / "settings.toml").open("a") as file:
        file.write(text)


def post(settings, to=("a@example.org",), folder="outbox"):
    said = []
    box = Outbox(folder, settings, said.append)
    box.send(*addressed(as_message(Email("Hello", Verdict(""))), list(to), settings))
    return box, said


def later(monkeypatch, seconds):
    then = time.time() + seconds
    monkeypatch.setattr(outbox.time, "time", lambda: then)


def test_a_report_has_text_html_inline_charts_the_next_request_and_the_page(server):
    record("7", cpus=8, mem_limit=8 * GIB, name="water", command="app")
    profjob("report", "7", "--mail", "ada@example.org, Bob B <bob@example.org>", "--mail", "cy")
    (mail,) = server.mails
    assert mail["Subject"] == "Job 7 (water) COMPLETED: 7 of your 8 cores sat idle"
    assert mail.recipients == ["ada@example.org", "bob@example.org", "cy@example.org"]
    assert parts_of(mail) == ["text/plain", "text/html", "image/png", "image/png", "text/html"]
    html = mail.get_body(["html"]).get_content()
    charts = [part for part in mail.walk() if part.get_content_maintype() == "image"]
    assert re.findall(r'src="cid:([^"]+)"', html) == [part["Content-ID"][1:-1] for part in charts]
    assert all(part.get_content().startswith(b"\x89PNG") for part in charts)
    assert "#SBATCH --cpus-per-task=1" in html
    assert "#SBATCH --cpus-per-task=1" in text_of(mail)
    # What Gmail or Outlook would drop.
    assert not re.search(r"<(style|svg|script|div|link)|class=|var\(|flex|grid|data:|http", html)
    (page,) = mail.iter_attachments()
    assert page.get_filename() == "profjob-7.html"
    assert page.get_content().split() == profjob("report", "7", "-o", "-").stdout.split()


@pytest.mark.parametrize("keeps", [False, True])
def test_a_mail_has_no_arguments_unless_a_setting_keeps_them(server, home, keeps):
    add_settings(home, f"keep_arguments = {str(keeps).lower()}\n")
    record("7", command="python fit.py -z swordfish", parameters={"z": "swordfish", "n": "4"})
    profjob("report", "7", "--mail", "ada@example.org")
    (page,) = server.mails[0].iter_attachments()
    assert "python fit.py" in page.get_content()
    assert ("swordfish" in page.get_content()) == keeps


@pytest.mark.parametrize(
    "name",
    [
        "x\r\nBcc: eve@example.org\r\n\r\nbody",
        "=?utf-8?q?x=0D=0ABcc:_eve@example.org?=",
        "x\u2028Bcc: eve@example.org <b>$a$</b> größe" * 9,
    ],
)
def test_a_name_cannot_add_a_header(server, name):
    record("7", name=name)
    message = as_message(job_mail(load("7"), load_settings(), drawn=False))
    Outbox("outbox", (mail := load_settings().mail), pytest.fail).send(
        *addressed(message, ["a"], mail)
    )
    (got,) = server.mails
    assert (got["Bcc"], got.recipients, got.defects) == (None, ["a@example.org"], [])
    assert got["Subject"].startswith("Job 7 (")
    assert got["Subject"].isprintable()
    assert "<b>$a$" not in got.get_body(["html"]).get_content()


@pytest.mark.parametrize(
    "text", ["-oQ/tmp", "|sh", "/etc/passwd", "a@b\nBcc: c@d", "a@", "é@x.org"]
)
def test_what_is_no_address_is_left_out(text):
    assert split_addresses(f"ada,{text}") == (["ada"], [text])


def test_a_subject_of_any_length_arrives_as_it_was():
    for length in range(60, 100):
        subject = ("word " * 20)[: length - 1] + "."
        _, data = addressed(as_message(Email(subject, Verdict(""))), ["a"], Mail())
        assert email.message_from_bytes(data, policy=email.policy.default)["Subject"] == subject


def test_a_bad_address_is_refused_before_anything_runs(home):
    assert "needs an address" in profjob("--mail", "a b@", "--", "touch", "ran", status=2).stderr
    assert not (home / "ran").exists()


def test_starttls_and_login(home):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(home / "ca.pem")
    (home / "secret").write_text("hunter2\n")

    def check(server, session, envelope, mechanism, login):
        return AuthResult(success=tuple(login) == (b"ada", b"hunter2"), handled=False)

    options = {"tls_context": context, "require_starttls": True, "auth_required": True}
    with MailServer(authenticator=check, **options) as server:
        good = Mail("127.0.0.1", server.port, user="ada", password_file="secret", ca_file="ca.pem")
        assert post(good)[1] == []
        assert "535" in post(good._replace(password="wrong"))[1][0]
        assert "CERTIFICATE_VERIFY_FAILED" in post(good._replace(ca_file=None))[1][0]
        assert len(server.mails) == 1


def test_a_password_is_not_sent_to_a_server_without_tls(server):
    _, said = post(Mail("127.0.0.1", server.port, user="ada", password="hunter2"))
    assert "STARTTLS extension not supported" in said[0]


def test_sendmail_gets_the_mail_and_a_bare_name(home):
    (home / "sendmail").write_text('#!/bin/sh\necho "$@" >words; cat >mail\n')
    (home / "sendmail").chmod(0o755)
    assert post(Mail(sendmail=str(home / "sendmail"), sender="P <p@x.org>"), ["ada"])[1] == []
    assert (home / "words").read_text() == "-i -f p@x.org -- ada\n"
    assert b"\nTo: ada\n" in (home / "mail").read_bytes()


def test_a_mail_is_kept_and_retried(monkeypatch):
    box, said = post(Mail("127.0.0.1", port := free_port()))
    assert "will retry" in said[0]
    with MailServer(port) as server:
        box.flush()
        assert server.mails == []
        later(monkeypatch, 10)
        box.flush()
        assert (len(server.mails), box.next_due()) == (1, None)


def test_a_mail_is_given_up_with_a_line(monkeypatch):
    box, said = post(Mail("127.0.0.1", free_port()))
    later(monkeypatch, 25 * 3600)
    box.flush()
    assert said[1].startswith('giving up on the mail "Hello" to a@example.org: 127.0.0.1:')
    assert box.next_due() is None


def test_only_those_who_were_put_off_get_a_second_try(server, monkeypatch):
    server.replies = {"busy@x.org": "450 Later", "gone@x.org": "550 No such user"}
    box, said = post(load_settings().mail, ["a@x.org", "busy@x.org", "gone@x.org"])
    assert "gone@x.org: 550 No such user" in said[0]
    server.replies = {}
    later(monkeypatch, 10)
    box.flush()
    assert [mail.recipients for mail in server.mails] == [["a@x.org"], ["busy@x.org"]]


def test_a_silent_server_is_given_up_on():
    with silent_server() as port:
        assert "timed out" in post(Mail("127.0.0.1", port, timeout_s=0.2))[1][0]


def test_the_wrapper_mails_and_keeps_the_exit_status(server):
    done = profjob("--quiet", "--mail", "ada", "--", "sh", "-c", "echo out; exit 3", status=3)
    assert (done.stdout, done.stderr) == ("out\n", "")
    (mail,) = server.mails
    assert re.fullmatch(r"Job local-\w+ \(sh\) FAILED after .*, exit code 3", mail["Subject"])


def test_a_job_with_little_memory_gets_a_mail_without_charts(server, monkeypatch):
    for name, value in {"SLURM_JOB_ID": "5", "SLURM_MEM_PER_NODE": "100"}.items():
        monkeypatch.setenv(name, value)
    profjob("--mail", "ada", "--", "true")
    assert parts_of(server.mails[0]) == ["text/plain", "text/html"]


def test_without_a_server_the_job_gets_one_warning_and_a_later_command_sends_the_mail(home, store):
    port = free_port()
    add_settings(home, MailServer(port).settings())
    (line,) = profjob("--quiet", "--mail", "ada", "--", "true").stderr.splitlines()
    assert line.startswith("profjob: warning: no mail was sent: 127.0.0.1:")
    (kept,) = (store / "outbox").iterdir()
    kept.rename(kept.with_name("0.now.mail"))
    with MailServer(port) as server:
        profjob("list")
        server.wait_for("COMPLETED")
        wait_for(lambda: not list((store / "outbox").iterdir()))
    assert "will retry" in (store / "mail.log").read_text()


def test_the_cluster_page_mails_itself_in_silence(server):
    record("7", cpus=4)
    done = profjob("cluster", "--mail", "admin@example.org")
    assert done.stdout + done.stderr == ""
    (mail,) = server.mails
    assert mail["Subject"] == "Cluster report: 75% of the core-hours that jobs held sat idle"
    assert parts_of(mail) == ["text/plain", "text/html", "image/png", "text/html"]


@pytest.mark.parametrize(
    ("text", "addresses"),
    [
        ('"Lovelace, Ada" <ada@example.org>', ["ada@example.org"]),
        ("Lovelace, Ada <ada@example.org>", ["ada@example.org"]),
        ("bob, van Müller, A. <a@x.org>; c@x.org d", ["bob", "a@x.org", "c@x.org", "d"]),
        ("bob, Ada Lovelace <ada@x.org>,<c@x.org>", ["bob", "ada@x.org", "c@x.org"]),
        ("jSmith, Ada <ada@x.org>", ["jSmith", "ada@x.org"]),
        ("Lovelace, Ada, PhD <ada@x.org>", ["ada@x.org"]),
        ("Bob@x.org, Ada <ada@x.org>", ["Bob@x.org", "ada@x.org"]),
    ],
)
def test_a_name_beside_an_address_is_no_recipient(text, addresses):
    assert split_addresses(text) == (addresses, [])


@pytest.mark.parametrize(
    "text", ["Ada Lovelace ada@x.org", "a@x.org Bob <b@x.org>", "Ab " * 300 + "|"], ids=range(3)
)
def test_an_entry_whose_recipients_are_in_doubt_is_refused(text):
    assert split_addresses(text) == ([], [text])
