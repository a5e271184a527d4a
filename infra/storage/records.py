"""What a workspace stores as JSON. A change here is a change of format: see docs/architecture.md."""

import hashlib
import json
from datetime import datetime
from typing import Any, Literal, Self

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from sidflow.lib.models import SPECS, title_of
from sidflow.lib.release.days import Day, Span
from sidflow.lib.release.findings import Decision, Finding, decide
from sidflow.lib.release.tables import Baseline
from sidflow.lib.sids.diagnosis import Diagnosis
from sidflow.lib.sids.scheme import Scheme

FORMAT = 3
_CONTENTS = {
    "ids": "the IDs",
    "generation": "the IDs",
    "counts": "the encoder's counts",
    "day": "the admitted events",
    "versions": "the same models, in this registry",
}


def fingerprint(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(to_jsonable_python(parts), sort_keys=True).encode()).hexdigest()[:24]


class Folder(BaseModel):
    folder: str


class Reading(BaseModel):
    """How a file was read."""

    source: str
    rows: int = 0  # kept
    ignored: int = 0  # on purpose: by `events.where`, by type, or as not being events
    rejected: dict[str, int] = {}  # by reason
    examples: dict[str, str] = {}  # for each reason, the place of its first row
    notes: list[str] = []
    mapped: list[str] = []  # our columns that it has
    ends_open: bool = False  # a catalog or users file with no final line break
    ends_broken: bool = False  # and that last line is no row
    holds_queries: bool = False  # it is a file of UBI queries, which the events of other files name
    lacks_queries: int = 0  # UBI events whose query was in no file when it was read
    timeless: int = 0  # kept events with no time, in a file that has times
    placeholders: dict[str, list[str]] = {}  # by column, the values that were read as none


class LogFile(BaseModel):
    folder: str
    content: str  # digest of its bytes
    settings: str  # fingerprint of how it was read
    stamp: str
    reading: Reading
    first: datetime | None
    last: datetime | None
    lineage: str = ""  # the content of its first version, which it keeps as it grows or is corrected
    left_out: int = 0  # events that were read, and are not in `folder` since another file stands for them

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    @property
    def origin(self) -> str:
        """The same for the versions of one file. Formats 1 and 2 go by its location."""
        return self.lineage or self.reading.source

    @property
    def events(self) -> int:
        return self.reading.rows - self.left_out


class Withdrawal(BaseModel, frozen=True):
    source: str
    content: str
    stamp: str
    took_events: bool = False  # not if other files hold them all
    since: datetime | None = None  # the earliest of them, if all have a time


class LogIndex(BaseModel):
    """The ingested files by their location, in the order of their first ingestion."""

    files: dict[str, LogFile] = {}
    withdrawn: list[Withdrawal] = []
    # What `count_once` found last:
    parts: dict[str, LogFile | None] = {}  # of a log that overlaps earlier ones, what it adds; null if that is all
    counted: list[str] = []  # the folders whose events count
    days: dict[int, int] = {}  # a checksum of their events on each day since 1970

    def withdrawing(self, withdrawals: list[Withdrawal]) -> Self:
        """With those of them that it lacks, and without their files."""
        known = set(self.withdrawn)
        new = [each for each in withdrawals if each not in known]
        gone = {(each.source, each.content) for each in new}
        files = {name: log for name, log in self.files.items() if (name, log.content) not in gone}
        return self.model_copy(update={"files": files, "withdrawn": [*self.withdrawn, *new]})


class Snapshot(BaseModel):
    folder: str  # holds the table `rows`
    content: str  # fingerprint of its files, and of how they were read
    rows: int
    readings: list[Reading] = []


