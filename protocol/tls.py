"""The TLS settings with which a participant dials the broker."""

import ssl
import tempfile
from typing import Any

from protocol.access import Access


class _Context(ssl.SSLContext):
    """Checks the certificate against a fixed name, whichever address paho dials."""

    server_name: str | None = None

    def wrap_socket(self, *arguments: Any, **options: Any) -> ssl.SSLSocket:
        if self.server_name:
            options["server_hostname"] = self.server_name
        return super().wrap_socket(*arguments, **options)


def client_context(access: Access) -> ssl.SSLContext:
    context = _Context(ssl.PROTOCOL_TLS_CLIENT)
    context.server_name = access.server_name
    if access.ca_pem:
        context.load_verify_locations(cadata=access.ca_pem)
    else:
        context.load_default_certs()
    if access.certificate_pem:
        with tempfile.NamedTemporaryFile("w") as private:  # OpenSSL reads keys from files only
            private.write(f"{access.certificate_pem}\n{access.key_pem or ''}")
            private.flush()
            context.load_cert_chain(private.name)
    return context
