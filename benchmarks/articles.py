"""Main content on labelled articles beside trafilatura, and the words of PDF manuals beside pdftotext."""

import gzip
import json
import re
import subprocess
import time
from collections import Counter
from pathlib import Path
from statistics import mean

import trafilatura

from benchmarks.harness import arguments, check
from crawlerd.site import Document, extract_content


def runs_of_four(text):
    words = re.findall(r"\w+", text)
    return Counter(tuple(words[start : start + 4]) for start in range(max(1, len(words) - 3)))


def score(name, extract, pages):
    started = time.monotonic()
    found = [runs_of_four(extract(url, raw)) for url, raw, _ in pages]
    rate = len(pages) / (time.monotonic() - started)
    pairs = [(ours, runs_of_four(truth)) for ours, (_, _, truth) in zip(found, pages, strict=True)]
    precision = mean((ours & truth).total() / ours.total() for ours, truth in pairs)
    recall = mean((ours & truth).total() / truth.total() for ours, truth in pairs)
    f1 = 2 * precision * recall / (precision + recall)
    print(f"{name}: F1 {f1:.3f}, precision {precision:.3f}, recall {recall:.3f}; {rate:.0f} pages a second")


def articles(folder):
    labels = json.loads(gzip.decompress((folder / "ground-truth.json.gz").read_bytes()))
    pages = [
        (
            each["url"],
            gzip.decompress((folder / "html" / f"{name}.html.gz").read_bytes()),
            each["articleBody"],
        )
        for name, each in labels.items()
    ]

    def ours(url, raw):
        return extract_content(Document(url=url, raw=raw, charset="utf-8", content_type="text/html"), "text")

    score("crawlerd (target 0.95)", ours, pages)
    score("trafilatura", lambda _, raw: trafilatura.extract(raw, include_comments=False) or "", pages)


def manuals(folder):
    kept = total = 0
    for path in (*folder.rglob("*.pdf"), *folder.rglob("*.pdf.gz")):
        raw = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        plain = subprocess.run(
            ["pdftotext", "-", "-"], input=raw, capture_output=True, check=True
        ).stdout.decode()
        ours = extract_content(Document(url="https://a.example/", raw=raw, content_type="application/pdf"))
        words = Counter(re.findall(r"[^\W_]+", plain))
        kept += (words & Counter(re.findall(r"[^\W_]+", ours))).total()
        total += words.total()
    check(total, f"no PDF in {folder}")
    print(f"PDF manuals: {100 * kept / total:.1f} % of pdftotext's {total} words; target 99 %")


if __name__ == "__main__":
    given = arguments(__doc__, articles="../shared/data/articles", manuals="/usr/share/doc")
    articles(Path(given.articles))
    manuals(Path(given.manuals))
