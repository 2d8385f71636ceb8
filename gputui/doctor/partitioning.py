"""A MIG layout that mig-manager could not build. Whatever the plugin then says is only a symptom."""

from gputui.doctor.podreader import PodReader
from gputui.fleet.nodeview import NodeView
from gputui.model.findings import Finding
from gputui.vendors.nvidia import migmanager


def failed_layout(view: NodeView, reader: PodReader) -> Finding | None:
    if not migmanager.has_failed(view.node):
        return None
    lines = [line for pod in view.pods if pod.partitions for line in migmanager.telling_lines(reader.log(pod))]
    return Finding(
        "error",
        "mig-failed",
        f"mig-manager could not build the layout {view.node.labels.get(migmanager.LAYOUT_LABEL)}, and never retries.",
        evidence="\n".join(lines) or f"{migmanager.STATE_LABEL}=failed",
        fix="Empty the node, and apply a pool with a `mig` that fits; or undo the change.",
        where="cluster",
    )
