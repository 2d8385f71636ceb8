"""A plugin that is Ready, on a node that advertises nothing."""

import re
from datetime import UTC, datetime

from gputui.doctor import patience
from gputui.doctor.symptoms import Case
from gputui.doctor.telling import most_telling
from gputui.model.findings import Finding, Remedy

_KLOG_TIME = re.compile(r"[IWEF](\d{4} \d\d:\d\d:\d\d)")


def unregistered(case: Case) -> Finding:
    reader, restart = case.reader, Remedy("restart", case.vendor.name)
    log = reader.log(case.pod)
    places = [index for index, line in enumerate(log) if re.search(case.vendor.registered_pattern, line)]
    since_registering = log[places[-1] :] if places else log  # earlier errors have been overcome
    known = case.known(since_registering)
    waits_for_mps = known and known.code == "mps-daemon" and _within(patience.A_MOMENT, reader.age(case.pod), case)
    if known and not waits_for_mps:
        return known
    if waits_for_mps or reader.just_started(case.pod, case.node):
        return Finding("info", "starting", "The plugin has just started, and the kubelet has yet to report.")
    if again := registers_again(case):
        return again
    if places:
        return Finding(
            "error",
            "registration-lost",
            "The plugin has registered, yet the kubelet offers none of its devices.",
            evidence=most_telling(since_registering),
            fix="Restart the plugin. If that does not help, the kubelet's log on the node says why it dropped it.",
            confidence="likely",
            where="host",
            remedy=restart,
        )
    return Finding(
        "error",
        "never-registered",
        f"The plugin is Ready and has registered nothing. Most likely {case.vendor.silent_cause}.",
        evidence=most_telling(log) or "the log is empty",
        fix="Check the driver on the node, then restart the plugin: it may not look again by itself.",
        confidence="likely",
        where="host",
        remedy=restart,
    )


def registers_again(case: Case) -> Finding | None:
    """After a restart of the kubelet, or a reload of the plugin's config."""
    lines = [line for line in case.reader.log(case.pod) if re.search(case.vendor.registered_pattern, line)]
    if _kubelet_just_started(case) or (lines and _is_recent(lines[-1], case)):
        return Finding("info", "starting", "The plugin registers again, and the kubelet has yet to report.")
    return None


def _within(periods: int, seconds: float, case: Case) -> bool:
    return seconds > -case.node.status_period and patience.within(periods, seconds, case.node, case.reader)


def _kubelet_just_started(case: Case) -> bool:
    node, reader = case.node, case.reader
    times = [event.at for event in reader.events("default", node.name) if event.message.startswith("Starting kubelet")]
    if node.capacity:  # it has had a plugin, so this is no first start
        times.append(node.ready_changed)
    return any(_within(patience.A_REPORT, reader.since(at), case) for at in times)


def _is_recent(line: str, case: Case) -> bool:
    """A plugin logs in UTC, without the year."""
    found = _KLOG_TIME.match(line)
    if not found:
        return False
    year = datetime.fromtimestamp(case.reader.now(), UTC).year
    try:
        at = datetime.strptime(f"{year}{found[1]}Z", "%Y%m%d %H:%M:%S%z")
    except ValueError:
        return False
    return _within(patience.A_REPORT, case.reader.since(at.isoformat()), case)
