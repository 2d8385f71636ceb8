"""Who serves a node's GPUs."""

from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from gputui import vendors
from gputui.model import labels
from gputui.model.evidence import Evidence
from gputui.model.objects import DaemonSet, Node, Pod, dig
from gputui.model.pool import RELEASE_PREFIX, Pool
from gputui.model.setting import CHECKSUM_ANNOTATION, SETTING_ANNOTATION, Setting
from gputui.model.snapshot import Snapshot
from gputui.vendors import refusal
from gputui.vendors.base import Adoption, Vendor
from gputui.vendors.validate import InvalidPool, validate

Kind = Literal["pool", "helm", "operator", "argocd", "flux", "manual", "pod", "cloud", "host", "dra"]

HELM_RELEASE = "meta.helm.sh/release-name"
_INSTANCE = "app.kubernetes.io/instance"
_TITLES = {"helm": "Helm", "argocd": "Argo CD", "flux": "Flux", "manual": "DaemonSet", "dra": "DRA"}
_UNSEEN = "or unseen plugin"


class Owner(NamedTuple):
    vendor: str
    kind: Kind
    name: str
    off_switch: str = ""
    daemon_set: str = ""
    leaving: bool = False  # its pod is still there, and on its way out

    def __str__(self) -> str:
        return f"{_TITLES.get(self.kind, self.kind)} {self.name}"

    @property
    def inferred(self) -> bool:
        """Known only from a count that nothing visible explains."""
        return self.name == _UNSEEN


class Plugin(NamedTuple):
    daemon_set: DaemonSet
    owner: Owner
    adoption: Adoption
    setting: Setting | None  # what its manifest and ConfigMap ask for now
    by_config: Mapping[str, Setting | None]  # where a node label picks one of several
    edited: str  # when its ConfigMap last changed

    def setting_on(self, node: Node) -> Setting | None:
        chosen = node.labels.get(vendors.ALL[self.owner.vendor].config_label) if self.by_config else None
        return self.by_config.get(chosen) if chosen else self.setting

    def is_newer_than(self, pod: Pod) -> bool:
        """A plugin reads its config only at start."""
        return self.edited > pod.started

    def is_of(self, pool: Pool) -> bool:
        """Made from the pool's chart, by gputui or from an export."""
        instance = dig(self.daemon_set.manifest, "spec", "template", "metadata", "labels", _INSTANCE)
        return (self.daemon_set.namespace, instance) == (pool.namespace, pool.release)


def is_left_by(pod: Pod, pool: Pool) -> bool:
    """A pod of the pool whose DaemonSet was deleted without its pods."""
    return not pod.owner_kind and (pod.namespace, pod.labels.get(_INSTANCE)) == (pool.namespace, pool.release)


def pool_of(daemon_set: DaemonSet) -> str | None:
    release = dig(daemon_set.manifest, "metadata", "annotations", HELM_RELEASE) or ""
    marked = dig(daemon_set.manifest, "spec", "template", "metadata", "annotations", SETTING_ANNOTATION)
    return release.removeprefix(RELEASE_PREFIX) if marked and release.startswith(RELEASE_PREFIX) else None


def _manager(daemon_set: DaemonSet) -> tuple[Kind, str, str]:
    metadata, vendor = daemon_set.manifest["metadata"], vendors.ALL[daemon_set.vendor]
    marks = {**metadata.get("labels", {}), **metadata.get("annotations", {})}
    exclude = "so that its node selector leaves this node out"
    for parent in metadata.get("ownerReferences", ()):
        own = parent["kind"] == vendor.operator_kind
        switch = vendor.operator_off_switch if own else f"Change that {parent['kind']} {exclude}."
        return "operator", f"{parent['kind']}/{parent['name']}", switch
    application = marks.get("argocd.argoproj.io/tracking-id") or marks.get("argocd.argoproj.io/instance")
    if application or any("argocd" in manager for manager in metadata["managers"]):
        name = (application or marks.get(_INSTANCE, daemon_set.name)).partition(":")[0]
        return ("argocd", name, f"In Git, remove the plugin from the application {name}, or change it {exclude}.")
    if name := marks.get("helm.toolkit.fluxcd.io/name") or marks.get("kustomize.toolkit.fluxcd.io/name"):
        return "flux", name, f"In Git, remove the plugin from {name}, or change it {exclude}."
    if pool := pool_of(daemon_set):
        return ("pool", pool, f"Take the node out of the pool {pool}; in one file with both pools, it is moved.")
    if release := marks.get(HELM_RELEASE):
        namespace = marks.get("meta.helm.sh/release-namespace", daemon_set.namespace)
        return "helm", release, f"Run `helm uninstall {release} -n {namespace}`, or upgrade it {exclude}."
    if "addonmanager.kubernetes.io/mode" in marks:
        return "cloud", f"add-on {daemon_set.name}", f"Turn the add-on off. {vendor.cloud_off_switch}".strip()
    return "manual", daemon_set.key, f"Keep its settings and replace it: `gputui take-over {daemon_set.key}`."


