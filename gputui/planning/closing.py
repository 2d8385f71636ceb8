"""What a pool's record keeps once a change is verified."""

from collections.abc import Collection, Iterator

from msgspec.structs import replace

from gputui import vendors
from gputui.model.plan import PoolPlan
from gputui.model.record import Record
from gputui.model.setting import Devices
from gputui.model.snapshot import Snapshot
from gputui.planning.labelling import chart_labels


def verified_record(plan: PoolPlan, record: Record, verified: Collection[str], snapshot: Snapshot) -> Record:
    members, needed = plan.target.members, chart_labels(plan.target)
    known = {name: devices for name, devices in record.devices.items() if name in members}
    # A skipped node has kept a label that the pool no longer needs, and gives it back at its turn.
    loans = [
        loan for loan in record.borrowed if loan.node in members and (loan.key in needed or loan.node not in verified)
    ]
    return replace(
        record.in_state("verified"),
        devices=known | dict(_seen(plan, verified, snapshot)),
        borrowed=tuple(loans),
        originals=tuple(original for original in record.originals if original not in plan.target.restores),
        objects=tuple(change.ref for change in plan.observed.changes if change.wanted),
    )


def _seen(plan: PoolPlan, verified: Collection[str], snapshot: Snapshot) -> Iterator[tuple[str, Devices]]:
    for forecast in plan.forecasts:
        node = snapshot.nodes.get(forecast.node)
        if node and forecast.expected and node.name in verified:
            advertised = vendors.only(plan.pool.vendor, node.advertised)
            if devices := forecast.expected.setting.devices(advertised):
                yield node.name, replace(devices, uid=node.uid)
