"""Keeping the published release loaded. The next one is loaded beside it, and takes over once it has answered."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from sidflow.erasure import register
from sidflow.lib.columns import Columns
from sidflow.lib.errors import InputError
from sidflow.run import Run
from sidflow.serving.choice import choose_model
from sidflow.serving.listing import Listing
from sidflow.serving.ranking import RankingModel
from sidflow.storage import releases, store
from sidflow.storage.records import Release
from sidflow.storage.workspace import MANIFEST, Workspace

logger = logging.getLogger(__name__)
POLL_SECONDS = 1
RETRY_SECONDS = 15
Load = Callable[[Run, Release, str], RankingModel]


@dataclass
class Loaded:
    release: Release
    forgotten: bytes | None  # the register, when its models were loaded
    listing: Listing
    models: dict[str, RankingModel] = field(default_factory=dict)


def _default_models(release: Release) -> set[str]:
    names = set()
    for column in Columns.QUERY, Columns.USER:
        with suppress(InputError):
            names.add(choose_model(release, [column]))
    return names


class Follower:
    def __init__(self, workspace: Workspace, load: Load) -> None:
        self.workspace = workspace
        self._load = load
        self.loaded: Loaded | None = None
        self.is_behind = False  # the published release could not be loaded
        self._state: tuple[bytes | None, bytes | None] | None = None
        self._loading = threading.Lock()

    def _warm(self, run: Run, release: Release, name: str) -> RankingModel:
        """The first answer compiles kernels and builds indexes."""
        model = self._load(run, release, name)
        rows = [{column: "a", "where": "true"} for column in (Columns.QUERY, Columns.USER) if column in model.inputs]
        model.predict(rows, {})
        return model

    def model(self, loaded: Loaded, name: str) -> RankingModel:
        """A model that answers nothing by default is loaded when it is first asked for."""
        with self._loading:
            if name not in loaded.models:
                with Run(self.workspace) as run:
                    loaded.models[name] = self._warm(run, loaded.release, name)
            return loaded.models[name]

    def _load_published(self) -> None:
        state = store.read_bytes(self.workspace.at(MANIFEST)), store.read_bytes(self.workspace.at(register.FILE))
        if state == self._state or state[0] is None:
            return
        with self._loading, Run(self.workspace) as run:  # a run waits for an erasure, and keeps its files from pruning
            old = self.loaded
            release = releases.read_manifest(self.workspace).release
            if release and not (old and (old.release, old.forgotten) == (release, state[1])):
                self.workspace.use(release)
                new = Loaded(release, state[1], Listing(self.workspace, release))
                for name in (_default_models(release) | set(old.models if old else ())) & set(release.models):
                    is_same = old and (old.release.models.get(name), old.forgotten) == (release.models[name], state[1])
                    kept = old.models.get(name) if old and is_same else None
                    new.models[name] = kept or self._warm(run, release, name)
                self.loaded = new
                logger.info("Serving release %d", release.number)
        self._state = state

    def catch_up(self) -> None:
        try:
            self._load_published()
            self.is_behind = False
        except Exception:  # whatever it was, the release that is loaded goes on answering
            logger.exception("The published release could not be loaded")
            self.is_behind = True

    def follow(self, stop: threading.Event) -> None:
        while not stop.wait(RETRY_SECONDS if self.is_behind else POLL_SECONDS):
            self.catch_up()
