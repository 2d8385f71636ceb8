"""What the GPU Operator's labels say of a node: a failed upgrade or MIG layout, or a pause that does not end."""

from gputui.doctor import patience
from gputui.doctor.reader import Reader
from gputui.doctor.telling import most_telling
from gputui.fleet import faults
from gputui.fleet.nodeview import NodeView
from gputui.model.findings import Finding
from gputui.model.objects import Node, Pod
from gputui.text import some
from gputui.vendors.nvidia import migmanager, operator

RETRY_UPGRADE = f"Then label the node {operator.UPGRADE_LABEL}=upgrade-required, or it is never tried again."


def halted(view: NodeView, reader: Reader) -> Finding | None:
    """Whatever the plugin says then is only a symptom."""
    node = view.node
    if operator.upgrade_failed(node):
        return Finding(
            "error",
            "upgrade-failed",
            "The Operator could not upgrade the driver here, and does not try again.",
            evidence="\n".join([f"{operator.UPGRADE_LABEL}=upgrade-failed", *_upgrade_events(node, reader)]),
            fix=f"Mend what stopped it, most often pods that could not be evicted. {RETRY_UPGRADE}",
            where="cluster",
            link="driver",
        )
    if migmanager.has_failed(node):
        return _failed_layout(view, reader)
    if migmanager.is_at_work(node) or migmanager.has_paused_plugin(node):
        return _partitioning(view, reader)
    return _upgrading(view, reader) if operator.pause(node) else None


def blank_labels(node: Node, reader: Reader) -> Finding | None:
    """The driver's manager leaves them so when it is cut off. The Operator refills only labels that are missing."""
    blank = operator.blank_deploy_labels(node)
    kept_away = [one for one in reader.daemon_sets() if (one.spec.get("nodeSelector") or {}).keys() & blank]
    if not kept_away:
        return None
    is_vital = any(one.link in ("driver", "toolkit", "validator", "plugin") for one in kept_away)
    return Finding(
        "error" if is_vital and not node.advertised else "warning",
        "deploy-labels",
        "Some of the GPU Operator's labels are empty, which keeps its pods off the node.",
        evidence=f"{', '.join(f'{key}=' for key in blank)}\nno pod of {some(one.key for one in kept_away)}",
        fix=f"Run `kubectl label --overwrite node {node.name} {' '.join(f'{key}=true' for key in blank)}`.",
        where="cluster",
        link="discovery",
    )


def slow_upgrade(node: Node, reader: Reader) -> Finding | None:
    """A node that waits for its turn is fine. One that has been cordoned for it is not, after a while."""
    if not (operator.is_upgrading(node) and node.cordoned):
        return None
    if patience.within(patience.A_DRIVER, reader.since_written(node, operator.UPGRADE_LABEL), node, reader):
        return None
    stage = node.labels[operator.UPGRADE_LABEL]
    return Finding(
        "warning" if stage == "wait-for-jobs-required" else "error",
        "stuck-paused",
        f"The driver upgrade stays at {stage}, with the node cordoned.",
        evidence="\n".join(_upgrade_events(node, reader)),
        fix="End the pods that it waits for. driver.upgradePolicy in the ClusterPolicy says which it may evict.",
        confidence="likely",
        where="cluster",
        link="driver",
    )


def _upgrade_events(node: Node, reader: Reader) -> list[str]:
    events = reader.events("default", node.name)
    return [str(event) for event in events if event.warning and "Upgrade" in event.reason][-1:]


def _managers(view: NodeView) -> list[Pod]:
    return [pod for pod in view.pods if pod.partitions]


def _failed_layout(view: NodeView, reader: Reader) -> Finding:
    lines = [line for pod in _managers(view) for line in migmanager.telling_lines(reader.log(pod))]
    return Finding(
        "error",
        "mig-failed",
        f"mig-manager could not build the layout {view.node.labels.get(migmanager.LAYOUT_LABEL)}, and never retries.",
        evidence="\n".join(lines) or f"{migmanager.STATE_LABEL}=failed",
        fix=migmanager.cure(lines),
        where="cluster",
        link="MIG manager",
    )


def _partitioning(view: NodeView, reader: Reader) -> Finding:
    node, managers = view.node, _managers(view)
    state = node.labels.get(migmanager.STATE_LABEL, "(unset)")
    # It says `pending` before it pauses the plugin, and lets that go before it says `success`.
    is_under_way = migmanager.is_at_work(node) and not any(map(faults.fails, managers))
    if is_under_way and patience.within(
        patience.A_LAYOUT, reader.since_written(node, migmanager.STATE_LABEL), node, reader
    ):
        return Finding("info", "starting", "mig-manager is changing the node's layout.", link="MIG manager")
    said = [most_telling(reader.log(pod)) for pod in managers]
    paused = migmanager.has_paused_plugin(node)
    return Finding(
        "error" if paused or not node.advertised else "warning",
        "stuck-paused",
        "A change of the MIG layout does not end" + (", and the plugin stays paused." if paused else "."),
        evidence="\n".join(filter(None, [f"{migmanager.STATE_LABEL}={state}", *said])),
        fix="Stop whatever still uses the cards, then delete mig-manager's pod: it tries again and lifts the pause.",
        confidence="likely",
        where="cluster",
        link="MIG manager",
    )


def _upgrading(view: NodeView, reader: Reader) -> Finding:
    """The driver's pod lifts the pause before it starts, so one that is Ready has left it behind."""
    node = view.node
    label = f"{migmanager.PLUGIN_LABEL}={node.labels[migmanager.PLUGIN_LABEL]}"
    ages = [reader.age(pod) for pod in view.pods if pod.link == "driver" and pod.ready]
    is_left_behind = (
        ages and not operator.is_upgrading(node) and not patience.within(patience.A_MOMENT, min(ages), node, reader)
    )
    stood = reader.since_written(node, migmanager.PLUGIN_LABEL)
    if not is_left_behind and patience.within(patience.A_DRIVER, stood, node, reader):
        message, fix = "The plugin is paused while the driver is upgraded.", "That passes by itself."
        return Finding("info", "no-placement", message, evidence=label, fix=fix, link="driver")
    return Finding(
        "error",
        "stuck-paused",
        "The plugin stays paused for a driver upgrade that does not go on.",
        evidence=label,
        fix="Delete the driver's pod on this node, which lifts the pause when it starts. Or set the node's paused "
        "nvidia.com/gpu.deploy.* labels back to true.",
        confidence="likely",
        where="cluster",
        link="driver",
    )
