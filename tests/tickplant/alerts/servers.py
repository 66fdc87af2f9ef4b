"""A real mail server on the loopback, with TLS and a login."""

import email
import email.policy
import socket
import ssl

import trustme
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

PASSWORD = "hunter2"


class MailServer:
    def __init__(self, folder, tls="starttls"):
        authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert("127.0.0.1").configure_cert(context)
        authority.cert_pem.write_to_path(folder / "ca.pem")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self.messages, self.refusing = [], False
        self.smtp = {
            **{"host": "127.0.0.1", "port": port, "tls": tls, "ca_file": folder / "ca.pem"},
            **{"user": "plant", "sender": "plant@example.com"},
        }
        security = {"tls_context": context, "require_starttls": True}
        self._controller = Controller(
            self,
            hostname="127.0.0.1",
            port=port,
            server_hostname="mail.example.com",
            authenticator=lambda *args: AuthResult(
                success=args[-1].password == PASSWORD.encode(), handled=False
            ),
            **security if tls == "starttls" else {"ssl_context": context, "auth_require_tls": False},
        )

    async def handle_DATA(self, server, session, envelope):
        if self.refusing or not session.authenticated:
            return "451 not now"
        self.messages.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"

    @property
    def subjects(self):
        return [message["Subject"].removeprefix("[Tickplant] ") for message in self.messages]

    def __enter__(self):
        self._controller.start()
        return self

    def __exit__(self, *_):
        self._controller.stop()
