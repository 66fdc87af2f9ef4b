"""The ZeroMQ loop around a link."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from tick.errors import Timeout, Unreachable, revive
from tick.net.keys import Key, KeyPath
from tick.net.link import Link
from tick.net.sockets import Dealer, wait_readable
from tick.values.times import seconds

L = TypeVar("L", bound=Link)
_LOGIN_TIMEOUT_S = 10
_LONGEST_NAP_S = 0.25


class Connection(Generic[L]):
    """Logged in when the constructor returns. For one thread at a time."""

    def __init__(self, address: str, key: Key | KeyPath | None, new_link: Callable[[Dealer, Key], L]) -> None:
        found = Key.find(key)
        self.address = address
        self.dealer = Dealer(address, found)
        try:
            self.link = new_link(self.dealer, found)
            self.wait(lambda: self.link.ready, _LOGIN_TIMEOUT_S, "a login")
        except BaseException as error:
            self.dealer.close()
            if isinstance(error, Timeout):
                raise Unreachable(f"no {self.link.service} answers at {address}") from None
            raise

    def pump(self, timeout_s: float = 0) -> None:
        """Takes every waiting message, after sleeping up to `timeout_s` for the first."""
        link, dealer = self.link, self.dealer
        if timeout_s > 0:
            wait_readable([dealer.socket], min(timeout_s, _LONGEST_NAP_S))
        now = time.monotonic()
        while (message := dealer.receive()) is not None:
            link.on_message(message, now)
        if not link.ready and (refusal := dealer.refusal(first_login=not link.welcome)):
            link.fail(refusal)
        link.on_time(now)

    def wait(self, done: Callable[[], Any], timeout: Any, what: str) -> None:
        deadline = time.monotonic() + seconds(timeout)
        self.pump()
        while not done():
            if self.link.error:
                raise self.link.error
            if (left := deadline - time.monotonic()) <= 0:
                raise Timeout(f"waited {seconds(timeout):g} s for {what} from {self.address}")
            self.pump(left)

    def call(self, op: str, timeout: Any, /, **arguments: Any) -> Any:
        return self.answer(self.link.request(op, **arguments), timeout, op)

    def answer(self, request: int, timeout: Any, what: str) -> Any:
        """Raises Unreachable if the server has gone. The connection resumes once it is back."""
        check_due = time.monotonic() + _LONGEST_NAP_S

        def answered() -> bool:
            nonlocal check_due
            if request not in self.link.replies and self.link.now >= check_due and self.link.is_in_doubt:
                check_due = self.link.now + 1
                self.dealer.require_listener()
            return request in self.link.replies

        try:
            self.wait(answered, timeout, f"an answer to {what}")
        finally:
            self.link.abandon(request)
        reply = self.link.replies.pop(request)
        if "error" in reply:
            raise revive(reply)
        return reply["result"]

    def close(self) -> None:
        if not self.dealer.socket.closed:
            was_ready = self.link.ready
            self.link.say_goodbye()
            self.dealer.close(linger_ms=200 if was_ready else 0)
