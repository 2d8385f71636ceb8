"""gputui beside k9s and kubectl on a large sandbox. Linux only. docs/performance.md has the method."""

import argparse
import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import yaml

from gputui.sandbox.sandbox import Sandbox
from tests.benchmark import fleet
from tests.benchmark.measures import GPUTUI
from tests.benchmark.process import timed
from tests.benchmark.report import report, row
from tests.support.cluster import pool


def build(sandbox, nodes, folder):
    """Returns a pool file with one more change, and how many GPUs the pods hold."""

    def pool_file(replicas):
        path = folder / f"pool-{replicas}.yaml"
        path.write_text(yaml.safe_dump({"version": 1, "pools": [pool(*fleet.gpu_nodes(nodes), replicas=replicas)]}))
        return path

    fleet.add_nodes(sandbox, nodes)
    log = folder / "apply.log"
    for what, replicas in (("First apply", 0), ("Changing the sharing", 2)):
        command = [*GPUTUI, "apply", "-f", pool_file(replicas), "--yes", "--kubeconfig", sandbox.kubeconfig]
        seconds, _ = timed(command, output=log, codes=(0, 1))
        assert "✓ Done" in log.read_text(), log.read_text()[-3000:]
        row(f"{what}, {nodes // 5:,} nodes, {log.read_text().count('Batch ')} batches", seconds)
    held = fleet.add_pods(sandbox, nodes)
    fleet.add_waiting_pod(sandbox)
    # On a real cluster these run on other machines.
    sandbox.kubelets.stop()
    for name in ("kube-scheduler", "kube-controller-manager"):
        sandbox.processes.stop(name)
    return pool_file(4), held


def isolate(sandbox, folder):
    os.environ.update(
        KUBECONFIG=str(sandbox.kubeconfig),
        GPUTUI_HELM=str(sandbox.programs["helm"]),
        XDG_CONFIG_HOME=str(folder),
        KUBECACHEDIR=str(folder),
        TERM="xterm-256color",
    )


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmark", description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[500, 5000])
    parser.add_argument("--churn-minutes", type=int, default=4)
    options = parser.parse_args()
    for nodes in options.nodes:
        print(f"\n| {nodes:,} nodes, {4 * nodes:,} pods | Result | Target |\n|---|---|---|", flush=True)
        # As real kubelets. At the sandbox's 1 s, a thousand of them leave the API server no time for a rollout.
        with Sandbox(status_period=10) as sandbox, tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            isolate(sandbox, folder)
            churn_minutes = options.churn_minutes if nodes == max(options.nodes) else 0
            pool_file, held = build(sandbox, nodes, folder)
            # The simulated exporters answer from this process, and would hold up the threads that keep the time.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
                kubectl = sandbox.programs["kubectl"]
                child.submit(report, kubectl, nodes, folder, pool_file, held, churn_minutes).result()


if __name__ == "__main__":
    main()
