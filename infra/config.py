"""The one `Config`: the YAML file, the `--set` keys, the form in the Prefect UI and the parameters in MLflow."""

import os
import re
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, create_model, field_validator

from sidflow.lib.devices import PATTERN as DEVICE
from sidflow.lib.encoder.config import EncoderConfig
from sidflow.lib.errors import InputError
from sidflow.lib.index.config import IndexConfig
from sidflow.lib.models import SPECS
from sidflow.lib.quantize.config import QuantizerConfig
from sidflow.lib.release.config import Gates
from sidflow.lib.settings import Settings, Share
from sidflow.lib.sids.config import IdConfig
from sidflow.lib.study.config import StudyConfig
from sidflow.overrides import flatten

EventType = Literal["impression", "click", "cart", "purchase"]
if TYPE_CHECKING:
    ModelName = str
else:
    ModelName = Literal[*SPECS]
_SECRET = re.compile(r"(?i)secret|password|token|credential|access[._]?key|://[^/]*@")


def absolute(location: str) -> str:
    """Workers run flows in a folder of their own, so a relative path would not last."""
    if re.match(r"\w+://[^/]*@", location):
        raise InputError("a location may not hold credentials; use the standard AWS settings")
    if re.match(r"\w+://", location) and not location.startswith("s3://"):
        raise InputError("a location must be a local path or start with s3://")
    return location.rstrip("/") if location.startswith("s3://") else os.path.abspath(os.path.expanduser(location))


