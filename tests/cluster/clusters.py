"""Real Dask clusters, whose processes listen on the loopback address only."""

import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
from distributed import Client, LocalCluster

ROOT = Path(__file__).parents[2]
# Even without a dashboard a scheduler and a worker have an HTTP server, which would listen on every interface.
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


@contextmanager
def ordinary_cluster(workers):
    """Its nannies start a worker again when it dies."""
    settings = {"env": {"PYTHONPATH": str(ROOT)}, "scheduler_kwargs": {"dashboard": False}, "silence_logs": 100}
    with (
        LocalCluster(n_workers=workers, threads_per_worker=1, **LOOPBACK, **settings) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@contextmanager
def mpi_cluster(workers):
    """MPICH's usual `mpiexec` listens on every interface. This one, for a single machine, needs no socket."""
    launcher, worker = (Path(sys.executable).with_name(name) for name in ("mpiexec.gforker", "dask-mpi"))
    options = '{"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}'
    environment = os.environ | {"PYTHONPATH": str(ROOT), "UCX_TLS": "self,sm", "MPIR_CVAR_CH4_NETMOD": "ucx"}
    with ordinary_cluster(0) as client, tempfile.TemporaryDirectory() as folder, ExitStack() as ending:
        command = [launcher, "-n", str(workers), worker, client.scheduler.address, "--no-scheduler", "--nthreads", "1"]
        command += ["--worker-class", "distributed.Worker", "--worker-options", options, "--local-directory", folder]
        job = psutil.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        ending.callback(_end, job)
        client.wait_for_workers(workers, timeout=120)
        yield client


def _end(job):
    with suppress(psutil.NoSuchProcess):
        for process in [*job.children(recursive=True), job]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
    job.wait()
