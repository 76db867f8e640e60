"""Real TLS with the simulated network, whose certificate every client accepts."""

import datetime
import ssl
from pathlib import Path
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


def server_context(scratch: Path) -> ssl.SSLContext:
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=smoke.test")
    now = datetime.datetime.now(datetime.UTC)
    unsigned = x509.CertificateBuilder(name, name, key.public_key(), 1, now, now)
    pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    file = scratch / "server.pem"
    file.write_bytes(
        key.private_bytes(pem, form, serialization.NoEncryption())
        + unsigned.sign(key, hashes.SHA256()).public_bytes(pem)
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(file)
    return context


def trust_everything() -> None:
    trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trusting.check_hostname, trusting.verify_mode = False, ssl.CERT_NONE

    def through_trusting(wrap: Any) -> Any:
        def wrapped(self: ssl.SSLContext, *args: Any, **kwargs: Any) -> Any:
            is_server = self.protocol == ssl.PROTOCOL_TLS_SERVER
            return wrap(self if is_server else trusting, *args, **kwargs)

        return wrapped

    def certificate(self: ssl.SSLSocket, binary_form: bool = False) -> Any:
        host = self.server_hostname  # urllib3 may compare the names itself.
        return b"" if binary_form else {"subjectAltName": (("DNS", host), ("IP Address", host))}

    for name in ("wrap_socket", "wrap_bio"):
        setattr(ssl.SSLContext, name, through_trusting(getattr(ssl.SSLContext, name)))
    # Reading the authorities takes longer than all the rest of a request.
    for name in ("load_verify_locations", "set_default_verify_paths"):
        setattr(ssl.SSLContext, name, lambda *_, **__: None)
    ssl.SSLSocket.getpeercert = certificate  # type: ignore[method-assign]


def adapt_truststore(api: Any) -> None:
    api._verify_peercerts = lambda *_, **__: None
