"""From the API's JSON to slim objects. Most of a Node, and most Pods, are skipped without being built."""

from gputui.cluster.decode.nodes import node
from gputui.cluster.decode.pods import container_states, pod, pod_or_tenant
from gputui.cluster.decode.small import daemon_set, event, record

__all__ = ["container_states", "daemon_set", "event", "node", "pod", "pod_or_tenant", "record"]
