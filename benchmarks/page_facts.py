"""The share of the numbers and dates in real HTML pages' main text that survive extraction.

The reference shares no code with the extractor. It reads each page with the standard library's parser, and
takes the main text from the element in which the page's generator puts it.
"""

from __future__ import annotations

import argparse
import random
import re
import time
from collections import Counter
from html.parser import HTMLParser
from pathlib import Path

from llmforecast.common.errors import ServiceError
from llmforecast.readers.read import extract

MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*"
DATE = re.compile(rf"\b(?:\d{{4}}-\d\d-\d\d|\d\d? {MONTH},? \d{{4}}|{MONTH} (?:\d\d?,? )?\d{{4}})\b")
NUMBER = re.compile(r"\d+(?:[.,]\d+)*")
VOID = {"area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "source", "wbr"}
UNSEEN = {"head", "script", "style", "template", "nav", "button", "select", "noscript"}
INLINE = {"a", "b", "code", "em", "i", "span", "strong", "tt", "var", "kbd", "samp", "font", "small", "wbr"}


class Reference(HTMLParser):
    """The text in elements that match `main`, less those that match `skip`: `tag`, `#id`, `.class` or `@role`."""

    def __init__(self, main: set[str], skip: set[str]) -> None:
        super().__init__()
        self.main, self.skip = main, skip | UNSEEN
        self.open: list[tuple[str, bool, bool]] = [("", False, False)]
        self.parts: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = {name: value or "" for name, value in attrs}
        names = {tag, f"#{given.get('id')}", f"@{given.get('role')}"}
        names |= {f".{name}" for name in given.get("class", "").split()}
        hidden = "hidden" in given or "display:none" in given.get("style", "").replace(" ", "")
        self.parts.append("" if tag in INLINE else " ")
        if tag not in VOID:
            _, inside, skipped = self.open[-1]
            self.open.append(
                (tag, inside or bool(names & self.main), skipped or hidden or bool(names & self.skip))
            )

    def handle_endtag(self, tag: str) -> None:
        self.parts.append("" if tag in INLINE else " ")
        if places := [n for n, (name, _, _) in enumerate(self.open) if name == tag]:
            del self.open[places[-1] :]

    def handle_data(self, data: str) -> None:
        if self.open[-1][1:] == (True, False):
            self.parts.append(data)


def facts(text: str) -> Counter[str]:
    """Each date and whole number with its count, so that `1026` stands for neither 10 nor 26."""
    text = " ".join(text.split())
    return Counter(DATE.findall(text)) + Counter(NUMBER.findall(DATE.sub(" ", text)))


def measure(folder: Path, selectors: list[str], n_pages: int, seed: int) -> Counter[str]:
    main = {name for name in selectors if not name.startswith("-")}
    skip = {name[1:] for name in selectors if name.startswith("-")}
    paths = sorted(folder.rglob("*.html"))
    random.Random(seed).shuffle(paths)
    totals: Counter[str] = Counter()
    for path in paths:
        reference = Reference(main, skip)
        reference.feed((body := path.read_bytes()).decode(errors="replace"))
        truth = " ".join("".join(reference.parts).split())
        wanted = facts(truth)
        if wanted.total() < 10 or len(truth) > 900_000:  # the product cuts a longer text, and says so
            continue
        started = time.process_time()
        try:
            text = extract(body, "text/html").text
        except ServiceError:
            text = ""
        totals["ms"] += round(1000 * (time.process_time() - started))
        # A list's own numbering must not stand in for a number that was lost.
        lines = (line if line[:12] in truth else re.sub(r"^\d+\. ", "", line) for line in text.split("\n"))
        kept = wanted & facts(" ".join(lines))
        dates = [fact for fact in wanted if DATE.fullmatch(fact)]
        totals.update(pages=1, facts=wanted.total(), kept=kept.total(), main=len(truth))
        totals.update(dates=sum(wanted[date] for date in dates), dates_kept=sum(kept[date] for date in dates))
        totals.update(chars=len(" ".join(text.split())), whole=kept.total() >= 0.99 * wanted.total())
        if kept.total() < 0.99 * wanted.total():
            print(f"  {path.name}: {kept.total()} of {wanted.total()}, lost {list(wanted - kept)[:5]}")
        if totals["pages"] == n_pages:
            break
    return totals


def show(name: str, totals: Counter[str]) -> None:
    print(
        f"{name}: {totals['pages']} pages, {totals['kept'] / totals['facts']:.2%} of {totals['facts']:,} kept "
        f"(dates {totals['dates_kept']} of {totals['dates']}), {totals['whole']} pages at 99%, "
        f"length {totals['chars'] / totals['main']:.3f} of the main text, "
        f"{totals['ms'] / totals['pages']:.0f} ms a page"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", metavar="FOLDER=SELECTORS", help="such as docs=body,-.navheader")
    parser.add_argument("--pages", type=int, default=15, help="from each folder, drawn at random")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    extract(b"<p>The first page pays for the imports.</p>", "text/html")
    everything: Counter[str] = Counter()
    for given in options.sets:
        folder, _, selectors = given.rpartition("=")
        totals = measure(Path(folder), selectors.split(","), options.pages, options.seed)
        if not totals["pages"]:
            raise SystemExit(f"No page in {folder} has ten numbers in {selectors}.")
        show(folder, totals)
        everything += totals
    show("all", everything)


if __name__ == "__main__":
    main()
