import http.server
import json
import threading

import pytest

from tests.tickplant.alerts.servers import PASSWORD, MailServer
from tickplant.alerts.config import AlertsConfig
from tickplant.alerts.outbox import Outbox
from tickplant.testing import ManualClock


@pytest.fixture
def mail(request, tmp_path, monkeypatch):
    monkeypatch.setenv("TICKPLANT_SMTP_PASSWORD", PASSWORD)
    with MailServer(tmp_path, getattr(request, "param", "starttls")) as server:
        yield server


def outbox_for(mail, folder, clock=None, **smtp):
    config = AlertsConfig(email="ops@example.com", smtp=mail.smtp | smtp)
    return Outbox(folder / "alerts.sqlite", config, clock or ManualClock())


@pytest.mark.parametrize("mail", ["starttls", "implicit"], indirect=True)
def test_an_email_arrives_and_its_text_stays_text(mail, tmp_path):
    outbox = outbox_for(mail, tmp_path)
    outbox.report("job", {"failed": "prix: 5 €\n.\nend"}, "x.py\r\nBcc: thief@example.com")
    outbox.deliver()
    [message] = mail.messages
    assert (message["To"], message["Bcc"]) == ("ops@example.com", None)
    assert message.get_content().splitlines() == ["prix: 5 €", ".", "end"]


def test_a_cause_is_told_once_until_it_has_cleared_also_across_restarts(mail, tmp_path):
    for causes in ["a", "a", "ab", "b", "", "b"]:
        outbox = outbox_for(mail, tmp_path)
        outbox.report("checks", {cause: cause for cause in causes}, "checks")
        outbox.deliver()
    assert [message.get_content().strip() for message in mail.messages] == ["a", "b", "b"]


def test_an_alert_is_kept_and_retried_until_it_is_taken(mail, tmp_path):
    outbox, mail.refusing = outbox_for(mail, tmp_path, clock := ManualClock()), True
    outbox.report("job", {"failed": "why"}, "x.py")
    outbox.deliver()
    outbox, mail.refusing = outbox_for(mail, tmp_path, clock), False
    outbox.deliver()
    assert not mail.messages and "not now" in outbox.status()["alert_error"]
    for _ in range(2):
        clock.advance("10s")
        outbox.deliver()
    assert (mail.subjects, outbox.status()["alerts_waiting"]) == (["x.py"], 0)


@pytest.mark.parametrize(
    ("change", "cause"), [({"ca_file": None}, "certificate"), ({"password_env": "UNSET"}, "UNSET is not set")]
)
def test_nothing_goes_to_an_untrusted_server_or_without_the_password(mail, tmp_path, change, cause):
    outbox = outbox_for(mail, tmp_path, **change)
    outbox.report("job", {"failed": "why"}, "x.py")
    outbox.deliver()
    assert not mail.messages and cause in outbox.status()["alert_error"]


def test_a_webhook_is_retried_after_an_error_or_a_redirect(tmp_path, monkeypatch):
    codes, posts = [500, 302, 200], []

    class Hook(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.do_GET(codes.pop(0))

        def do_GET(self, code=200):
            self.send_response(code)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Hook) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("HOOK", f"http://127.0.0.1:{server.server_port}/secret")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        outbox = Outbox(tmp_path / "alerts.sqlite", AlertsConfig(webhook_env="HOOK"), clock := ManualClock())
        outbox.report("job", {"failed": "<!channel>"}, "x.py")
        statuses = []
        for _ in range(4):
            outbox.deliver()
            statuses.append(outbox.status())
            clock.advance("1h")
        server.shutdown()
    assert [status["alerts_waiting"] for status in statuses] == [1, 1, 0, 0]
    assert "secret" not in str(statuses) and len({post["id"] for post in posts}) == 1
    assert (posts[0]["body"], posts[0]["text"]) == ("<!channel>", "x.py\n&lt;!channel&gt;")