Location = Annotated[str, Field(min_length=1), AfterValidator(absolute)]
Locations = Annotated[list[Location], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


class Inputs(Settings):
    """The user's files: CSV, TSV, JSON Lines or Parquet. What is left empty comes from the workspace's last run."""

    events: Locations = Field([], description="Event logs: files, folders or globs, local or on S3.")
    items: Locations = Field([], description="The catalog, as a full snapshot. Without it, items come from the events.")
    users: Locations = Field([], description="User profiles.")
    vectors: Location | None = Field(
        None, description="Your own item vectors (a table, .npy, .npz, .safetensors or .pt), in place of an encoder."
    )
    vector_ids: Location | None = Field(None, description="The ids of vectors that come without, one a line.")
    columns: dict[str, str] = Field(
        {}, description="Your column, or dotted JSON path, for each of ours: `item_id: sku`."
    )
    encoding: str | None = Field(None, description="Of text files, if it is not UTF-8, UTF-16 or Windows-1252.")
    quotes: Literal["doubled", "backslash", "text"] | None = Field(
        None, description="How CSV escapes a quote, where that is in doubt. With `text`, each line is a row."
    )
    header: dict[Literal["events", "items", "users"], str] = Field(
        {}, description="The columns of files with no header: `events: user_id,item_id,rating,timestamp`."
    )
    float_ids: Literal["integer", "text"] | None = Field(
        None, description="Whether the id `1019.0` is the integer `1019` or other text, where that is in doubt."
    )
    variants: bool = Field(False, description="Catalog rows that repeat an id are variants, even with another title.")

    @field_validator("header", mode="before")
    @classmethod
    def _joined(cls, header: Any) -> Any:
        if not isinstance(header, dict):
            return header
        return {key: ",".join(map(str, names)) if isinstance(names, list) else names for key, names in header.items()}

    def header_of(self, table: str) -> list[str]:
        return [name.strip() for key, names in self.header.items() if key == table for name in names.split(",")]

    def stated_options(self, table: str) -> list[dict[str, Any]]:
        """For fingerprints: the settings that bear on a table and are not at their defaults, or nothing."""
        stated = {"quotes": self.quotes, "float_ids": self.float_ids, "header": self.header_of(table)}
        stated |= {"variants": ["all"] if self.variants and table == "items" else None}
        return [{name: value} for name, value in stated.items() if value]


class Events(Settings):
    """How the rows of a log are read."""

    where: str | None = Field(None, description="Keeps only the rows that pass a SQL condition: `relevance >= 2.33`.")
    types: dict[str, EventType | Literal["ignore"]] = Field({}, description="Our event type for each of your names.")
    time_format: str | None = Field(None, description="For times that are neither ISO nor epoch: `%d/%m/%Y %H:%M`.")
    untyped: EventType | Literal["ignore"] = Field(
        "ignore", description="The type of rows with none, among typed rows."
    )
    placeholders: dict[Literal["user_id", "query"], list[str]] = Field(
        {}, description="The values that mean no user or no query, in place of those detected: `user_id: [guest]`."
    )

    @field_validator("placeholders", mode="before")
    @classmethod
    def _listed(cls, stated: Any) -> Any:
        if not isinstance(stated, dict):
            return stated
        return {key: values if isinstance(values, list) else [values] for key, values in stated.items()}


class Validation(Settings):
    """Checks on the input, before any training."""

    max_rejected: Share = Field(0.05, description="The run stops when more than this share of a file is unusable.")
    max_unknown: Share = Field(0.5, description="The most that the catalog may lack of the new events' items.")
    suites: dict[Literal["events", "items", "users", "sids"], Location] = Field(
        {}, description="Your own Great Expectations suites, which can hold a release: `items: suite.json`."
    )


class Features(Settings):
    """How events are weighed and split."""

    window_days: float | None = Field(None, gt=0, description="Train only on this many days. By default, on all.")
    weights: dict[Literal["click", "cart", "purchase"], Annotated[float, Field(gt=0)]] = Field(
        {"click": 1, "cart": 2, "purchase": 4}, description="The weight of each event type. Impressions have none."
    )
    half_life_days: float | None = Field(
        None, gt=0, description="An event's weight halves in this time. By default a quarter of the log, at least 30."
    )
    split: Literal["auto", "time", "user", "query"] = Field(
        "auto", description="Validate on the newest events, on users' last events, or on unseen queries."
    )
    validation_share: float = Field(0.05, gt=0, lt=1, description="About this share of events is for validation.")
    neighbours: int = Field(3, ge=1, le=50, description="Items co-occur when within this many steps in a history.")
    max_events: int = Field(
        5_000_000, ge=1, description="The latest events: they are held in memory, counted, and stored as histories."
    )
    max_history: int = Field(1000, ge=1, description="The latest events kept in each user's history.")


class Spark(Settings):
    """Where the heavy steps run."""

    master: str = Field("local[*]", description="Any Spark master, such as `spark://host:7077`.")
    conf: dict[str, str] = Field({}, description="Extra Spark settings. Keep secrets in spark-defaults.conf.")
    distribute: Literal["auto", "always", "never"] = Field(
        "auto", description="Use executors. `auto` does on a cluster, from 1 GiB of vectors or 2 million events."
    )

    @field_validator("conf", mode="before")
    @classmethod
    def _flat_and_public(cls, conf: Any) -> Any:
        if not isinstance(conf, dict):
            return conf
        flat = {key: str(value).lower() if isinstance(value, bool) else value for key, value in flatten(conf).items()}
        for key, value in flat.items():
            if _SECRET.search(f"{key} {value}"):
                raise ValueError(f"{key} looks like a secret, and settings are logged; put it in spark-defaults.conf")
        return flat


class Drift(Settings):
    """Bounds past which `refit=auto` builds a new generation."""

    max_changed: Share = Field(0.5, description="Share of the catalog that is new or changed since the fit.")
    max_fit_loss: float = Field(
        0.2, ge=0, description="Share lost of the variance that the codes explained at the fit."
    )
    max_crowding_rise: Share = Field(0.15, description="Rise in any level's Gini, above chance, since the fit.")
    max_recall_loss: Share = Field(0.5, description="Share lost of the encoder's Recall@10, on recent queries.")
    promote: bool = Field(False, description="Publish such a generation at once, and do not hold it for `promote`.")


class Storage(Settings):
    """Where results are kept."""

    tables: Location | None = Field(None, description="Folder or `s3://` prefix of the tables. By default, the home.")
    artifacts: Location | None = Field(None, description="Of MLflow's files, when it first makes the experiment.")
    share_files: bool = Field(
        True, description="On S3, the models of an indexed catalog read their large files from the tables."
    )
    model_prefix: str = Field(
        "sidflow",
        pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,59}$",
        description="Of the registered models' names. Each workspace on one MLflow server needs its own.",
    )
    keep_releases: int = Field(10, ge=2, description="Releases of all but this many runs are pruned.")


class Alerts(Settings):
    """When a run fails although its work went well."""

    stale_logs: Literal["auto", "always", "never"] = Field(
        "auto", description="Fail when the logs have stopped arriving. `auto` leaves one-off runs alone."
    )


