"""Findings about a release's IDs, catalog and log, against those of the published release."""

from datetime import datetime
from typing import NamedTuple

from pydantic import BaseModel

from sidflow.lib.release.config import Gates
from sidflow.lib.release.findings import Code, Finding, hold

SIZES_REMEMBERED = 14
CROWDING_SLACK = 0.05  # above the crowding that the user has accepted


class Baseline(BaseModel, frozen=True):
    """What the gates compare with. `promote` starts it anew, since the user has then accepted the change."""

    catalog_sizes: list[int] = []
    crowding: float = 0
    traffic_since: datetime | None = None

    def with_size(self, items: int) -> Baseline:
        return self.model_copy(update={"catalog_sizes": [*self.catalog_sizes, items][-SIZES_REMEMBERED:]})


class Tables(NamedTuple):
    generation: int
    items: int
    events: int
    crowding: float  # of the most crowded level


def table_findings(
    new: Tables, old: Tables, changes: dict[str, int], baseline: Baseline, gates: Gates
) -> list[Finding]:
    """`changes` counts the IDs that were retired and moved."""
    findings = []
    if changes["moved"] and new.generation == old.generation:
        text = f"{changes['moved']:,} IDs have moved within generation {new.generation}. Is its ledger damaged?"
        findings.append(hold(Code.MOVED_IDS, text))
    if new.crowding > max(gates.max_crowding, baseline.crowding + CROWDING_SLACK):
        text = f"A level's Gini is {new.crowding:.2f} above that of uniform codes (`gates.max_crowding`)."
        findings.append(hold(Code.CROWDING, text))
    peak = max(baseline.catalog_sizes)
    if new.items < (1 - gates.max_catalog_loss) * peak:
        text = f"The catalog fell from {peak:,} items to {new.items:,} (`gates.max_catalog_loss`)."
        findings.append(hold(Code.CATALOG_LOSS, text))
    elif changes["retired"] > gates.max_retired * old.items:
        text = f"{changes['retired']:,} of {old.items:,} items are gone (`gates.max_retired`)."
        findings.append(hold(Code.CATALOG_LOSS, text))
    if new.events < (1 - gates.max_traffic_loss) * old.events:
        text = f"The log fell from {old.events:,} events to {new.events:,}: was a file overwritten?"
        findings.append(hold(Code.LOG_LOSS, text))
    return findings


def timing_findings(as_of: datetime | None, published_until: datetime | None, rolled_back: bool) -> list[Finding]:
    """Whether a release may follow the published one now, whatever is in it."""
    if as_of and published_until and as_of < published_until:
        text = (
            f"Its --as-of, {as_of:%Y-%m-%d %H:%M}, is before the published release's {published_until:%Y-%m-%d %H:%M}."
        )
        return [hold(Code.EARLIER_AS_OF, text)]
    if rolled_back:
        text = "The workspace was rolled back, and every release is held until one is promoted."
        return [hold(Code.ROLLED_BACK, text)]
    return []
