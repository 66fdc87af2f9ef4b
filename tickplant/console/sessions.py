"""Who is logged in. A token is good once; the session that it opens lives in the page's own storage.

No cookie is used: a browser would send it to every other port of the host too.
"""

from __future__ import annotations

import secrets
import time

from tick.errors import NotAuthorised
from tick.values.times import SECOND
from tickplant.console.handle import PURPOSE
from tickplant.gateways.logins import Gate, Login

TOKEN_LIFE_NS = 600 * SECOND
SESSION_LIFE_NS = 12 * 3_600 * SECOND


class Sessions:
    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._started_ns = time.time_ns()  # older tokens may have been used before a restart
        self._logins: dict[str, Login] = {}

    def open(self, token: str) -> str:
        login, now = self._gate.check(token, PURPOSE), time.time_ns()
        self._logins = {id_: old for id_, old in self._logins.items() if now - old.made_ns < SESSION_LIFE_NS}
        used = any(
            (old.user.name, old.made_ns) == (login.user.name, login.made_ns) for old in self._logins.values()
        )
        if used or login.made_ns < self._started_ns or abs(now - login.made_ns) > TOKEN_LIFE_NS:
            raise NotAuthorised("not authorised: this link has been used, or has expired")
        self._logins[session := secrets.token_urlsafe(32)] = login
        return session

    def find(self, session: str) -> Login:
        """With the user's rights as of now."""
        login = self._logins.get(session)
        if login is None or time.time_ns() - login.made_ns > SESSION_LIFE_NS:
            raise NotAuthorised("not authorised: you are not logged in")
        return login._replace(user=self._gate.refresh(login.user))

    def close(self, session: str) -> None:
        if login := self._logins.pop(session, None):
            self._logins[secrets.token_urlsafe(32)] = login  # out of reach, and its token stays used
