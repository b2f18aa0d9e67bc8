"""Read and write a calibration, which is one JSON file."""

import json
import math
import os
from collections.abc import Callable
from typing import Any

from slurm_profile.errors import cause
from slurm_profile.model.calibration import Calibration, Rates
from slurm_profile.settings.loading import Settings

FORMAT_VERSION = 1
_MAX_FILE_BYTES = 1 << 20


def own_path(settings: Settings) -> str:
    return os.path.join(settings.store, "calibration.json")


def load_calibration(settings: Settings, skip: Callable[[str], None]) -> Calibration:
    """For each partition the newer of the site's and the user's own."""
    found: Calibration = {}
    for path in (settings.calibration, own_path(settings)):
        for name, rates in read_calibration(path, skip).items():
            if name not in found or (rates.time or 0) >= (found[name].time or 0):
                found[name] = rates
    return found


def read_calibration(path: str, skip: Callable[[str], None]) -> Calibration:
    """The rates in a file, and none if it is missing. `skip` hears if it can't be used."""
    try:
        with open(path, "rb") as file:
            if len(data := file.read(_MAX_FILE_BYTES + 1)) > _MAX_FILE_BYTES:
                raise ValueError("it is larger than 1 MiB")
        content = json.loads(data)
        if content["format"] > FORMAT_VERSION:
            raise ValueError("it is of a newer profjob")
        return {name: _rates(values) for name, values in content["partitions"].items()}
    except FileNotFoundError:
        pass
    except (OSError, ValueError, RecursionError) as error:
        skip(f"the calibration {path} can't be used ({cause(error)})")
    except (TypeError, KeyError, AttributeError):
        skip(f"{path} is not a calibration")
    return {}


def as_json(calibration: Calibration) -> dict[str, Any]:
    partitions = {name: rates._asdict() for name, rates in calibration.items()}
    return {"format": FORMAT_VERSION, "partitions": partitions}


def _rates(values: dict[str, Any]) -> Rates:
    known = {key: value for key, value in values.items() if key in Rates._fields}
    for key, value in known.items():
        is_number = type(value) in (int, float) and 0 < value < (
            1e11 if key == "time" else math.inf
        )
        if value is not None and not (type(value) is str if key.endswith("model") else is_number):
            raise ValueError(f"a bad value for `{key}`")
    return Rates(**known)
