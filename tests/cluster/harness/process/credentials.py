"""A cluster's certificates and its administrator's kubeconfig."""

import json
import ssl
from pathlib import Path

import trustme

from tests.cluster.harness.process import network

API_URL = f"https://{network.API_SERVER}"


class Credentials:
    def __init__(self, directory: Path) -> None:
        self.kubeconfig = directory / "kubeconfig"
        self.authority = directory / "authority.pem"
        # These two each hold a key and its certificate.
        self.server = directory / "server.pem"
        self.administrator = directory / "administrator.pem"
        self.token_key = directory / "token-key.pem"

    def create(self) -> None:
        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.authority)
        names = ["kubernetes.default", "kubernetes.default.svc", f"kubernetes.default.svc.{network.DOMAIN}"]
        server = authority.issue_cert(*names, "127.0.0.1", network.API_SERVER, *network.NODE_ADDRESSES)
        server.private_key_and_cert_chain_pem.write_to_path(self.server)
        administrator = authority.issue_cert("admin", common_name="admin", organization_name="system:masters")
        administrator.private_key_and_cert_chain_pem.write_to_path(self.administrator)
        authority.issue_cert("tokens").private_key_pem.write_to_path(self.token_key)

        user = {"client-certificate": str(self.administrator), "client-key": str(self.administrator)}
        cluster = {"server": API_URL, "certificate-authority": str(self.authority)}
        kubeconfig = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "process", "cluster": cluster}],
            "users": [{"name": "administrator", "user": user}],
            "contexts": [{"name": "process", "context": {"cluster": "process", "user": "administrator"}}],
            "current-context": "process",
        }
        self.kubeconfig.touch(mode=0o600)
        self.kubeconfig.write_text(json.dumps(kubeconfig))

    def client_context(self) -> ssl.SSLContext:
        context = ssl.create_default_context(cafile=self.authority)
        context.load_cert_chain(self.administrator)
        return context

    def server_context(self) -> ssl.SSLContext:
        """Admits only clients with a certificate of this cluster, which pods do not have."""
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=self.authority)
        context.load_cert_chain(self.server)
        context.verify_mode = ssl.CERT_REQUIRED
        return context
