"""What a change means for those who use the nodes. None of it blocks; all of it is said."""

from collections.abc import Iterator, Sequence

from gputui import vendors
from gputui.fleet.fleet import Fleet
from gputui.model import accounting
from gputui.model.findings import Finding
from gputui.model.labels import format_pairs
from gputui.model.objects import Json
from gputui.model.plan import PoolPlan, Target
from gputui.model.platforms import platform_of
from gputui.model.podspec import image_version, pod_spec, privileges
from gputui.planning.labelling import chart_labels
from gputui.text import plural, some


def impact(plan: PoolPlan, everyone: Sequence[Target], fleet: Fleet) -> Iterator[Finding]:
    yield from _disruption(plan, fleet)
    yield from _stranded(plan, fleet)
    if not plan.target.removing:
        yield from _added_privileges(plan)
        yield from _future_nodes(plan, everyone, fleet)
        yield from _settings(plan)


def _disruption(plan: PoolPlan, fleet: Fleet) -> Iterator[Finding]:
    for each in plan.nodes("skip"):
        yield Finding("warning", "skipped", f"Skipped, and not verified: {each.note}.", each.node)
    for each in plan.nodes("leave"):
        if each.note:
            message = f"Goes {each.note}, all at once: new pods get no GPUs until that plugin is up."
            yield Finding("warning", "restored", message, each.node)
            continue
        pods = filter(accounting.holds_devices, fleet.snapshot.pods_on(each.node))
        holders = sorted({pod.workload for pod in pods if vendors.only(plan.pool.vendor, pod.requests)})
        message = "The node loses its plugin: running pods keep their GPUs, and new ones get none there."
        yield Finding("warning", "loses-plugin", message, each.node, f"in use by {some(holders)}" if holders else "")
    if restarts := plan.nodes("restart"):
        order = ", one first and then in growing batches" * (len(restarts) > 1)
        before = plan.target.before
        cautions = list(vendors.ALL[plan.pool.vendor].restart_cautions(before.pool, plan.pool)) if before else []
        message = f"The plugin restarts on {plural(len(restarts), 'node')}{order}."
        yield Finding("info", "restarts", message + " Running workloads are left alone." * (not cautions))
        yield from cautions
    if moves := plan.nodes("move"):
        message = (
            f"On {plural(len(moves), 'node')}, new pods get no GPUs from the old plugin's end to this one's start."
        )
        if plan.pool.selector and len(moves) > 1:
            fix = "List the nodes by name to move one first."
            yield Finding("warning", "moves", f"{message} With a selector, all move at once.", fix=fix)
        else:
            yield Finding("info", "moves", message)
    if plan.target.before and plan.target.before.state in ("unfinished", "removal unfinished"):
        revision = plan.target.before.current
        yield Finding(
            "warning", "unfinished", f"The change to {plan.pool.name} by {revision.by} at {revision.at} did not finish."
        )
    elif plan.target.before and plan.target.record.current.pool == plan.target.before.current.pool:
        edited = [str(each.ref) for each in plan.observed.changes if each.diff]
        if (
            edited
            and not plan.target.removing
            and plan.target.record.current.derived == plan.target.before.current.derived
        ):
            yield Finding(
                "warning", "drift", "Live objects differ from the pool; applying repairs them.", evidence=some(edited)
            )


