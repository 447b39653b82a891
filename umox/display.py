"""Lanes and requests as tables for a terminal."""

from collections.abc import Iterable, Sequence

from umox_coordinator.status import LaneStatus

UNSAFE_WARNING = "UNSAFE: unsafe_overrides is on, so any caller can force a lane."


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    cells = [
        header,
        *([("-" if cell in (None, "") else str(cell)) for cell in row] for row in rows),
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
    return "\n".join(f"  {line}" for line in lines)


def lane_table(lanes: Sequence[LaneStatus]) -> str:
    header = ("LANE", "HOST", "STATE", "MODEL", "DEVICE", "CONTEXT", "LOAD")
    rows = [
        (
            lane.role,
            (lane.node or "local") + (" (tools allowed)" if lane.allow_tools else ""),
            lane.state,
            lane.model,
            lane.device,
            lane.context or None,
            f"{lane.load}/{lane.slots}",
        )
        for lane in lanes
    ]
    notes = [f"  {lane.node or lane.role}: {lane.note}" for lane in lanes if lane.note]
    return "\n".join([table(header, rows), *notes])
