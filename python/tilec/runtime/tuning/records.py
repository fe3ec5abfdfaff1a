"""What tuning found, as one JSON file for each problem. docs/autotuning.md specifies the format.

Every later release must open version 1. So a field may be added, but changing one takes a new version, and a
reader for each version before it.
"""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tilec.environment import is_set
from tilec.runtime.compile import cache
from tilec.runtime.log import logger
from tilec.runtime.storage.archive import publish
from tilec.runtime.tuning.describing import digest
from tilec.runtime.tuning.results import Status, Trial
from tilec.version import __version__

FORMAT, VERSION = "tilec-autotune", 1


class RecordError(ValueError):
    """The file is not a record that this release can read."""


class NewerRecordError(RecordError):
    """A later release wrote the file."""


@dataclass(frozen=True)
class Record:
    key: Mapping[str, Any]
    #: Each configuration's description, and its trial.
    trials: Sequence[tuple[Any, Trial]]
    #: The winner's position in `trials`, and the digest of its program.
    best: int
    best_program: str
    ref_latency: float | None
    #: Whether its trials were checked for unwritten elements, NaNs and infinities. Early ones were not.
    is_strict: bool = True

    def to_json(self) -> str:
        trials = [
            {"config": config, "status": trial.status, "latency_ms": trial.latency, "reason": trial.reason}
            for config, trial in self.trials
        ]
        fields = {
            "format": FORMAT,
            "version": VERSION,
            "written_by": f"tilec {__version__}",
            "key": self.key,
            "best": self.best,
            "best_program": self.best_program,
            "ref_latency_ms": self.ref_latency,
            "strict": self.is_strict,
            "trials": trials,
        }
        return json.dumps({**fields, "checksum": digest(fields)}, indent=1) + "\n"

    @classmethod
    def from_json(cls, text: str | bytes) -> Record:
        try:
            fields = json.loads(text)
            if fields["format"] != FORMAT:
                raise RecordError("it is not a tuning record")
            if fields["version"] > VERSION:
                raise NewerRecordError(
                    f"it has version {fields['version']}, and this release reads {VERSION}"
                )
            if fields.pop("checksum") != digest(fields):
                raise RecordError("its checksum is wrong")
            trials = [
                (entry["config"], Trial(Status(entry["status"]), entry["latency_ms"], entry["reason"]))
                for entry in fields["trials"]
            ]
            if not trials[fields["best"]][1].latency >= 0:  # type: ignore[operator]
                raise RecordError("its winner has no time")
            winner = fields["best"], fields["best_program"]
            return cls(fields["key"], trials, *winner, fields["ref_latency_ms"], fields.get("strict", False))
        except RecordError:
            raise
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            raise RecordError(f"it is damaged: {error!r}") from None


def path_of(key: Mapping[str, Any]) -> Path | None:
    """None while records are switched off."""
    if not cache.is_cache_enabled() or is_set("TILELANG_AUTO_TUNING_DISABLE_CACHE"):
        return None
    folder = os.environ.get("TILEC_AUTOTUNE_DIR") or cache.cache_folder() / "autotune"
    return Path(folder).expanduser() / f"{digest(key)}.json"


def load(key: Mapping[str, Any]) -> Record | None:
    """Whatever goes wrong is a miss."""
    if (path := path_of(key)) is None:
        return None
    try:
        record = Record.from_json(path.read_bytes())
    except FileNotFoundError:
        return None
    except (OSError, RecordError) as error:
        logger.info("tilec: ignoring the tuning record %s: %s", path, error)
        return None
    return record if digest(record.key) == digest(key) else None


def store(record: Record) -> None:
    """A reader sees the old file or the new one, whole. A later release's record is left in place."""
    if (path := path_of(record.key)) is None:
        return
    try:
        Record.from_json(path.read_bytes())
    except NewerRecordError:
        return
    except (OSError, RecordError):
        pass
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        publish(path, record.to_json().encode())
    except OSError as error:
        logger.warning("tilec: cannot save the tuning record %s: %s", path, error)
