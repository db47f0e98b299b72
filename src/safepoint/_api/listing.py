"""Lists runs in pages: by a store's index, or else from the list of all its runs (V4)."""

from collections.abc import Sequence
from contextlib import suppress

from safepoint._api.remote import glance
from safepoint._errors import UnknownRun
from safepoint.machines.lifecycle import Status, as_seen
from safepoint.stores import RunInfo, Store
from safepoint.stores._overrides import is_users_own
from safepoint.stores._serving import Labels, Listed, as_serving, must_serve


def check_status(status: str) -> str:
    with suppress(ValueError):
        return Status(status).value
    raise ValueError(f"status must be one of {', '.join(Status)}, not {status!r:.60}")


async def page(
    store: Store, labels: Labels, status: str | None, limit: int | None, before: str | None
) -> Sequence[Listed]:
    serving = must_serve(store, "listing by labels") if labels else as_serving(store)
    try:
        last = None if before is None else _place((await glance(store, before)).info)
    except UnknownRun:
        raise UnknownRun(
            f"before= names run {before!r}, which this store does not hold: "
            "give a run of the last page that is still there"
        ) from None
    if serving is not None and not is_users_own(store, "runs"):
        return await serving.page_of_runs(labels, status, limit, last)
    found = await store.runs()
    if limit is not None or last is not None:  # pages need an order with no ties
        found = sorted(found, key=_place, reverse=True)
    everyones = () if serving is None else await serving.page_of_runs(labels, None, None, None)
    labels_of = {info.run_id: its for info, its in everyones}
    return [
        Listed(info, labels_of.get(info.run_id, {}))
        for info in found
        if (last is None or _place(info) < last)
        and status in (None, as_seen(Status(info.status), has_owner=info.owner is not None))
        and (not labels or info.run_id in labels_of)
    ][:limit]


def _place(info: RunInfo) -> tuple[float, str]:
    return info.updated_at, info.run_id
