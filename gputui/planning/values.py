"""From a pool to the values of its Helm release."""

import hashlib
import json
import os
from pathlib import Path

import gputui
from gputui import vendors
from gputui.model.objects import Json
from gputui.model.placement import toleration_for
from gputui.model.pool import FORMAT_VERSION, Pool
from gputui.model.record import Revision
from gputui.model.release import ChartSource, Release
from gputui.model.setting import CHECKSUM_ANNOTATION, SETTING_ANNOTATION
from gputui.vendors.base import PLUGIN

BUNDLED = ChartSource(str(Path(gputui.__file__).parent / "chart"))


def declared_tolerations(pool: Pool) -> list[Json]:
    own = [{"key": key, "operator": "Exists"} for key in vendors.ALL[pool.vendor].taint_keys]
    return own + [toleration.manifest() for toleration in pool.tolerations]


def namespace_of(pool: Pool) -> Json:
    """A plugin mounts host paths, which only this Pod Security level allows."""
    metadata = {"name": pool.namespace, "labels": {"pod-security.kubernetes.io/enforce": "privileged"}}
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}


def _shared_pod(pool: Pool, revision: Revision) -> Json:
    # In the affinity, so that the node selector is the pool's own and nothing else.
    platform = [
        {"key": "kubernetes.io/os", "operator": "In", "values": ["linux"]},
        {"key": "kubernetes.io/arch", "operator": "In", "values": list(vendors.ALL[pool.vendor].architectures)},
    ]
    required = {"nodeSelectorTerms": [{"matchExpressions": platform}]}
    pod = {
        "nodeSelector": pool.node_selector,
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}},
        "tolerations": declared_tolerations(pool) + [toleration_for(taint) for taint in revision.derived],
        "priorityClassName": pool.priority_class_name,
        "runtimeClassName": pool.runtime_class_name,
        "imagePullSecrets": [{"name": name} for name in pool.image_pull_secrets],
    }
    return {key: value for key, value in pod.items() if value}


def release_of(pool: Pool, revision: Revision, strategy: str = "OnDelete") -> Release:
    """OnDelete, because a plugin without GPUs is Ready: a rolling update would take every node to 0."""
    vendor = vendors.ALL[pool.vendor]
    workloads, shared = vendor.workloads(pool), _shared_pod(pool, revision)
    everything = json.dumps([workloads, shared, revision.restarts, pool.chart, pool.chart_version], sort_keys=True)
    annotations = {
        SETTING_ANNOTATION: vendor.setting(pool).encode(),
        CHECKSUM_ANNOTATION: hashlib.sha256(everything.encode()).hexdigest()[:16],
    }
    chart = BUNDLED
    if pool.bundled or not vendor.official:
        values: Json = {
            "daemonSets": workloads.pods,
            "pod": {**shared, "automountServiceAccountToken": False},
            "podAnnotations": annotations,
            "config": workloads.config,
            "updateStrategy": strategy,
        }
    else:
        values = vendor.official.values(pool, workloads.pods[PLUGIN] | shared, annotations, strategy)
        official = vendor.official.source
        version = pool.chart_version or official.version
        if pool.chart == "official":
            chart = ChartSource(official.ref, os.environ.get(vendor.official.repo_variable, official.repo), version)
        else:
            chart = ChartSource(pool.chart, None, version if pool.chart.startswith("oci://") else None)
    values["gputui"] = {"format": FORMAT_VERSION, "pool": revision.pool}
    return Release(pool.release, pool.namespace, chart, values)
