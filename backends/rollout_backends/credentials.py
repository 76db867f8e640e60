"""Credentials in files. Reading blocks, and an error names the file but never shows its text."""

import re
import ssl
from pathlib import Path

from rollout_api.configuration import MAX_FILE_BYTES
from rollout_api.connections import JudgeConnection, Tls


class CredentialsError(Exception):
    pass


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise CredentialsError(f"Cannot read {path}: {error.strerror}.") from None
    if len(content) > MAX_FILE_BYTES:
        raise CredentialsError(f"{path} is larger than the limit of 1 MiB.")
    return content


def read_text(path: Path) -> str:
    try:
        return read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise CredentialsError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def read_password(path: Path) -> str:
    """Spaces may be part of a password. The line ends around it are not."""
    password = read_text(path).strip("\r\n")
    if not password.strip():
        raise CredentialsError(f"{path} is empty.")
    if re.search(r"[\x00-\x1f]", password.strip()):
        raise CredentialsError(f"{path} must hold one line of UTF-8 text and nothing else.")
    return password


def read_token(path: Path) -> str:
    return read_password(path).strip()


def read_judge_login(connection: JudgeConnection) -> tuple[str | None, ssl.SSLContext | None]:
    key = read_token(connection.api_key_file) if connection.api_key_file else None
    return key, tls_context(connection.tls) if connection.tls else None


def tls_context(tls: Tls) -> ssl.SSLContext:
    for path in tls.files:
        read_bytes(path)  # The ssl module's errors name no file.
    try:
        context = ssl.create_default_context(cafile=tls.ca_file)
    except OSError:
        raise CredentialsError(f"{tls.ca_file} holds no certificate in PEM form.") from None
    if tls.cert_file:
        try:
            # Without a password, OpenSSL would ask the terminal for an encrypted key's.
            context.load_cert_chain(tls.cert_file, tls.key_file, password="")
        except OSError:
            raise CredentialsError(
                f"{tls.cert_file} and {tls.key_file} are not a certificate and its unencrypted "
                "key, in PEM form."
            ) from None
    return context
