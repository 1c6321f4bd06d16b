"""Of the numbers in real news articles, how many are kept, and how many of those given come from elsewhere.

FOLDER holds pages of Scrapinghub's article-extraction-benchmark: `ground-truth.json` and `html/`.
"""

from __future__ import annotations

import argparse
import gzip
import json
import time
from collections import Counter
from pathlib import Path

from benchmarks.page_facts import NUMBER
from llmforecast.readers.read import extract


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    truth = json.loads((folder / "ground-truth.json").read_text())
    n_wanted = n_given = n_kept = 0
    started = time.process_time()
    for name, page in truth.items():
        text = extract(gzip.decompress((folder / "html" / f"{name}.html.gz").read_bytes()), "text/html").text
        wanted, given = Counter(NUMBER.findall(page["articleBody"])), Counter(NUMBER.findall(text))
        lost, stray = wanted - given, given - wanted
        n_wanted, n_given = n_wanted + wanted.total(), n_given + given.total()
        n_kept += (wanted & given).total()
        if lost or stray.total() > 10:
            print(f"  {name[:8]}: lost {lost.total()} of {wanted.total()}, and gave {stray.total()} others")
    print(
        f"{len(truth)} pages: {n_kept / n_wanted:.1%} of {n_wanted:,} numbers kept, "
        f"{1 - n_kept / n_given:.1%} of those given are stray, "
        f"{1000 * (time.process_time() - started) / len(truth):.0f} ms a page"
    )


if __name__ == "__main__":
    main()
