"""A real S3 server, SeaweedFS, on addresses that only this machine or one test cluster has."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tests import tools

BUCKET, KEY, SECRET = "runs", "tester", "not-a-real-secret"
CREDENTIALS = {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}
_START_SECONDS = 120
_PARENT = ThreadPoolExecutor(1)  # the server dies with the thread that started it, so that must be one that stays


def _free_ports(count):
    with ExitStack() as sockets:
        return [sockets.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


class S3Server:
    def __init__(self, directory, address="127.0.0.1", enter=()):
        """`enter` is a command's prefix that runs it in the network that has `address`."""
        if not tools.are_fetched():
            (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("SeaweedFS is missing: run `make tools`")
        self._directory, self._enter, self._process = directory, list(enter), None
        identity = {"name": KEY, "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
        (directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
        flags = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
        ports = dict(zip(flags, _free_ports(len(flags)), strict=True))
        self.endpoint = f"http://{address}:{ports['s3.port']}"
        self._options = ports | {
            "dir": directory,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "s3": "true",
            "s3.ip.bind": address,
            "s3.config": directory / "s3.json",
            "s3.port.iceberg": 0,
            "master.telemetry": "false",
            "master.electionTimeout": "200ms",
            "master.volumeSizeLimitMB": 256,
            "volume.max": 100,
            "volume.minFreeSpace": "100MiB",
        }

    def start(self):
        flags = [f"-{name}={value}" for name, value in self._options.items()]
        command = [*self._enter, "setpriv", "--pdeathsig=KILL", tools.BIN / "weed", "server", *flags]
        with (self._directory / "log").open("a") as log:
            self._process = _PARENT.submit(
                subprocess.Popen, command, stdout=log, stderr=log, cwd=self._directory
            ).result()
        probe = [*self._enter, sys.executable, "-m", __spec__.name, self.endpoint]
        ready = subprocess.run(probe, cwd=tools.PREFIX.parents[1], capture_output=True, timeout=_START_SECONDS + 60)
        assert ready.returncode == 0, f"{ready.stderr[-1000:]}\n{(self._directory / 'log').read_text()[-3000:]}"

    def kill(self):
        self._process.kill()
        self._process.wait(30)

    def freeze(self):
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)

    @property
    def environment(self):
        return CREDENTIALS | {"AWS_ENDPOINT_URL": self.endpoint, "NO_PROXY": "*", "no_proxy": "*"}


def _wait_until_it_stores(endpoint):
    import boto3
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError, ClientError

    config = Config(retries={"total_max_attempts": 1}, read_timeout=20, proxies={})
    client = boto3.client(
        "s3", endpoint_url=endpoint, aws_access_key_id=KEY, aws_secret_access_key=SECRET, config=config
    )
    deadline = time.monotonic() + _START_SECONDS
    while True:
        try:
            if not client.list_buckets()["Buckets"]:
                client.create_bucket(Bucket=BUCKET)
            return client.put_object(Bucket=BUCKET, Key="probe", Body=bytes(200_000))
        except (BotoCoreError, ClientError):
            if time.monotonic() > deadline:
                raise
            time.sleep(0.2)


if __name__ == "__main__":
    _wait_until_it_stores(sys.argv[1])
