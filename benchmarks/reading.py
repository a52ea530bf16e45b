"""Measures the reader: its sentence boundaries against published ones, and its speed on 100,000 documents.

    python -m benchmarks.reading boundaries [--show]
    python -m benchmarks.reading speed [--against COMMIT]

Both need SENTLAB_DATA. The other release's code comes from git.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import accumulate, cycle, islice
from pathlib import Path

from sentencex import segment

from benchmarks.against_release import importing, unpack_release
from benchmarks.data import public_file
from corpora import read_documents

_DOCUMENTS = 100_000
_REPEATS = 3
_TIMED = """
import sys, time
from corpora import read_documents
count = len(read_documents(sys.argv[1]).items)
print(count, time.process_time())
"""

Gold = tuple[str, Sequence[str]]  # running text, and its sentences


def boundaries(folder: Path, show: bool) -> None:
    """Prints the missed and added boundaries. Rules are chosen on PUD's even documents, and tested on the odd ones."""
    by_language: dict[str, list[Gold]] = defaultdict(list)
    for line in public_file("boundaries/pud.jsonl").read_text(encoding="utf-8").splitlines():
        record = json.loads(line)
        by_language[record["language"]].append((record["text"], record["gold"]))
    print(f"{'':<12}{'boundaries':>11}{'missed':>8}{'added':>8}{'in 100':>8}  sentencex alone")
    for half, name in enumerate(("dev", "test")):
        total = Counter[str]()
        for language, golds in by_language.items():
            counts = _count_errors(folder, golds[half::2], language, show=show and name == "dev")
            _print_row(f"{name} {language}", counts)
            total += counts
        _print_row(f"{name} all", total)
    abstracts = [one for part in ("val", "test") for one in read_documents(public_file(f"nips-cased/{part}.txt")).items]
    golds = [(" ".join(one.sentences), one.sentences) for one in abstracts]
    _print_row("nips", _count_errors(folder, golds, "en", show=False))


def _count_errors(folder: Path, golds: Sequence[Gold], language: str, *, show: bool) -> Counter[str]:
    """Returns the errors of the reader, which has to detect the language, and of sentencex, which is told it."""
    file = folder / "texts.jsonl"
    file.write_text("".join(json.dumps({"text": text}) + "\n" for text, _ in golds))
    counts = Counter[str]()
    for (text, sentences), document in zip(golds, read_documents(file).items, strict=True):
        true, found, alone = _ends(sentences), _ends(document.sentences), _ends(segment(language, text))
        counts.update(boundaries=len(true), missed=len(true - found), added=len(found - true))
        counts.update(missed_alone=len(true - alone), added_alone=len(alone - true))
        packed = "".join(text.split())
        for end in sorted(true ^ found) if show else ():
            print("missed" if end in true else "added ", packed[max(0, end - 30) : end], "|", packed[end : end + 30])
    return counts


def _ends(sentences: Sequence[str]) -> set[int]:
    """Returns where all sentences but the last end, in characters other than white space."""
    lengths = [length for sentence in sentences if (length := len("".join(sentence.split())))]
    return set(accumulate(lengths[:-1]))


def _print_row(name: str, counts: Counter[str]) -> None:
    total, missed, added = counts["boundaries"], counts["missed"], counts["added"]
    alone = f"{counts['missed_alone']}, {counts['added_alone']}"
    print(f"{name:<12}{total:>11,}{missed:>8}{added:>8}{100 * (missed + added) / total:>8.1f}  {alone}")


def speed(folder: Path, against: str | None) -> None:
    """Prints the least CPU time of a few processes, each of which imports the reader and reads one file."""
    releases = [Path(__file__).parents[1], *([unpack_release(folder / "release", against)] if against else [])]
    print(f"{'CPU seconds':<16}{'this':>12}{against or '':>12}")
    for file in _write_stories(folder):
        rounds = [[_cpu_seconds(release, file) for release in releases] for _ in range(_REPEATS)]
        print(f"{file.name:<16}" + "".join(f"{min(own):>12.2f}" for own in zip(*rounds, strict=True)), flush=True)


def _write_stories(folder: Path) -> list[Path]:
    """Returns files that hold the same stories of five sentences, each in another format."""
    documents = read_documents(public_file("rocstories/valid.tsv")).items
    stories = list(islice(cycle(document.sentences for document in documents), _DOCUMENTS))
    texts = {
        "lists.jsonl": "".join(json.dumps({"sentences": story}) + "\n" for story in stories),
        "eos.txt": "".join(" <eos> ".join(story) + "\n" for story in stories),
        "sentences.txt": "".join("\n".join(story) + "\n\n" for story in stories),
        "running.jsonl": "".join(json.dumps({"text": " ".join(story)}) + "\n" for story in stories),
    }
    for name, text in texts.items():
        (folder / name).write_text(text, encoding="utf-8")
    with (folder / "columns.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([[f"sentence{place}" for place in range(1, 6)], *stories])
    return [folder / name for name in (*texts, "columns.csv")]


def _cpu_seconds(release: Path, file: Path) -> float:
    command = [sys.executable, "-c", _TIMED, str(file)]
    output = subprocess.run(command, env=os.environ | importing(release), check=True, stdout=subprocess.PIPE)
    count, seconds = output.stdout.split()
    assert int(count) == _DOCUMENTS, f"{release} read {int(count)} documents from {file.name}"
    return float(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=["boundaries", "speed"])
    parser.add_argument("--show", action="store_true", help="print each error in PUD's dev half")
    parser.add_argument("--against", metavar="COMMIT", help="another release to time")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.measure == "boundaries":
            boundaries(Path(folder), arguments.show)
        else:
            speed(Path(folder), arguments.against)


if __name__ == "__main__":
    main()
