"""A certificate for loopback, from a throwaway authority."""

import ssl

import trustme


def certify(folder):
    """Returns the settings, and a client's context that trusts them."""
    authority, context = trustme.CA(), ssl.create_default_context()
    issued = authority.issue_cert("127.0.0.1")
    issued.cert_chain_pems[0].write_to_path(folder / "cert.pem")
    issued.private_key_pem.write_to_path(folder / "key.pem")
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.configure_trust(context)
    return {"tls_cert": str(folder / "cert.pem"), "tls_key": str(folder / "key.pem")}, context
