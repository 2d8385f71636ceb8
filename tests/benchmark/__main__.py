"""gputui beside k9s and kubectl on a large sandbox. Linux only. docs/performance.md has the method."""

import argparse
import os
import statistics
import tempfile
from pathlib import Path

import yaml

from gputui.sandbox import programs
from gputui.sandbox.sandbox import Sandbox
from tests.benchmark import fleet, link, measures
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


def compare(sandbox, nodes, folder, pool_file, held):
    kubectl, k9s = sandbox.programs["kubectl"], programs.install(["k9s=0.50.18"]) / "k9s"
    for kind in ("nodes", "pods"):
        row(f"{kind.title()} as JSON", len(sandbox.api.read(f"/api/v1/{kind}", timeout=120)) / 1e6, unit="MB")
    seconds, memory = measures.kubectl_columns(kubectl)
    row("kubectl custom-columns", seconds)
    row("… peak memory", memory, unit="MB")
    took = measures.taking_turns(
        download=lambda: measures.download(kubectl),
        status=lambda: measures.status(folder, held),
        watch=lambda: measures.watch(held),
        k9s=lambda: measures.k9s(k9s, folder),
        why=lambda: measures.why(folder),
        plan=lambda: timed([*GPUTUI, "plan", "-f", pool_file], codes=(1,)),
        usage=lambda: timed([*GPUTUI, "--help"]),
    )
    is_large = nodes >= 5000  # on a small cluster, starting Python outweighs the lists
    row("k9s, to first node rows", took.k9s[0])
    row("… peak memory", took.k9s[1], unit="MB")
    row("Bare download", took.download[0])
    row("… peak memory", took.download[1], unit="MB")
    row("`watch`, to first node rows", took.watch[0], took.k9s[0] * (0.1 if is_large else 1))
    row("… to fully loaded", took.watch[1], 1.15 * took.status[0] if is_large else None)
    row("… peak memory", took.watch[2], 0.1 * took.k9s[1] if is_large else None, "MB")
    row("`status -o json`", took.status[0], took.download[0] if is_large else None)
    row("… peak memory", took.status[1], unit="MB")
    row("`why -o json`", took.why[0], 1.3 * took.status[0])
    row(f"`plan`, {nodes // 5:,} nodes", took.plan[0], took.status[0] + 2)
    row("`--help`", took.usage[0], 0.25)
    with link.slow_link(sandbox.kubeconfig, folder) as (kubeconfig, line):
        flags = ("--kubeconfig", kubeconfig)
        took = measures.taking_turns(
            download=lambda: measures.counting_bytes(line, lambda: measures.download(kubectl, *flags)),
            status=lambda: measures.counting_bytes(line, lambda: measures.status(folder, held, *flags)),
        )
    row(f"Bare download at {link.MEGABITS} Mbit/s, {took.download[1]:.1f} MB", took.download[0])
    row(f"`status` there, {took.status[1]:.1f} MB", took.status[0], took.download[0] if is_large else None)


def stay_open(api, nodes, held, churn_minutes):
    for when, samples in zip(("while loading", "loaded"), measures.keys(nodes, held), strict=True):
        if samples:  # a small cluster may be loaded before the first key
            row(f"Key to repaint {when}, p95 of {len(samples)}", p95([seconds for _, seconds in samples]), 50, "ms")
        for kind in dict(samples):
            row(f"… {kind}", p95([seconds for name, seconds in samples if name == kind]), unit="ms")
    quiet, under_load, memory = measures.live(api, nodes, held, churn_minutes)
    row("CPU on a quiet cluster, reading exporters", quiet, unit="%")
    for rate, delays in under_load:
        row(f"Change to screen at {rate:.0f} changes/s, p95", p95(delays), 150, "ms")
        row("… median", 1000 * statistics.median(delays), unit="ms")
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
    parser.add_argument("--churn-minutes", type=int, default=4)
    options = parser.parse_args()
    for nodes in options.nodes:
        print(f"\n| {nodes:,} nodes, {4 * nodes:,} pods | Result | Target |\n|---|---|---|", flush=True)
        with Sandbox() as sandbox, tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            isolate(sandbox, folder)
            churn_minutes = options.churn_minutes if nodes == max(options.nodes) else 0
            pool_file, held = build(sandbox, nodes, folder)
            compare(sandbox, nodes, folder, pool_file, held)
            stay_open(sandbox.api, nodes, held, churn_minutes)


if __name__ == "__main__":
    main()
