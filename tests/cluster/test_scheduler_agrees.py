"""`fit` and `why` against the real kube-scheduler, on generated nodes and pods.

`SCHEDULER_ROUNDS=100` makes it a long run.
"""

import os
import random
import re
from collections import Counter

from tests.support.cluster import GPU, eventually
from tests.support.pending import decided, fit, machine, pod, spec, verdict, why

ROUNDS = int(os.environ.get("SCHEDULER_ROUNDS", "5"))
PODS = "/api/v1/namespaces/default/pods"
NIC = "example.com/nic"
TAINTS = ["team=a:NoSchedule", "team=b:NoExecute", f"{GPU}:NoSchedule", "soft=x:PreferNoSchedule"]
TOLERATIONS = [
    {"key": "team", "operator": "Exists"},
    {"key": "team", "value": "a"},
    {"key": "team", "value": "b", "effect": "NoSchedule"},
    {"key": GPU, "operator": "Exists", "effect": "NoSchedule"},
    {"key": "node.kubernetes.io/unschedulable", "operator": "Exists"},
    {"operator": "Exists", "effect": "NoExecute"},
]
EXPRESSIONS = [
    {"key": "zone", "operator": "In", "values": ["a", "b"]},
    {"key": "zone", "operator": "NotIn", "values": ["a"]},
    {"key": "zone", "operator": "Exists"},
    {"key": "rank", "operator": "DoesNotExist"},
    {"key": "rank", "operator": "Gt", "values": ["2"]},
    {"key": "rank", "operator": "Lt", "values": ["10"]},
]


def some_node(chance, name):
    labels = {"zone": chance.choice("abc"), "rank": chance.choice(["1", "3", "10", "x"])}
    ready = chance.random() > 0.1
    taints = [text for text in TAINTS if chance.random() < 0.15]
    made = machine(
        name,
        count := chance.choice([1, 2, 4, 8, 8]),
        taints=taints + ["node.kubernetes.io/not-ready:NoSchedule"] * (not ready),
        labels={key: value for key, value in labels.items() if chance.random() < 0.8},
        cordoned=chance.random() < 0.15,
        ready=ready,
        host_plugin=chance.choice([{GPU: count}] * 4 + [{GPU: count, NIC: 2}] * 3 + [{}]),
    ).manifest(1)
    room = {"cpu": chance.choice(["3500m", "8", "32"]), "memory": chance.choice(["16Gi", "64G"])}
    made["status"]["allocatable"] |= room | {"pods": chance.choice(["3", "110", "110"])}
    return made


def some_container(chance, name, gpus):
    requests = {"cpu": chance.choice(["0", "250m", "1.5", "4"]), "memory": chance.choice(["0", "1Gi", "9G"])}
    container = spec(gpus)["containers"][0] | {"name": name}
    container["resources"][chance.choice(["requests", "limits"])] |= requests  # a limit alone is a request too
    if chance.random() < 0.08:
        container["resources"]["limits"][NIC] = 1
    return container


def some_spec(chance, names):
    made = {"containers": [some_container(chance, "main", chance.choice([1, 1, 1, 2, 2, 4, 8, 9]))]}
    made["tolerations"] = [toleration for toleration in TOLERATIONS if chance.random() < 0.3]
    if chance.random() < 0.2:
        made["containers"].append(some_container(chance, "second", chance.choice([0, 1])))
    for name in ("first", "next"):
        if chance.random() < 0.2:
            sidecar = {"restartPolicy": "Always"} if chance.random() < 0.5 else {}
            made.setdefault("initContainers", []).append(some_container(chance, name, chance.choice([0, 2])) | sidecar)
    if chance.random() < 0.2:
        made["nodeSelector"] = {"zone": chance.choice("abd")}
    if chance.random() < 0.35:
        elsewhere = {"key": "metadata.name", "operator": "NotIn", "values": [chance.choice(names)]}
        terms = [{"matchExpressions": chance.sample(EXPRESSIONS, chance.choice([1, 2]))} for _ in range(2)]
        required = {"nodeSelectorTerms": chance.sample([*terms, {"matchFields": [elsewhere]}], chance.choice([1, 2]))}
        made["affinity"] = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}
    if chance.random() < 0.2:
        made["runtimeClassName"] = "boxed"
    return made


