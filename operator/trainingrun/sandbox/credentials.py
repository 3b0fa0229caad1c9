"""The sandbox's certificates and kubeconfigs. Loopback is open to every local user, so all need a key."""

import base64
import ipaddress
import json
import ssl
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from trainingrun.sandbox.layout import Layout
from trainingrun.sandbox.ports import LOOPBACK

LIFETIME = timedelta(days=365)


def write_certificates(layout: Layout) -> None:
    """Make an authority, and one certificate with which every component serves and logs in."""
    authority, certificate, key = _certificates()
    layout.authority.write_bytes(authority)
    layout.certificate.write_bytes(certificate)
    write_private(layout.key, key.decode())


def loopback_server_tls() -> tuple[ssl.SSLContext, bytes]:
    """A context for a server on loopback, and the new authority that its clients must trust."""
    authority, certificate, key = _certificates()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.NamedTemporaryFile(buffering=0) as file:  # ssl reads keys only from files
        file.write(certificate + key)
        context.load_cert_chain(file.name)
    return context, authority


def _certificates() -> tuple[bytes, bytes, bytes]:
    signer, key = ec.generate_private_key(ec.SECP256R1()), ec.generate_private_key(ec.SECP256R1())
    signs_certificates = x509.KeyUsage(True, False, False, False, False, True, True, False, False)
    authority = _issue("sandbox-ca", signer, signer, x509.BasicConstraints(True, 0), signs_certificates)
    certificate = _issue(
        "sandbox",
        key,
        signer,
        x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(LOOPBACK))]),
        x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]),
    )
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(
        pem, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    )
    return authority.public_bytes(pem), certificate.public_bytes(pem), secret


def _issue(
    name: str,
    key: ec.EllipticCurvePrivateKey,
    signer: ec.EllipticCurvePrivateKey,
    *extensions: x509.ExtensionType,
) -> x509.Certificate:
    builder = (
        x509.CertificateBuilder()
        .subject_name(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)]))
        .issuer_name(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "sandbox-ca")]))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(datetime.now(UTC) - timedelta(hours=1))
        .not_valid_after(datetime.now(UTC) + LIFETIME)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), False)
    )
    for extension in extensions:
        builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints))
    return builder.sign(signer, hashes.SHA256())


def write_kubeconfig(path: Path, layout: Layout, server: str, user: str, token: str) -> None:
    authority = base64.b64encode(layout.authority.read_bytes()).decode()
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "sandbox",
        "clusters": [
            {"name": "sandbox", "cluster": {"server": server, "certificate-authority-data": authority}}
        ],
        "users": [{"name": user, "user": {"token": token}}],
        "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": user}}],
    }
    write_private(path, json.dumps(config, indent=2) + "\n")


def write_private(path: Path, text: str) -> None:
    path.touch(0o600)
    path.write_text(text)
