"""The log with a role for each event. Its latest events fit in memory, and the older ones come in stretches that do."""

import logging
import math
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from sidflow.config import Features as Settings
from sidflow.lib.columns import Columns
from sidflow.lib.features.pairs import event_weights
from sidflow.lib.features.periods import Moment, is_from, start_of_newest
from sidflow.lib.features.planning import LogCounts, choose_split, plan_split
from sidflow.lib.features.roles import Role, Split, SplitPlan, assign_roles
from sidflow.lib.features.sessions import DAY, with_sessions
from sidflow.lib.kernels import side_by_side
from sidflow.lib.models.common.log import by_user
from sidflow.run import Run
from sidflow.storage import store
from sidflow.storage.folders import keep_cached
from sidflow.storage.records import Data
from sidflow.tasks.features import events as ingested
from sidflow.tasks.features.periods import Slice, build_periods, log_periods

logger = logging.getLogger(__name__)
FLOOD_ROOM = 3  # times `max_events`: the rows that are held at most, with those that nothing learns from
VALIDATION_CASES = 3000


@lru_cache(maxsize=1)
def item_ids(catalog: str) -> pa.Array:
    """Of a catalog's table, which never changes."""
    return store.read_table(catalog, [Columns.ITEM])[Columns.ITEM].combine_chunks()


class Stretch(NamedTuple):
    """Some slices' events of the catalog's items. An executor can read it."""

    slices: list[Slice]
    catalog: str
    window: datetime | None  # its start
    start: Moment | None = None
    stop: Moment | None = None

    @property
    def events(self) -> int:
        """Roughly. Those of a slice that it shares with another stretch count half."""
        shares = [0.5 if self.stop and each.last >= self.stop else 1 for each in self.slices]
        return int(np.dot(shares, [each.ordinary for each in self.slices]))

    def read(self, root: str) -> pa.Table:
        """With the columns of `with_sessions`, in no order."""
        tables = side_by_side(store.read_file, [f"{root}/{each.file}" for each in sorted(self.slices)])
        events = pa.concat_tables(tables or [with_sessions(ingested.SCHEMA.empty_table())])
        kept = np.array(pc.is_in(events[Columns.ITEM], item_ids(f"{root}/{self.catalog}/rows")))
        if self.window:
            kept &= np.asarray(pc.greater_equal(events[Columns.TIME], self.window).fill_null(True))
        if self.start:
            kept &= is_from(events, self.start)
        if self.stop:
            kept &= ~is_from(events, self.stop)
        return events if kept.all() else events.filter(kept)


class Splitter(NamedTuple):
    plan: SplitPlan
    weights: dict[str, float]
    half_life: float  # microseconds

    def split(self, events: pa.Table) -> pa.Table:
        """Events in the order of a log, each with its `role` and `weight` in place of its session's columns."""
        roles = assign_roles(events, self.plan)
        weights = event_weights(events, self.weights, self.plan.validation_from, self.half_life)
        events = events.select([*ingested.SCHEMA.names, Columns.OWNER, Columns.KEY])
        return events.append_column(Columns.ROLE, pa.array(roles)).append_column(Columns.WEIGHT, pa.array(weights))


class SplitStretch(NamedTuple):
    root: str
    stretch: Stretch
    splitter: Splitter

    def read(self) -> pa.Table:
        return self.splitter.split(by_user(self.stretch.read(self.root)))


class Features(BaseModel):
    folder: str
    latest: Stretch
    splitter: Splitter
    newest: datetime | None
    rows: dict[str, int]  # of the latest events: by role, and in all as `events`

    @property
    def split(self) -> Split:
        return self.splitter.plan.split

    def table(self, role: Role) -> str:
        """Of the judging events, or of a sample of those for validation. Each has the item before it, `previous_id`."""
        return f"{self.folder}/{role.name.lower()}"


def _first_slices(slices: Sequence[Slice], most: int) -> int:
    """How many it takes to have `most` ordinary events, or to fill the room. All and one more, if they do neither."""
    rows = np.cumsum([each.rows for each in slices])
    ordinary = np.cumsum([each.ordinary for each in slices])
    return 1 + int(np.count_nonzero((ordinary < most) & (rows < FLOOD_ROOM * most)))