def counted_by_scheduler(message):
    counts = Counter()
    for count, reason in re.findall(r"(\d+) ((?:node\(s\)|Insufficient|Too many) [^,]*?)(?:,|\. |\.$)", message):
        words = {"unschedulable": "cordoned", "taint": "taint", "selector": "selector", "Too many": "pods"}
        counts[next((word for sign, word in words.items() if sign in reason), reason.split()[-1])] += int(count)
    return counts


def counted_by_why(report):
    """The scheduler stops at a node's first failing filter, and lists all that the last one finds."""
    counts = Counter()
    filters = {"cordoned": "cordoned", "taint|NotReady": "taint", "does not match": "selector"}
    for node in report["nodes"]:
        failed = [word for sign, word in filters.items() if any(re.match(sign, text) for text in node["reasons"])]
        counts.update(failed[:1] or {text.partition(": ")[0] if ": " in text else GPU for text in node["reasons"]})
    return counts


def add_nodes(cluster, chance, names):
    cluster.api.send("DELETE", "/api/v1/nodes")
    for name in names:
        cluster.api.send("POST", "/api/v1/nodes", some_node(chance, name))
        if chance.random() < 0.5:
            cluster.sandbox.save(pod(f"tenant-{name}", spec(0, requests={"cpu": "2", "memory": "4Gi"}, nodeName=name)))
    # Once the scheduler has placed a pod on a node that came last, it has seen the others.
    last = f"last-{names[0]}"
    cluster.api.send("POST", "/api/v1/nodes", machine(last).manifest(1))
    cluster.sandbox.save(pod(last, spec(8, nodeSelector={"kubernetes.io/hostname": last})))
    eventually(lambda: decided(cluster, last) == last)


def submit(cluster, name, made, copies):
    for number in range(copies):
        cluster.sandbox.save(pod(f"{name}-{number}", made, labels={"try": name}))

    def all_decided():
        pods = list(cluster.api.items(PODS, {"labelSelector": f"try={name}"}))
        return all(map(verdict, pods)) and pods

    return eventually(all_decided)


def test_fit_and_why_agree_with_the_scheduler(cluster):
    runtime = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "boxed"}, "handler": "x"}
    scheduling = {"nodeSelector": {"kubernetes.io/os": "linux"}, "tolerations": TOLERATIONS[:1]}
    cluster.sandbox.save(runtime | {"overhead": {"podFixed": {"cpu": "1500m"}}, "scheduling": scheduling})
    causes, placed = Counter(), 0
    for seed in range(ROUNDS):
        chance, names = random.Random(seed), [f"n{seed}-{number}" for number in range(6)]
        add_nodes(cluster, chance, names)
        for number in range(7):
            name, made = f"p{seed}-{number}", some_spec(chance, names)
            room = {row["node"]: row["pods"] for row in fit(cluster, manifest=pod(name, made))["nodes"]}
            to_the_brim = not room or sum(room.values()) <= 3 or number > 3
            pods = submit(cluster, name, made, sum(room.values()) + 1 if to_the_brim else 1)
            bound = Counter(found["spec"]["nodeName"] for found in pods if "nodeName" in found["spec"])
            assert bound == room if to_the_brim else bound.total() == 1 and bound.keys() <= room.keys(), made
            placed += bound.total()
            for found in (found for found in pods if "nodeName" not in found["spec"]):
                report = why(cluster, f"default/{found['metadata']['name']}")
                said = verdict(found).partition("preemption:")[0]
                assert counted_by_why(report) == counted_by_scheduler(said), (said, report)
                causes[report["cause"]] += 1
                cluster.api.send("DELETE", f"{PODS}/{found['metadata']['name']}")
    assert placed > 20 and len(causes) >= 5 and None not in causes, (placed, causes)
