"""Remembers which causes have been told, and keeps each alert until it is delivered."""

from __future__ import annotations

import http.client
import logging
import time
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path

from tick.errors import Error
from tick.values.times import SECOND
from tickplant.alerts.channels import Alert, post_webhook, send_email
from tickplant.alerts.config import AlertsConfig, Recipients
from tickplant.alerts.records import Records

_TABLES = """
CREATE TABLE IF NOT EXISTS causes (scope, cause, PRIMARY KEY (scope, cause));
CREATE TABLE IF NOT EXISTS outbox (id, raised, subject, body, channel, target, tries, due, error)
"""
_FIRST_RETRY_S, _LONGEST_RETRY_S = 10, 900
_LISTED_CAUSES = 100
_log = logging.getLogger("tick")


class Outbox:
    def __init__(self, path: Path, config: AlertsConfig, clock: Callable[[], int] = time.time_ns) -> None:
        self._records, self._config, self._clock = Records(path, _TABLES), config, clock

    def report(
        self, scope: str, causes: Mapping[str, str], subject: str, to: Recipients | None = None
    ) -> None:
        """States all that is now wrong in `scope`, as causes and their descriptions.

        One alert lists the causes that are new. A cause is new again once a report has left it out.
        """
        ask, to = self._records.ask, to or self._config
        with self._records.transaction():
            known = {row["cause"] for row in ask("SELECT cause FROM causes WHERE scope = ?", scope)}
            for cause in known - causes.keys():
                ask("DELETE FROM causes WHERE scope = ? AND cause = ?", scope, cause)
            new = [cause for cause in causes if cause not in known]
            if not new:
                return
            for cause in new:
                ask("INSERT INTO causes VALUES (?, ?)", scope, cause)
            lines = [causes[cause] for cause in new[:_LISTED_CAUSES]]
            lines += [f"and {len(new) - len(lines):,} more"] * (len(new) > len(lines))
            targets = [("email", address) for address in to.email]
            for target in targets + [("webhook", to.webhook_env or "")] * bool(to.webhook_env):
                alert = Alert(uuid.uuid4().hex, self._clock(), subject, "\n".join(lines))
                ask("INSERT INTO outbox VALUES (?, ?, ?, ?, ?, ?, 0, 0, NULL)", *alert, *target)
        _log.warning("%s", " ".join(subject.split()))

    def deliver(self) -> None:
        """Tries each alert that is due. A target that fails is not tried again in this round."""
        ask, failed = self._records.ask, set()
        for row in ask("SELECT * FROM outbox WHERE due <= ? ORDER BY rowid", self._clock()):
            alert, channel, target = Alert(*row[:4]), row["channel"], row["target"]
            if target in failed:
                continue
            try:
                if channel == "email":
                    send_email(self._config.smtp, target, alert)
                else:
                    post_webhook(target, alert)
            except (OSError, ValueError, Error, http.client.HTTPException) as error:
                failed.add(target)
                cause = f"cannot send an alert by {channel} to {target}, and will try again: {error}"
                if cause != row["error"]:
                    _log.error("%s", cause)
                due = self._clock() + min(_FIRST_RETRY_S << min(row["tries"], 10), _LONGEST_RETRY_S) * SECOND
                ask(
                    "UPDATE outbox SET tries = tries + 1, due = ?, error = ? WHERE id = ?",
                    due,
                    cause,
                    alert.id,
                )
            else:
                ask("DELETE FROM outbox WHERE id = ?", alert.id)

    def status(self) -> dict[str, object]:
        waiting, error = self._records.ask("SELECT count(*), max(error) FROM outbox")[0]
        return {"alerts_waiting": waiting, "alert_error": error}
