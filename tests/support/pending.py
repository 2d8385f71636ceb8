"""Nodes and pods for the tests of `why` and `fit`."""

import json

from gputui.sandbox.machine import Machine, taint
from tests.support.cluster import GPU, eventually

PRODUCT = f"{GPU}.product"


def machine(name, count=8, model="H100-80GB-HBM3", taints=(), labels=None, **truth):
    """Its host advertises the GPUs, so no plugin has to start."""
    described = {PRODUCT: f"NVIDIA-{model}", f"{GPU}.count": str(count)} | (labels or {})
    truth = {"host_plugin": {GPU: count}} | truth
    return Machine(name, labels=described, taints=list(map(taint, taints)), **truth)


def spec(count=1, resource=GPU, requests=None, **fields):
    """Without a toleration."""
    resources = {"limits": {resource: count} if count else {}, "requests": requests or {}}
    return {"containers": [{"name": "main", "image": "registry.example/workload", "resources": resources}], **fields}


def pod(key, pod_spec, **metadata):
    namespace, _, name = key.rpartition("/")
    metadata |= {"name": name, "namespace": namespace or "default"}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod_spec}


def workload(kind, key, pod_spec, labels=None, **fields):
    namespace, name = key.split("/")
    template = {"metadata": {"labels": {"app": name}}, "spec": pod_spec}
    body = {"selector": {"matchLabels": {"app": name}}, "template": template, **fields}
    if kind in ("Job", "CronJob"):
        job = {"template": template | {"spec": pod_spec | {"restartPolicy": "Never"}}}
        body = (job if kind == "Job" else {"schedule": "0 3 * * *", "jobTemplate": {"spec": job}}) | fields
    return {
        "apiVersion": "batch/v1" if kind.endswith("Job") else "apps/v1",
        "kind": kind,
        "metadata": {"name": name, "namespace": namespace, "labels": labels or {}},
        "spec": body,
    }


def verdict(manifest):
    """The scheduler's: a node, its refusal, or nothing yet."""
    conditions = manifest["status"].get("conditions") or ()
    refusal = next((one.get("message") for one in conditions if one["type"] == "PodScheduled"), None)
    return manifest["spec"].get("nodeName") or refusal


def decided(cluster, key):
    namespace, _, name = key.rpartition("/")
    return eventually(lambda: verdict(cluster.api.get(f"/api/v1/namespaces/{namespace or 'default'}/pods/{name}")))


def why(cluster, subject):
    result = cluster.run("why", subject, "-o", "json", code=None)
    assert result.exit_code != 2, result.output
    report = json.loads(result.stdout)
    assert result.exit_code == (report["cause"] is not None)
    return report


def why_once(cluster, subject, cause, code):
    """Controllers and kubelets take their time."""

    def arrived():
        report = why(cluster, subject)
        return report["cause"] == cause and code in [found["code"] for found in report["findings"]] and report

    return eventually(arrived)


def fit(cluster, *arguments, manifest=None):
    given = ("-f", "-") if manifest else ()
    result = cluster.run("fit", *given, *arguments, "-o", "json", code=None, input=json.dumps(manifest))
    assert result.exit_code != 2, result.output
    report = json.loads(result.stdout)
    assert result.exit_code == (not report["nodes"])
    return report
