"""gputui beside k9s and kubectl on a large sandbox. Linux only. docs/performance.md has the method."""

import argparse
import os
import tempfile
from pathlib import Path

import yaml

from gputui.sandbox import programs
from gputui.sandbox.sandbox import Sandbox
from tests.benchmark import fleet, measures
from tests.benchmark.measures import GPUTUI, p95
from tests.benchmark.process import timed
from tests.support.cluster import pool


def row(measure, value, limit=None, unit="s"):
    def text(number):
        return f"{number:.2f} s" if unit == "s" else f"{number:,.{number < 10:d}f} {unit}"

    verdict = "" if limit is None else f"≤ {text(limit)}: {'met' if value <= limit else 'MISSED'}"
    print(f"| {measure} | {text(value)} | {verdict} |", flush=True)


def build(sandbox, nodes, folder):
    """Returns a pool file with one more change, and how many GPUs the pods hold."""

    def pool_file(replicas):
        path = folder / f"pool-{replicas}.yaml"
        path.write_text(yaml.safe_dump({"version": 1, "pools": [pool(*fleet.gpu_nodes(nodes), replicas=replicas)]}))
        return path

    fleet.add_nodes(sandbox, nodes)
    log = folder / "apply.log"
    for what, replicas in (("First apply", 0), ("Changing the sharing", 2)):
        seconds, _ = timed(
            [*GPUTUI, "apply", "-f", pool_file(replicas), "--yes", "--kubeconfig", sandbox.kubeconfig], output=log
        )
        row(f"{what}, {nodes // 5:,} nodes, {log.read_text().count('Batch ')} batches", seconds)
    held = fleet.add_pods(sandbox, nodes)
    fleet.add_waiting_pod(sandbox)
    # On a real cluster these run on other machines.
    sandbox.kubelets.stop()
    for name in ("kube-scheduler", "kube-controller-manager"):
        sandbox.processes.stop(name)
    return pool_file(4), held


def measure(sandbox, nodes, folder, pool_file, held, churn_minutes):
    kubectl = sandbox.programs["kubectl"]
    sizes = [len(sandbox.api.read(f"/api/v1/{kind}", timeout=120)) / 1e6 for kind in ("nodes", "pods")]
    for kind, size in zip(("Nodes", "Pods"), sizes, strict=True):
        row(f"{kind} as JSON", size, unit="MB")
    k9s_first, k9s_memory = measures.k9s(programs.install(["k9s=0.50.18"]) / "k9s", folder)
    row("k9s, to first node rows", k9s_first)
    row("k9s, peak memory", k9s_memory, unit="MB")
    seconds, memory = measures.kubectl_columns(kubectl)
    row("kubectl custom-columns", seconds)
    row("kubectl custom-columns, peak memory", memory, unit="MB")
    timings = measures.commands(kubectl, folder, pool_file, held)
    download, download_memory, status, status_memory, why, plan, usage = timings
    row("Bare download", download)
    row("Bare download, peak memory", download_memory, unit="MB")
    first, everything, memory = measures.watch(held)
    row("`watch`, to first node rows", first, 0.2 * k9s_first)
    row("`watch`, to fully loaded", everything)
    row("`watch`, peak memory", memory, 0.15 * k9s_memory, "MB")
    row("`status -o json`", status, 1.75 * download)
    row("`status -o json`, peak memory", status_memory, unit="MB")
    row("`why -o json`", why, 1.3 * status)
    row(f"`plan`, {nodes // 5:,} nodes", plan, status + 2)
    row("`--help`", usage, 0.25)
    for when, samples in zip(("while loading", "loaded"), measures.keys(nodes, held), strict=True):
        if samples:  # a small cluster may be loaded before the first key
            row(f"Key to repaint {when}, p95 of {len(samples)}", p95([seconds for _, seconds in samples]), 50, "ms")
        for kind in dict(samples):
            row(f"… {kind}", p95([seconds for name, seconds in samples if name == kind]), unit="ms")
    quiet, rate, delays, memory = measures.live(sandbox.api, nodes, held, churn_minutes)
    row("CPU on a quiet cluster", quiet, 2, "%")
    row(f"Change to screen at {rate:.0f} changes/s, p95", p95(delays), 250, "ms")
    row("… in the last quarter of that run", p95(delays[-len(delays) // 4 :]), 250, "ms")
    if memory:
        row("Memory after 1 minute of pod churn", memory[0], unit="MB")
        row(f"Memory after {churn_minutes} minutes", memory[-1], 1.05 * memory[0], "MB")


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
    parser.add_argument("--churn-minutes", type=int, default=10)
    options = parser.parse_args()
    for nodes in options.nodes:
        print(f"\n| {nodes:,} nodes, {4 * nodes:,} pods | Result | Target |\n|---|---|---|", flush=True)
        with Sandbox() as sandbox, tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            isolate(sandbox, folder)
            churn_minutes = options.churn_minutes if nodes == max(options.nodes) else 0
            measure(sandbox, nodes, folder, *build(sandbox, nodes, folder), churn_minutes)


if __name__ == "__main__":
    main()
