"""What a workspace stores as JSON. A change here is a change of format: see docs/architecture.md."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel

from sidflow.lib.evaluation.paired import Comparison
from sidflow.lib.sids.diagnosis import Diagnosis
from sidflow.lib.sids.scheme import Scheme

FORMAT = 2


class Folder(BaseModel):
    folder: str


class Reading(BaseModel):
    """How a file was read."""

    source: str
    rows: int = 0  # kept
    ignored: int = 0  # on purpose: by `events.where`, by type, or as not being events
    rejected: dict[str, int] = {}  # by reason
    examples: dict[str, str] = {}  # one row for each reason
    notes: list[str] = []
    mapped: list[str] = []  # our columns that it has


class LogFile(BaseModel):
    folder: str
    content: str  # digest of its bytes
    settings: str  # fingerprint of how it was read
    stamp: str
    reading: Reading
    first: datetime | None
    last: datetime | None


class LogIndex(BaseModel):
    """The ingested files by their location, in the order of their first ingestion."""

    files: dict[str, LogFile] = {}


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

    @property
    def events(self) -> int:
        return sum(log.reading.rows for log in self.logs)


class Generation(BaseModel):
    number: int
    fingerprint: str  # of the data that it was fitted on
    recipe: dict[str, Any]
    encoder: str | None  # folders; users who bring vectors have no encoder
    quantizer: str
    behaviour: str | None = None
    split: str
    trained_until: datetime | None  # the encoder saw no later event
    metrics: dict[str, float]


class LedgerEntry(BaseModel):
    """One addition to a generation's ledger: the table of seats given, under this vocabulary."""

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


class Search(BaseModel):
    folder: str
    purpose: str  # fingerprints: of the settings that its result is for
    inputs: str  # and of all that it read
    seconds: float
    found: bool  # the log had enough events to search on


class ModelRecord(BaseModel):
    version: int | None = None  # in the registry
    run: str | None = None  # that logged it: in another registry, the same number is another model
    trained_until: datetime | None = None
    folder: str | None = None  # of a model with a flow of its own, as are the rest
    inputs: str | None = None  # fingerprint of its data and settings
    search: Search | None = None
    metrics: dict[str, float] = {}


class Challenger(BaseModel):
    record: ModelRecord | None = None
    unable: str | None = None  # why there is none
    report: str = ""
    summary: str = ""
    comparison: Comparison | None = None  # with the champion, if there is one


class Baseline(BaseModel):
    """What the gates compare with. `promote` starts it anew, since the user has then accepted the change."""

    catalog_sizes: list[int] = []
    crowding: float = 0
    traffic_since: datetime | None = None


class Release(BaseModel):
    number: int = 0
    parent: int | None
    created: datetime
    flow: str
    data: Data
    generation: Generation
    vectors: str  # folder of the table `rows`
    ids: Ids
    diagnosis: Diagnosis
    reports: dict[str, str]  # HTML files, by name
    changes: dict[str, int] = {}  # added, retired and moved IDs, against the parent
    mapping: str | None = None  # folder of the old-to-new table, when the generation is not the parent's
    at_fit: dict[str, float] = {}  # the figures of the generation's first release, from which drift is measured
    drift: dict[str, float] = {}
    models: dict[str, ModelRecord] = {}
    retrained: list[str] = []  # the models that are new in it
    baseline: Baseline = Baseline()
    notes: list[str] = []
    held: list[str] = []  # the reasons
    promotable: bool = True
    mlflow_run: str | None = None


class Manifest(BaseModel):
    """The one commit point."""

    format: int = FORMAT
    revision: str = ""
    release: Release | None = None
    history: list[int] = []  # published releases, oldest first, ending with the present one
    rolled_back: list[int] = []
    frozen: bool = False  # after a rollback, until a promotion
    pinned: list[int] = []  # generations
    pruned: list[int] = []
