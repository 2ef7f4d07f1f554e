"""What the commands need to know of an engine. Each engine's package has its own in `engine.py`."""

import importlib
import os
from dataclasses import dataclass


@dataclass(frozen=True)
class Engine:
    name: str
    program: str  # started as `PROGRAM serve MODEL FLAGS`
    server_module: str  # how the name ends of a module that `python -m` starts as a server
    model_flags: tuple[str, ...]
    needed_flags: tuple[str, ...]  # without these it shows no metrics
    port: int
    ready_path: str  # answers once the server takes requests, and runs none itself
    setup_paths: dict[str, str]  # by their source in a recording
    case_folders: tuple[str, ...]  # from the project's root; `rig loop` takes the first


def current() -> Engine:
    """The engine whose environment this is."""
    engine: Engine = importlib.import_module(f"{os.environ['RIG_ENGINE']}_rig.engine").ENGINE
    return engine
