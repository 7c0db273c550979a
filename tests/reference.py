"""Reference figures: the committed extracts, and the whole set too where it lies beside the checkout."""

import gzip
import json
from pathlib import Path

DATA = Path(__file__).parent / "data"
SHARED = Path(__file__).parents[2] / "shared"


def vectors(name):
    """The rows of a JSON Lines file, such as `omnipipe/split2d.jsonl.gz`."""
    whole = SHARED / "reference" / name
    rows = []
    for path in [DATA / name, whole] if whole.exists() else [DATA / name]:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as file:
            rows += [json.loads(line) for line in file]
    return rows
