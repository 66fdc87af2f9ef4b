"""Hands one alert to a mail server or a webhook, and raises if it was not taken."""

from __future__ import annotations

import contextlib
import email.utils
import html
import json
import os
import smtplib
import ssl
import urllib.request
from email.message import EmailMessage
from typing import NamedTuple

from tick.errors import Error
from tick.values.times import as_datetime
from tickplant.alerts.config import Smtp

_TIMEOUT_S = 15


class Alert(NamedTuple):
    id: str  # the same on each try, so that a receiver can drop a repeat
    raised_ns: int
    subject: str
    body: str


def _secret(variable: str) -> str:
    if not os.environ.get(variable):
        raise Error(f"the environment variable {variable} is not set")
    return os.environ[variable]


def send_email(smtp: Smtp | None, address: str, alert: Alert) -> None:
    if not smtp:
        raise Error("there is no [alerts.smtp] section")
    message = EmailMessage()
    message["From"], message["To"] = smtp.sender, address
    message["Subject"] = " ".join(f"[Tickplant] {alert.subject}".split())
    message["Date"] = email.utils.format_datetime(as_datetime(alert.raised_ns))
    message["Message-ID"] = f"<{alert.id}@{smtp.sender.partition('@')[2]}>"
    message.set_content(alert.body, cte="quoted-printable")
    context = ssl.create_default_context(cafile=smtp.ca_file)  # smtplib's own checks no certificate
    if smtp.tls == "implicit":
        server: smtplib.SMTP = smtplib.SMTP_SSL(smtp.host, smtp.port, timeout=_TIMEOUT_S, context=context)
    else:
        server = smtplib.SMTP(smtp.host, smtp.port, timeout=_TIMEOUT_S)
    with contextlib.closing(server):
        if smtp.tls == "starttls":
            server.starttls(context=context)
        if smtp.user:
            server.login(smtp.user, _secret(smtp.password_env))
        server.send_message(message)
        with contextlib.suppress(OSError):  # it is delivered, however the server takes its leave
            server.quit()


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """Following one would turn the POST into a GET, and lose the alert with a 200."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


def post_webhook(variable: str, alert: Alert) -> None:
    url = _secret(variable).strip()
    if not url.lower().startswith(("https://", "http://")) or " " in url or not url.isprintable():
        raise Error(f"{variable} does not hold an http or https URL")
    fields = {
        "format": 1,
        "id": alert.id,
        "time": as_datetime(alert.raised_ns).isoformat(),
        "subject": alert.subject,
        "body": alert.body,
        "text": html.escape(f"{alert.subject}\n{alert.body}", quote=False),  # chat tools show this field
    }
    request = urllib.request.Request(url, json.dumps(fields).encode(), {"Content-Type": "application/json"})
    urllib.request.build_opener(_NoRedirects).open(request, timeout=_TIMEOUT_S).close()
