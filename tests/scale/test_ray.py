import gc
import os
import signal
import sys
import time

import pytest
from support import FIXTURES, all_rows

import tracekit
from tracekit.analysis.replay import stretches
from tracekit.loading import pipeline
from tracekit.runtime.cluster import without_dashboard

GROUPS = FIXTURES / "pytorch/groups"
# Ray leaves its log files and child processes to the collector.
pytestmark = [
    pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::FutureWarning"),
    pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning"),
]
# A busy machine may keep a node from answering for longer than Ray's defaults allow.
PATIENT = {
    "health_check_failure_threshold": 100,
    "worker_register_timeout_seconds": 600,
    "memory_monitor_refresh_ms": 0,
}
NODE = {"num_cpus": 1, "memory": 2 << 30, "object_store_memory": 80 << 20}


@pytest.fixture
def ray(monkeypatch):
    """Ray, set up to stay on loopback."""
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_worker_niceness", "0")  # or the other tests starve its workers
    monkeypatch.setenv("RAY_raylet_start_wait_time_s", "600")
    yield pytest.importorskip("ray")
    gc.collect()  # so that its warnings are not those of a later test


@pytest.fixture
def two_nodes(ray):
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    try:
        with without_dashboard():
            cluster.add_node(wait=False, include_dashboard=False, _system_config=PATIENT, **NODE)
        cluster.add_node(wait=False, **NODE)
        cluster.wait_for_nodes(timeout=600)
        yield cluster.address
    finally:
        cluster.shutdown()


def test_two_nodes_give_the_same_tables_though_a_worker_is_killed(
    ray, two_nodes, store, monkeypatch, tmp_path
):
    local, mark, write_rank = store.ingest(GROUPS), tmp_path / "killed", pipeline.write_rank

    def dying_once(rank, reads, so_far, files, settings):
        (tmp_path / f"node-{ray.get_runtime_context().get_node_id()}").touch()
        # The first task holds its node's only core, so the next must go to the other node.
        for _ in range(6000):
            if len(list(tmp_path.glob("node-*"))) == 2:
                break
            time.sleep(0.1)
        if rank == 2 and not mark.exists():
            mark.touch()
            files.write_rows("events", "rank00002-00001", [{"rank": 99}])
            os.kill(os.getpid(), signal.SIGKILL)
        return write_rank(rank, reads, so_far, files, settings)

    monkeypatch.setattr(pipeline, "write_rank", dying_once)
    remote = tracekit.Store("remote", engine="ray", ray_address=two_nodes).ingest(GROUPS)
    assert mark.exists()
    assert len(list(tmp_path.glob("node-*"))) == 2
    assert all_rows(remote) == all_rows(local)

    monkeypatch.setattr(stretches, "_SHARE_OF_LIMIT", 0)
    assert remote.report("critical-path").render() == local.report("critical-path").render()


def test_a_cluster_of_its_own_has_no_dashboard_and_leaves_no_trace(ray, store, monkeypatch):
    def state():
        handler = signal.getsignal(signal.SIGTERM)
        return dict(os.environ), sys.excepthook, handler, ray.is_initialized()

    def start_unless_dashboard(command, process_type, **options):
        started.append(process_type)
        if process_type == "dashboard":
            pytest.fail("Ray's dashboard would have asked for the cloud's metadata")
        return start(command, process_type, **options)

    services, started = ray._private.services, []
    start, local = services.start_ray_process, store.ingest(GROUPS)
    monkeypatch.setattr(services, "start_ray_process", start_unless_dashboard)
    before = state()
    assert all_rows(tracekit.Store("own", engine="ray").ingest(GROUPS)) == all_rows(local)
    assert "raylet" in started
    assert state() == before


def test_an_engine_that_does_not_exist_is_wrong_usage(cli):
    assert cli("ingest", GROUPS, "--engine", "spark").status == 2
