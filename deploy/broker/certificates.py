"""A certificate for one run's broker, from an authority that signs nothing else."""

from dataclasses import dataclass, field
from datetime import UTC, datetime

from deploy.broker.credentials import SERVER_NAME

# A board without a clock battery may wake in 1970, and a certificate that dies with its run needs
# no expiry. The end is the date that RFC 5280, section 4.1.2.5, reserves for "none".
_VALID = datetime(1970, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)


@dataclass(frozen=True)
class Certificates:
    ca_pem: str
    certificate_pem: str
    key_pem: str = field(repr=False)


def issue(run_id: str) -> Certificates:
    """Make the authority and the broker's certificate. The authority's key is thrown away."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    pem = serialization.Encoding.PEM

    def named(text: str) -> x509.Name:
        return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])

    def signed(name: str, owner: ec.EllipticCurvePrivateKey, *more: x509.ExtensionType) -> str:
        is_ca, public = owner is ca_key, owner.public_key()
        builder = x509.CertificateBuilder(
            named(run_id), named(name), public, x509.random_serial_number(), *_VALID
        )
        usage = x509.KeyUsage(True, False, False, False, False, is_ca, is_ca, False, False)
        for critical in (x509.BasicConstraints(is_ca, 0 if is_ca else None), usage):
            builder = builder.add_extension(critical, critical=True)
        for extension in (
            x509.SubjectKeyIdentifier.from_public_key(public),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key()),
            *more,
        ):
            builder = builder.add_extension(extension, critical=False)
        return builder.sign(ca_key, hashes.SHA256()).public_bytes(pem).decode()

    return Certificates(
        signed(run_id, ca_key),
        signed(
            SERVER_NAME,
            key,
            x509.SubjectAlternativeName([x509.DNSName(SERVER_NAME)]),
            x509.ExtendedKeyUsage([x509.oid.ExtendedKeyUsageOID.SERVER_AUTH]),
        ),
        key.private_bytes(
            pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        ).decode(),
    )