class Data(BaseModel):
    """What one run reads."""

    fingerprint: str
    logs: list[LogFile]
    catalog: Snapshot
    users: Snapshot | None
    vectors: Snapshot | None
    as_of: datetime | None
    horizon: datetime | None  # `as_of`, or else the newest event
    suspect: list[Span] = []  # nothing learns from their events
    withdrawn: list[Withdrawal] = []  # those that took events out
    days: dict[int, int] = {}  # as in `LogIndex`

    @classmethod
    def of(cls, **fields: Any) -> Self:
        """With the fingerprint that its other fields give."""
        data = cls(fingerprint="", **fields)
        parts: list[Any] = [[(log.content, log.settings) for log in data.logs], data.snapshots, data.as_of]
        if data.suspect:
            parts.append(data.suspect)
        if data.withdrawn or any(log.left_out for log in data.logs):
            parts.append([[each.content for each in data.withdrawn], [log.left_out for log in data.logs]])
        return data.model_copy(update={"fingerprint": fingerprint(*parts)})

    def suspecting(self, spans: list[Span]) -> Self:
        fields = {name: value for name, value in self if name != "fingerprint"}
        return self.of(**fields | {"suspect": sorted(spans, key=str)})

    @property
    def snapshots(self) -> list[str | None]:
        """Fingerprints of the catalog, the users and the vectors."""
        return [each.content if each else None for each in (self.catalog, self.users, self.vectors)]

    @property
    def events(self) -> int:
        return sum(log.events for log in self.logs)

    @property
    def newest(self) -> datetime | None:
        """The time of the newest event."""
        return max((log.last for log in self.logs if log.last), default=None)


class Generation(BaseModel):
    number: int
    fingerprint: str  # of the data that it was fitted on
    recipe: dict[str, Any]
    encoder: str | None  # folders; users who bring vectors have no encoder
    quantizer: str
    behaviour: str | None = None
    blend: str | None = None  # of the encoder with the log's clicks, where it has searches
    counted: str | None = None  # fingerprint of the data that those clicks are from, once that is later data
    split: str
    trained_until: datetime | None  # the encoder saw no later event
    metrics: dict[str, float]
    training_run: str | None = None  # the encoder's, in MLflow


class LedgerEntry(BaseModel):
    """One addition to a generation's ledger: the table of IDs assigned, under this vocabulary."""

    folder: str
    scheme: Scheme


class Ids(BaseModel):
    folder: str  # holds the tables `sids` and `coded`
    scheme: Scheme
    issued: LedgerEntry | None  # enters the ledger when the release is published
    ledger_length: int
    items: int
    errors: list[float]  # mean squared error after each level
    fit: float  # the share of the vectors' variance that the codes explain
    changed: int  # items that are new, or have another text, since the generation's fit
    changed_error: float | None

    def restated(self) -> Self:
        """For a later release with the same IDs."""
        return self.model_copy(update={"issued": None, "ledger_length": self.ledger_length + bool(self.issued)})


class Index(BaseModel):
    """Of a large catalog, for serving."""

    base: str  # folder that holds `index`, which releases share
    changes: str  # folder that holds this release's `changes` to it
    source: str  # fingerprint of the vectors and texts
    columns: list[str]  # of the texts
    target: float  # the recall that it was tuned to
    recalls: dict[str, float]  # as measured then, for `similar` items and for `queries`


class Search(BaseModel):
    folder: str
    purpose: str  # fingerprints: of the settings that its result is for
    inputs: str  # and of all that it read
    seconds: float
    found: bool  # the log had enough events to search on


class ModelRecord(BaseModel, frozen=True):
    version: int | None = None  # in the registry
    run: str | None = None  # that logged it: in another registry, the same number is another model
    prefix: str = "sidflow"  # of its name there
    trained_until: datetime | None = None
    folder: str | None = None  # of a model with a flow of its own, as are the rest
    inputs: str | None = None  # fingerprint of its data and settings
    search: Search | None = None
    metrics: dict[str, float] = {}
    training_run: str | None = None  # in MLflow
    decline: float = 0  # the share of its score that warm starts have lost between them
    is_worn: bool = False  # that is too much, so its successor starts from nothing

    def registered_name(self, model: str) -> str:
        return f"{self.prefix}-{model}"