def _setting(vendor: Vendor, adoption: Adoption) -> Setting | None:
    options = {key: value for key, value in adoption.options.items() if key != "env"}
    pool = {"name": "read", "vendor": vendor.name, "nodes": ["any"], "sharing": adoption.sharing, "options": options}
    try:
        return vendor.setting(validate(pool)) if adoption.complete else None
    except InvalidPool:
        return None


def _plugin(daemon_set: DaemonSet, snapshot: Snapshot) -> Plugin:
    vendor, spec = vendors.ALL[daemon_set.vendor], daemon_set.pod_spec
    configs = {name: config for name, config in snapshot.configs_of(daemon_set).items() if config}
    adoption = vendor.adopt(spec, {name: config.data for name, config in configs.items()})
    by_config = {
        key: _setting(vendor, vendor.adopt(spec, {name: {key: text}}))
        for name, config in (configs.items() if adoption.per_node else ())
        for key, text in config.data.items()
    }
    edited = max((config.edited for config in configs.values()), default="")
    owner = Owner(vendor.name, *_manager(daemon_set), daemon_set.key)
    return Plugin(daemon_set, owner, adoption, _setting(vendor, adoption), by_config, edited)


class Ownership:
    """The cluster's plugins and pools, read once and then asked about each node."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.plugins = {key: _plugin(each, snapshot) for key, each in snapshot.daemon_sets.items() if each.vendor}
        self.pools = {name: record.pool for name, record in snapshot.records.items()}
        self._claims = [(pool, pool.node_selector) for pool in self.pools.values()]
        self._sees_plugins = snapshot.knows("daemonsets")

    def of(self, node: Node, evidence: Mapping[str, Evidence], snapshot: Snapshot) -> list[Owner]:
        """Everyone who runs a plugin on the node or is about to, whether or not it has a GPU."""
        pods = [pod for pod in snapshot.pods_on(node.name) if pod.plugin_vendor]
        found = list(self._daemon_sets(node, pods))
        claiming = [pool for pool, selector in self._claims if labels.matches(selector, node.labels)]
        found += [
            Owner(pool.vendor, "pool", pool.name, f"Take the node out of the pool {pool.name}.")
            for pool in claiming
            if not any(each.kind in ("pool", "argocd", "flux") and each.vendor == pool.vendor for each in found)
        ]
        loose = (pod for pod in pods if pod.daemon_set not in self.plugins)
        found += [_pod_owner(pod) for pod in loose if not any(is_left_by(pod, pool) for pool in claiming)]
        drivers = {(each.vendor, each.driver) for each in snapshot.slices_by_node.get(node.name, ())}
        found += [Owner(vendor, "dra", driver, "Take the DRA driver off this node.") for vendor, driver in drivers]
        for vendor in evidence.keys() - {owner.vendor for owner in found}:
            if image := vendors.ALL[vendor].host_plugin(node):
                found.append(
                    Owner(vendor, "host", image, f"{image} needs no plugin. Set up sharing in its own settings.")
                )
            elif self._sees_plugins and vendors.only(vendor, node.advertised):
                switch = "Stop whatever registers the GPUs. If a plugin was just removed, try again in a few seconds."
                found.append(Owner(vendor, "host", _UNSEEN, switch))
        return found

    def config_changed_since(self, pod: Pod) -> bool:
        """The config has changed since the pod was made. Pods share it, and read it again when they restart."""
        plugin = self.plugins.get(pod.daemon_set)
        if not (plugin and plugin.edited):
            return False
        checksum = dig(plugin.daemon_set.manifest, "spec", "template", "metadata", "annotations", CHECKSUM_ANNOTATION)
        return plugin.is_newer_than(pod) or pod.annotations.get(CHECKSUM_ANNOTATION) != checksum

    def _daemon_sets(self, node: Node, pods: list[Pod]) -> Iterator[Owner]:
        for key, plugin in self.plugins.items():
            refused = refusal(plugin.daemon_set.pod_spec, node)
            if not refused or refused.passing:
                yield plugin.owner
            elif any(pod.daemon_set == key for pod in pods):
                yield plugin.owner._replace(leaving=refused.evicts)


def _pod_owner(pod: Pod) -> Owner:
    if pod.owner_kind == "Node":
        return Owner(pod.plugin_vendor, "host", f"static pod {pod.name}", "Remove its manifest from the node.")
    return Owner(pod.plugin_vendor, "pod", pod.key, f"Delete {pod.workload}.", leaving=pod.terminating)
