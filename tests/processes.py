import os
import socket
import subprocess
import sys


def run_in_two_processes(*program):
    """Runs a script, or `-m module`, under torchrun on loopback."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launch = [
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    loopback = {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1), "OMP_NUM_THREADS": "1"}
    subprocess.run(
        [sys.executable, "-m", *launch, *program], check=True, env=os.environ | loopback, timeout=600
    )