class SharedRegistry(BaseModel, frozen=True):
    address: str
    needs_login: bool  # which is a secret, and not kept
    tables: str  # the root that these tables had


class Memory(BaseModel, frozen=True):
    """What later runs take over from a release, if it is published."""

    settings: dict[str, Any] = {}  # whole sections, without their defaults; null where all is default
    logs: LogIndex | None = None


class Draft(BaseModel, frozen=True):
    """What a release would publish."""

    kind: Literal["ids", "generation", "model", "counts", "day", "versions"]  # what is new; `day` admits suspect days
    parent: int | None
    data: Data
    days: list[Day] = []  # the latest that were checked, oldest first
    generation: Generation
    vectors: str  # folder of the table `rows`
    lenders: list[str] = []  # the earlier such folders whose rows that table borrows
    index: Index | None = None
    ids: Ids
    diagnosis: Diagnosis
    reports: dict[str, str]  # HTML files, by name
    changes: dict[str, int] = {}  # added, retired and moved IDs, since the release before its run
    mapping: str | None = None  # folder of the old-to-new table, when that release has another generation
    at_fit: dict[str, float] = {}  # the figures of the generation's first release, from which drift is measured
    drift: dict[str, float] = {}
    models: dict[str, ModelRecord] = {}
    retrained: list[str] = []  # the models that are new in it
    baseline: Baseline = Baseline()
    memory: Memory = Memory()

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def with_models_of(self, source: Draft, names: list[str]) -> Self:
        """With these trained models of `source`, to be registered again on this draft's catalog."""
        models = {name: source.models[name].model_copy(update={"version": None, "run": None}) for name in names}
        return self.but(
            models=self.models | models, reports=self.reports | {name: source.reports[name] for name in names}
        )

    @property
    def contents(self) -> str:
        """What is new in it, in words."""
        return " and ".join(filter(None, [_CONTENTS.get(self.kind), *map(title_of, self.retrained)]))

    @property
    def new_reports(self) -> list[str]:
        of_tables = [name for name in self.reports if name not in SPECS] if self.kind in ("ids", "generation") else []
        return [*of_tables, *self.retrained]

    def admitting(self, spans: list[Span]) -> Self:
        """With these suspect days taken for real."""
        data = self.data.suspecting([span for span in self.data.suspect if span not in spans])
        days = [day.but(promoted=True) if day.span in spans else day for day in self.days]
        return self.but(kind="day", data=data, days=days)

    def admitted_days(self) -> list[Span]:
        return [day.span for day in self.days if day.promoted]


class Release(Draft, frozen=True):
    """A draft as it is stored, with what was found of it."""

    format: int = FORMAT
    number: int
    created: datetime
    flow: str
    run: str  # releases of one run are rolled back and pruned together
    findings: list[Finding] = []
    mlflow_run: str | None = None
    registry: SharedRegistry | None = None

    @property
    def held(self) -> list[str]:
        """The reasons."""
        return [finding.text for finding in self.findings if finding.holds]

    @property
    def notes(self) -> list[str]:
        return [finding.text for finding in self.findings if not finding.holds]

    @property
    def decision(self) -> Decision:
        return decide(self.findings)

    @property
    def promotable(self) -> bool:
        return self.decision.promotable

    def draft(self) -> Draft:
        return Draft(**{name: getattr(self, name) for name in Draft.model_fields})


class Manifest(BaseModel):
    """The one commit point."""

    format: int = FORMAT
    revision: str = ""
    release: Release | None = None
    history: list[int] = []  # published releases, oldest first, ending with the present one
    published_at: datetime | None = None  # when it became the published one
    rolled_back: list[int] = []
    frozen: bool = False  # after a rollback, until a promotion
    pinned: list[int] = []  # generations
    pruned: list[int] = []
    settings: dict[str, Any] = {}  # this and the next are the sum of the published releases' memories
    logs: LogIndex = LogIndex()
