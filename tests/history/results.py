"""llama-bench's results over many builds, in the shape that it really writes."""

import csv
import io
import json
import random
from datetime import datetime, timedelta

from tests.logs.samples import HERE

RECORDED = json.loads((HERE / "recorded/bench-6191.json").read_text())[1]


def label(number):
    return f"{0xABC0000 + number:x}"


def rows(rates, first=0, noise=0.004, **columns):
    rng, made = random.Random(first), []
    for number, rate in enumerate(rates, start=first):
        rate = round(rate * rng.gauss(1, noise), 6)
        time = datetime(2026, 1, 1) + timedelta(days=number)
        row = RECORDED | {"build_commit": label(number), "build_number": 6000 + number, "avg_ts": rate}
        row |= {"avg_ns": round(16e9 / rate), "test_time": f"{time.isoformat()}Z"}
        made.append(row | columns)
    return made


def as_jsonl(results):
    return "".join(json.dumps(row) + "\n" for row in results)


def as_csv(results, delimiter=","):
    text = io.StringIO()
    plain = [{k: int(v) if isinstance(v, bool) else v for k, v in row.items() if "samples" not in k} for row in results]
    csv.writer(text, delimiter=delimiter).writerows([plain[0].keys(), *(row.values() for row in plain)])
    return text.getvalue()
