"""Checking a server's certificate as kubectl does."""

import ssl
from pathlib import Path


def trusting(ca_file: Path | str | None, ca_text: str | None = None) -> ssl.SSLContext:
    """Verifies the chain and the host name, against the system's authorities if none is given."""
    context = ssl.create_default_context(cafile=ca_file, cadata=ca_text)
    # From Python 3.13 on, the default refuses a CA without key usage, such as MicroK8s's and older EKS's.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # the given CA may be an intermediate one
    return context
