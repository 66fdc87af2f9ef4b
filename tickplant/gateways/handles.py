"""The gateway and the kdb+ listener, as users start them."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any

from tick.errors import DataError
from tick.net.keys import Key, KeyPath
from tick.net.sockets import LOOPBACK
from tick.process.handle import Process
from tick.process.service import Listen, Service
from tick.values.times import time_zone
from tickplant.gateways.tcp import TcpProcess


class Gateway(Process):
    """Serves the msgpack protocol of docs/protocol.md, to feeds and subscribers in any language."""

    def __init__(
        self,
        port: int = 5012,
        *,
        tickerplant: str,
        host: str = LOOPBACK,
        key: Key | KeyPath | None = None,
        users: KeyPath | None = None,
    ) -> None:
        super().__init__(port, host, key, users)
        self._tickerplant = tickerplant

    def _service(self) -> Callable[[Listen], Service]:
        tickerplant = self._tickerplant

        def build(listen: Listen) -> Service:
            from tickplant.gateways.server import GatewayService

            return GatewayService(listen, tickerplant)

        return build


class KdbListener(TcpProcess):
    """Takes `.u.upd` from kdb+ feed handlers and `.u.sub` from subscribers. It evaluates no q.

    `users` is the file of named users, who keep their rights, or a dict of names and passwords, who all
    have the rights of `key`. `zone` is for times of day. `on_status` is called in its process with each
    new status, since its port gives none.
    """

    def __init__(
        self,
        port: int = 5014,
        *,
        tickerplant: str,
        users: Mapping[str, str] | KeyPath,
        zone: str = "UTC",
        host: str = LOOPBACK,
        key: Key | KeyPath | None = None,
        certificate: str | os.PathLike[str] | None = None,
        on_status: Callable[[dict[str, Any]], Any] | None = None,
    ) -> None:
        self._require("aiokdb", "kdb")
        time_zone(zone)
        passwords = dict(users) if isinstance(users, Mapping) else {}
        if not users or not all(
            isinstance(text, str) and text for pair in passwords.items() for text in pair
        ):
            raise DataError(
                "users must be a users file, or a dict of names and passwords, none of them empty"
            )
        super().__init__(port, host, key, None if isinstance(users, Mapping) else users, certificate)
        self._options = (self._certificate, tickerplant, passwords, zone, on_status)

    def _service(self) -> Callable[[Listen], Service]:
        options = self._options

        def build(listen: Listen) -> Service:
            from tickplant.gateways.kdb.service import KdbService

            return KdbService(listen, *options)

        return build