def _stranded(plan: PoolPlan, fleet: Fleet) -> Iterator[Finding]:
    dropped: set[str] = set()
    for each in plan.forecasts:
        if not each.expected or not each.expected.names_known or each.node not in fleet.views:
            continue
        counts, view = each.expected.counts, fleet.views[each.node]
        dropped |= each.before.keys() - counts.keys()
        if each.expected.setting.rename:
            dropped |= each.expected.devices.keys() - counts.keys()
            if "karpenter.sh/nodepool" in view.node.labels:
                message = "Karpenter does not know the renamed resource, so it starts no node for pods that ask for it."
                yield Finding("warning", "karpenter-rename", message, each.node, fix="Leave sharing.rename off.")
        for name, in_use in (view.used or {}).items():
            if (count := counts.get(name)) is not None and count < in_use:
                message = f"{name} will have {plural(count, 'slot')}, {in_use} in use: pods that restart may not fit."
                yield Finding("warning", "fewer-slots", message, each.node)
    here = [pod for name in ("", *plan.target.members) for pod in fleet.snapshot.pods_on(name)]
    for name in sorted(dropped):
        if workloads := sorted({pod.workload for pod in here if name in pod.requests}):
            message = f"These nodes stop offering {name}, the resource of {plural(len(workloads), 'workload')}."
            fix = "Change their resource limits to the new name, or keep the old one."
            yield Finding("warning", "stranded", message, None, some(workloads, 20), fix)


def _added_privileges(plan: PoolPlan) -> Iterator[Finding]:
    def of(daemon_set: Json | None) -> set[str]:
        return privileges(pod_spec(daemon_set)) if daemon_set else set()

    live = {change.ref.name: change.live for change in plan.observed.changes if change.ref.kind == "DaemonSet"}
    before = plan.target.before
    for daemon_set in plan.needed:
        name = daemon_set["metadata"]["name"]
        # The official chart's MPS daemon always exists, and gets pods only when MPS is turned on.
        idle = (
            before
            and not vendors.plugin_vendor(pod_spec(daemon_set))
            and before.pool.sharing.mode != plan.pool.sharing.mode
        )
        if added := of(daemon_set) - of(None if idle else live[name]):
            yield Finding("warning", "privileges", f"{name} gains privileges: {', '.join(sorted(added))}.")


def _future_nodes(plan: PoolPlan, everyone: Sequence[Target], fleet: Fleet) -> Iterator[Finding]:
    pool = plan.pool
    after = fleet.ownership.pools | {each.pool.name: None if each.removing else each.pool for each in everyone}
    for other in filter(None, after.values()) if pool.selector else ():
        exclusive = any(other.selector.get(key, value) != value for key, value in pool.selector.items())
        if other.selector and other.vendor == pool.vendor and other.name != pool.name and not exclusive:
            message = (
                f"A future node could match the selectors of both {' and '.join(sorted([pool.name, other.name]))}."
            )
            yield Finding("warning", "may-overlap", message, fix="Select on one label key, with different values.")
    if pool.selector and (needed := chart_labels(plan.target)):
        message = f"The chart needs the label {format_pairs(needed)}, which nodes that join later will lack."
        yield Finding("warning", "chart-label", message, fix="Set it on the node pool, or use the bundled chart.")


def _settings(plan: PoolPlan) -> Iterator[Finding]:
    pool, vendor = plan.pool, vendors.ALL[plan.pool.vendor]
    if pool.sharing.mode != "none":
        yield Finding("info", "sharing", vendor.modes[pool.sharing.mode])
    if derived := plan.record.current.derived:
        yield Finding("info", "tolerations", f"Tolerated, from the nodes' taints: {some(map(str, derived), 8)}.")
    if plan.observed.namespace_missing:
        yield Finding(
            "info", "namespace", f"The namespace {pool.namespace} is created, with Pod Security level privileged."
        )
    if not image_version(vendor.image_of(pool)):
        assumed = vendor.image.rpartition(":")[2]
        yield Finding("info", "image-version", f"The image names no version, so gputui assumes {assumed}.")
    if pool.runtime_class_name:
        line = f"runtimeClassName: {pool.runtime_class_name}"
        message = f"GPU workloads need `{line}` too. The class can exist without the runtime."
        yield Finding("info", "runtime-class", message)
    elif vendor.runtime_class:
        for platform in filter(None, {platform_of(node) for node in plan.target.members.values()}):
            if platform.needs_runtime_class:
                fix = f"Set runtimeClassName: {vendor.runtime_class}, and the same in GPU workloads."
                yield Finding("warning", "runtime-class", platform.advice, fix=fix)
