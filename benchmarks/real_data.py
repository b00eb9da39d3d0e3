"""Where tests and benchmarks find real endoscopy data. None of it is part of the project."""

import os
from pathlib import Path

REAL_DATA = Path(os.environ.get("CLEANENDO_DATA", Path(__file__).resolve().parents[2] / "shared" / "data"))