def _latest_slices(run: Run, data: Data, window: datetime | None) -> list[Slice]:
    most = run.config.features.max_events
    waiting = log_periods(run, data, window)
    slices: list[Slice] = []
    while waiting and _first_slices(slices, most) > len(slices):
        lacking = most - sum(each.ordinary for each in slices)
        count = 1 + int(np.searchsorted(np.cumsum([period.events for period in waiting]), lacking))
        built = build_periods(run, data, waiting[:count])
        waiting = waiting[count:]
        slices = sorted([*slices, *(each for period in built for each in period.slices)], reverse=True)
    return slices[: _first_slices(slices, most)]


def _write_held_out(run: Run, features: Features, events: pa.Table) -> None:
    roles, owners, keys = (events[name].to_numpy() for name in (Columns.ROLE, Columns.OWNER, Columns.KEY))
    for role, most in (Role.JUDGE, len(events)), (Role.VALIDATION, VALIDATION_CASES):
        rows = np.flatnonzero(roles == role)
        rows = rows[np.argsort(keys[rows], kind="stable")[:most]]  # a fixed sample, since keys are hashes
        previous = pa.array(rows - 1, mask=(rows == 0) | (owners[rows - 1] != owners[rows]))
        table = events.take(rows).append_column(Columns.PREVIOUS, events[Columns.ITEM].take(previous))
        store.write_table(run.at(features.table(role)), table)


def _splitter(log: LogCounts, settings: Settings, cases: int) -> Splitter:
    plan = plan_split(log, choose_split(log, settings.split), settings.validation_share, cases)
    weights = {str(name): weight for name, weight in (Settings().weights | settings.weights).items()}
    if settings.half_life_days:
        return Splitter(plan, weights, settings.half_life_days * DAY)
    return Splitter(plan, weights, max(30 * DAY, ((log.cutoff or 0) - (log.first or 0)) / 4))


def split_events(run: Run, data: Data) -> Features:
    """It reads only the latest `features.max_events`, so that a longer log costs no more."""
    settings = run.config.features
    cases = run.config.gates.cases
    window = ingested.window_start(run, data)
    slices = _latest_slices(run, data, window)
    keep_cached(run.workspace, [each.file for each in slices])

    def build(folder: str) -> Features:
        latest = Stretch(slices, data.catalog.folder, window)
        events = latest.read(run.workspace.root)
        if start := start_of_newest(events, settings.max_events):
            latest = latest._replace(start=start)
            events = events.filter(is_from(events, start))
        events = by_user(events)
        log = LogCounts.of(events, settings.validation_share)
        splitter = _splitter(log, settings, cases)
        events = splitter.split(events)
        by_role = np.bincount(events[Columns.ROLE].to_numpy(), minlength=len(Role))
        rows = {role.name.lower(): int(by_role[role]) for role in Role} | {"events": len(events)}
        logger.info("features: %s events, %s of them kept to judge", f"{len(events):,}", f"{rows['judge']:,}")
        newest = None if log.last is None else datetime.fromtimestamp(0, UTC) + timedelta(microseconds=log.last)
        features = Features(folder=folder, latest=latest, splitter=splitter, newest=newest, rows=rows)
        _write_held_out(run, features, events)
        run.kept.get("events", folder, lambda: events)
        return features

    inputs = data.fingerprint, data.catalog.folder, settings, cases, slices
    return run.workspace.step("features", inputs, Features, build)


def latest_stretch(run: Run, features: Features) -> SplitStretch:
    return SplitStretch(run.workspace.root, features.latest, features.splitter)


def latest_table(run: Run, features: Features) -> pa.Table:
    return run.kept.get("events", features.folder, latest_stretch(run, features).read)


def older_stretches(run: Run, data: Data, features: Features, enough: float = math.inf) -> list[SplitStretch]:
    """The rest of the log, newest first. Each is about as long as the latest, and histories do not reach across.

    They stop at the period with which there are `enough` events, the latest included.
    """
    latest = features.latest
    most = run.config.features.max_events
    periods = log_periods(run, data, latest.window)
    count = 1 + int(np.searchsorted(np.cumsum([period.events for period in periods]), enough))
    built = build_periods(run, data, periods[:count])
    slices = sorted({each for period in built for each in period.slices} - set(latest.slices), reverse=True)
    whole = latest._replace(start=None)
    stretches = []
    if latest.start:
        cut = [each for each in latest.slices if each.first < latest.start]
        stretches.append(whole._replace(slices=cut, stop=latest.start))
    while slices:
        count = _first_slices(slices, most)
        stretches.append(whole._replace(slices=slices[:count]))
        slices = slices[count:]
    splitter = features.splitter._replace(plan=features.splitter.plan.of_older_events())
    return [SplitStretch(run.workspace.root, stretch, splitter) for stretch in stretches]