class Daily(Settings):
    """What the daily flow does after the IDs."""

    models: list[ModelName] = Field(list(SPECS), description="The models to retrain.")


class Exports(Settings):
    """The rankings that `daily` and `weekly` write for each release."""

    folder: Location | None = Field(None, description="For `recommendations.parquet` and `similar.parquet`.")
    k: int = Field(10, ge=1, le=10_000, description="Items for each user or item.")
    where: str | None = Field(None, description="Offers only the items that pass a condition: `in_stock`.")


class _Pipeline(Settings):
    inputs: Inputs = Inputs()
    as_of: datetime | None = Field(None, description="Ignore events from this moment on. With no zone, it is UTC.")
    refit: Literal["auto", "always", "never"] = Field(
        "auto", description="When to start a new generation of IDs. `auto`: on drift, or when its settings change."
    )
    afresh: bool = Field(False, description="Whatever this run trains starts from nothing, as after `sidflow forget`.")
    reset: list[str] = Field(
        [], description="Remembered settings to put back to their defaults, such as `retriever.width` or `events`."
    )
    seed: int = Field(0, ge=0, lt=1 << 31, description="Of every random choice.")
    device: str = Field(
        "auto",
        pattern=rf"^(auto|{DEVICE})$",
        description="Of all training: `cpu`, or a CUDA device. `auto` takes one if it can, but not for the quantiser.",
    )
    events: Events = Events()
    validation: Validation = Validation()
    features: Features = Features()
    encoder: EncoderConfig = EncoderConfig()
    quantizer: QuantizerConfig = QuantizerConfig()
    ids: IdConfig = IdConfig()
    index: IndexConfig = IndexConfig()
    daily: Daily = Daily()
    exports: Exports = Exports()
    study: StudyConfig = StudyConfig()
    drift: Drift = Drift()
    gates: Gates = Gates()
    alerts: Alerts = Alerts()
    spark: Spark = Spark()
    storage: Storage = Storage()


if TYPE_CHECKING:

    class ModelSections(Settings):
        """A section for each model, named after it."""

else:
    _sections = {name: (spec.config(), spec.config()()) for name, spec in SPECS.items()}
    ModelSections = create_model("ModelSections", __base__=Settings, **_sections)


class Config(ModelSections, _Pipeline):
    @field_validator("as_of")
    @classmethod
    def _in_utc(cls, moment: datetime | None) -> datetime | None:
        if moment and moment.year < 1971:  # a number such as 20270131 would be taken for epoch seconds
            raise ValueError("write the date as YYYY-MM-DD")
        return moment and (moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC))

    def quantizer_on_device(self) -> QuantizerConfig:
        if self.device.startswith("cuda") and self.quantizer.device == "cpu" and not self.quantizer.normalize:
            return self.quantizer.model_copy(update={"device": self.device})
        return self.quantizer

    def recipe(self) -> dict[str, Any]:
        """The settings that shape a generation's IDs."""
        recipe = self.model_dump(mode="json", include=GENERATION_SECTIONS)
        return {key: value for key, value in flatten(recipe).items() if key not in _SAME_CODES}

    def changes_from(self, recipe: dict[str, Any]) -> list[str]:
        """The settings that differ from a generation's. Those that it predates count as at their defaults."""
        now = self.recipe()
        then = Config().recipe() | recipe
        return sorted(key for key, value in then.items() if now.get(key, value) != value)

    def model_settings(self, model: str) -> dict[str, Any]:
        """Those that shape a model. When to search is not one."""
        return getattr(self, model).model_dump(mode="json", exclude={"search"})  # type: ignore[no-any-return]


def sections_of(flow: str) -> set[str]:
    """The settings that a flow reads. Any flow may make a new generation, whose retriever has remembered settings."""
    of_some = {"daily", "exports", "study", *SPECS}
    if flow in ("daily", "weekly"):
        own = of_some - {"study"}
    elif flow == "study":
        own = {"study", "retriever"}
    else:
        own = {flow} & of_some
    return set(Config.model_fields) - of_some | own


GENERATION_SECTIONS = {"seed", "features", "encoder", "quantizer", "ids"}
_SAME_CODES = {"quantizer.device", "quantizer.precision", "features.max_history", "features.max_events"}
