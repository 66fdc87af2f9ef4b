"""The `[alerts]` section of tickplant.toml. It names the variables that hold secrets, never the secrets."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from tickplant.settings import Settings

Address = Annotated[str, Field(pattern=r"^[^\s@,<>]+@[^\s@,<>]+$")]
Addresses = Annotated[list[Address], BeforeValidator(lambda to: [to] if isinstance(to, str) else to)]


class Smtp(Settings):
    host: str
    port: int = Field(default=587, gt=0, lt=65_536)
    sender: Address
    tls: Literal["starttls", "implicit", "none"] = "starttls"
    ca_file: Path | None = None
    user: str | None = None
    password_env: str = "TICKPLANT_SMTP_PASSWORD"

    @model_validator(mode="after")
    def _login_is_encrypted(self) -> Self:
        if self.user and self.tls == "none":
            raise ValueError("a login needs tls, or the password would travel in the clear")
        return self


class Recipients(Settings):
    email: Addresses = Field(default=[])
    webhook_env: str | None = Field(default=None, pattern=r"^\w+$")  # a webhook's URL is a secret


class AlertsConfig(Recipients):
    smtp: Smtp | None = None

    @model_validator(mode="after")
    def _email_has_a_server(self) -> Self:
        if self.email and not self.smtp:
            raise ValueError("email needs an [alerts.smtp] section")
        return self
