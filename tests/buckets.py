"""Runs SeaweedFS, a real S3 server, on loopback."""

import itertools
import json
import os
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

import pytest
from support import program


def is_free(port):
    with suppress(OSError), socket.create_server(("127.0.0.1", port)):
        return True
    return False


def free_ports(count):
    """Return ports below those that the system hands out, and apart from other test workers'.

    The server opens its ports over seconds. Until then, any outgoing connection could take one
    that the system had picked.
    """
    first = 20_000 + os.getpid() % 600 * 20
    return list(itertools.islice(filter(is_free, itertools.count(first)), count))


@contextmanager
def s3_server(folder):
    weed = program("weed")
    fsspec = pytest.importorskip("fsspec")
    user = {"name": "test", "credentials": [{"accessKey": "key", "secretKey": "secret"}]}
    (folder / "s3.json").write_text(json.dumps({"identities": [user | {"actions": ["Admin"]}]}))
    names = [
        f"{part}.port{kind}"
        for kind in ("", ".grpc")
        for part in ("s3", "master", "volume", "filer")
    ]
    ports = free_ports(len(names))
    command = [weed, "server", "-s3", "-s3.config=s3.json", "-dir=.", "-ip=127.0.0.1"]
    command += ["-ip.bind=127.0.0.1", "-master.volumeSizeLimitMB=64", "-master.telemetry=false"]
    command += ["-s3.port.iceberg=0", *(f"-{n}={p}" for n, p in zip(names, ports, strict=True))]
    with (
        pytest.MonkeyPatch.context() as patch,
        (log := folder / "server.log").open("wb") as output,
        subprocess.Popen(command, cwd=folder, stderr=output) as server,
    ):
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{ports[0]}")
        patch.setenv("AWS_ACCESS_KEY_ID", "key")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        try:
            for _ in range(3000):
                assert server.poll() is None, f"SeaweedFS stopped: {log.read_text()[-2000:]}"
                with suppress(OSError), socket.create_connection(("127.0.0.1", ports[0])):
                    break
                time.sleep(0.1)
            (system := fsspec.filesystem("s3", use_listings_cache=False)).mkdir("bucket")
            # The port opens before the volume server has joined, and until then writes fail.
            for _ in range(300):
                with suppress(OSError):
                    system.pipe("bucket/ready", bytes(1 << 20))
                    break
                time.sleep(1)
            yield system
        finally:
            server.kill()
