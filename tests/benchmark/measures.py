"""Each measure. All of them run gputui as its users do: as a process of its own."""

import json
import os
import statistics
import sys
import time
from pathlib import Path

from tests.benchmark import fleet
from tests.benchmark.process import Terminal, cpu_seconds, memory_mb, timed
from tests.support.cluster import GPU

GPUTUI = [sys.executable, "-m", "gputui"]
FIRST_ROW = fleet.node_name(0)
RUNS = 5


def p95(samples):
    return 1000 * sorted(samples)[int(0.95 * len(samples))]


def medians(runs):
    return [statistics.median(column) for column in zip(*runs, strict=True)]


def k9s(program, folder):
    settings = folder / "k9s"
    settings.mkdir(exist_ok=True)
    (settings / "config.yaml").write_text("k9s:\n  skipLatestRevCheck: true\n")  # or it would ask the internet
    os.environ["K9S_CONFIG_DIR"] = os.environ["K9S_LOGS_DIR"] = str(settings)

    def once():
        with Terminal([program, "--readonly", "--splashless", "--command", "node"]) as terminal:
            first = terminal.shown(FIRST_ROW, terminal.began)
            time.sleep(10)
            return first, memory_mb(terminal.process.pid)

    return medians([once() for _ in range(3)])


def kubectl_columns(kubectl):
    nodes = r"custom-columns=NAME:.metadata.name,GPU:.status.allocatable.nvidia\.com/gpu"
    pods = r"custom-columns=NODE:.spec.nodeName,GPU:.spec.containers[*].resources.limits.nvidia\.com/gpu"
    return timed([kubectl, "get", "nodes", "-o", nodes], [kubectl, "get", "pods", "-A", "-o", pods])


def commands(kubectl, folder, pool_file, gpus_held):
    """The bare download, status, why and plan take turns, so that a slow minute hits them all."""
    report, answer, runs = folder / "status.json", folder / "why.json", []
    for _ in range(RUNS):
        download = timed(*([kubectl, "get", "--raw", f"/api/v1/{kind}"] for kind in ("nodes", "pods")))
        status = timed([*GPUTUI, "status", "-o", "json"], output=report)
        why = timed([*GPUTUI, "why", f"default/{fleet.WAITING}", "-o", "json"], output=answer, codes=(1,))
        plan = timed([*GPUTUI, "plan", "-f", pool_file], codes=(1,))
        runs.append((*download, *status, why[0], plan[0], timed([*GPUTUI, "--help"])[0]))
    nodes = json.loads(Path(report).read_text())["nodes"]
    assert sum(node["resources"].get(GPU, {}).get("used", 0) for node in nodes) == gpus_held
    assert json.loads(answer.read_text())["cause"] == "fragmented"
    return medians(runs)


def _loaded(terminal, gpus_held):
    # While anything is loading, "so far" follows these words.
    return terminal.shown(f"  {gpus_held:,} of {gpus_held // 3 * 16:,} slots used  ", terminal.began)


def watch(gpus_held):
    def once():
        with Terminal([*GPUTUI, "watch"]) as terminal:
            first, everything = terminal.shown(FIRST_ROW, terminal.began), _loaded(terminal, gpus_held)
            time.sleep(2)
            return first, everything, memory_mb(terminal.process.pid)

    return medians([once() for _ in range(RUNS)])


_MONITOR_KEYS = (
    ("move", "j", "row 2 of"),
    ("sort", "U", "by used"),
    ("move", "j", "row 2 of"),
    ("sort", "N", "by node"),
    ("filter", "/", "key=value"),
    ("filter", "x", "no rows"),
    ("filter", "\x7f", "row 1 of"),
    ("filter", "\r", "Details"),
)


def keys(nodes, gpus_held):
    """Seconds from each key to its text on the terminal, with every node shown: while loading, and after."""
    loading, loaded = [], []

    def cycle(terminal, steps, samples):
        for kind, key, text in steps:
            samples.append((time.monotonic(), kind, terminal.press(key, text)))
            time.sleep(0.05)

    for _ in range(RUNS):
        with Terminal([*GPUTUI, "watch"]) as terminal:
            terminal.shown("row 1 of", terminal.began)
            terminal.press("c", fleet.node_name(1))
            cycle(terminal, _MONITOR_KEYS * 2, early := [])
            complete = terminal.began + _loaded(terminal, gpus_held)
            loading += [sample for sample in early if sample[0] < complete]
            time.sleep(0.5)
            cycle(terminal, _MONITOR_KEYS * 2, loaded)
    with Terminal([*GPUTUI, "setup"]) as terminal:
        terminal.shown("a new pool", terminal.began)
        terminal.press("\r", "marked")
        time.sleep(1)
        cycle(terminal, (("mark all", "a", f"{nodes:,} marked"), ("mark all", "a", "0 marked")) * 10, loaded)
    return [[sample[1:] for sample in samples] for samples in (loading, loaded)]


def live(api, nodes, gpus_held, churn_minutes):
    with Terminal([*GPUTUI, "watch"]) as terminal:
        pid = terminal.process.pid
        _loaded(terminal, gpus_held)
        time.sleep(3)
        before = cpu_seconds(pid)
        time.sleep(30)
        quiet = 100 * (cpu_seconds(pid) - before) / 30

        delays = []
        with fleet.changing(fleet.flicker(api, nodes), 200) as rate:
            for count in range(7001, 7121):
                since = time.monotonic()
                fleet.set_allocatable(api, FIRST_ROW, count)
                delays.append(terminal.shown(f" {count:,} ", since))
                time.sleep(0.2 + count % 7 / 50)  # out of step with the app's own rhythm
            reached = rate()

        memory = []
        with fleet.changing(fleet.come_and_go(api, nodes), 25):
            for _ in range(churn_minutes):
                time.sleep(60)
                memory.append(memory_mb(pid, "VmRSS"))
        return quiet, reached, delays, memory
