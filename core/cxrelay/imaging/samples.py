"""Real films that the pydicom-data package installs. RG1 is a chest, and RG3 a leg."""

from importlib.resources import files
from pathlib import Path


def sample_film(name: str = "RG1") -> Path:
    return Path(str(files("data_store") / "data" / f"{name}_UNCR.dcm"))
