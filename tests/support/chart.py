"""The bundled chart without Helm. tests/cluster/test_properties.py holds it to what Helm renders."""

import hashlib
import json


def _go_json(tree):
    text = json.dumps(tree, separators=(",", ":"), sort_keys=True, ensure_ascii=False)
    return text.replace("<", "\\u003c").replace(">", "\\u003e").replace("&", "\\u0026")


def render(release):
    values = json.loads(json.dumps(release.values))
    labels = {"app.kubernetes.io/name": "gputui-pool", "app.kubernetes.io/instance": release.name}
    annotations, manifests = dict(values["podAnnotations"]), []
    if config := values["config"]:
        annotations["checksum/config"] = hashlib.sha256(_go_json(config).encode()).hexdigest()[:16]
        metadata = {
            "name": values.get("configName", f"{release.name}.config"),
            "namespace": release.namespace,
            "labels": labels,
        }
        frozen = {"immutable": True} if "configName" in values else {}
        manifests.append({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, **frozen, "data": config})
    for role, own in sorted(values["daemonSets"].items()):
        marks = labels | {"app.kubernetes.io/component": role}
        spec = {
            "selector": {"matchLabels": marks},
            "updateStrategy": {"type": values["updateStrategy"]},
            "template": {"metadata": {"labels": marks, "annotations": annotations}, "spec": own | values["pod"]},
        }
        metadata = {"name": f"{release.name}-{role}", "namespace": release.namespace, "labels": marks}
        manifests.append({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": metadata, "spec": spec})
    return manifests
