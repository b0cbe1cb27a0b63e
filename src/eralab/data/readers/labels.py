"""From labels as written to one list of classes that serves every split."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from eralab.data.readers.base import GAPS, is_number, natural, some
from eralab.errors import UsageError

TOTALS = ("total", "totals", "grand total", "sum", "average", "mean")


def tidied(labels: Sequence[str], place: Callable[[int], str], typed: bool, known: Sequence[str] = ()) -> list[str]:
    """Without stray spaces, with accents in one form, and with 7.0 as 7. Only `typed` labels can be slips.

    Codes that differ in a leading zero or a line break stay apart, unless a trained run has `known` them as one.
    """
    counts = Counter(labels)
    names = {label: " ".join(unicodedata.normalize("NFC", label).split()) for label in counts}
    if not typed:
        return [names[label] for label in labels]

    def refuse(label: str, cause: str) -> UsageError:
        return UsageError(f"{place(labels.index(label))}: {cause}")

    words = [label for label in counts if not is_number(names[label])]
    spellings: dict[str, str] = {}
    for label, _ in counts.most_common():
        name = names[label]
        if name.casefold() in GAPS and name not in known:
            raise refuse(label, "the label is missing.")
        if name.casefold() in TOTALS and counts[label] == 1:
            raise refuse(label, f"a lone {name!r} looks like a row of totals, and not a sample. Remove it.")
        if len(words) == 1 < len(counts) - 1 and counts[label] == 1 and label == words[0] and len(name) > 1:
            raise refuse(label, f"the label is {name!r}, but all the others are numbers.")
        if name in known and re.match(r"0\d", name):
            continue
        if is_number(name):
            number = float(name.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
            names[label] = str(int(number)) if number.is_integer() and abs(number) < 2**53 else name
        elif len(name) > 1 and (other := spellings.setdefault(_gist(name), name)) != name:
            raise refuse(label, f"is {name!r} the same class as {other!r}? Spell them alike, or further apart.")
        elif name not in known and _is_list(name, names.values()):
            raise refuse(label, f"{name!r} is several labels, but a sample needs exactly one class.")
    merged = Counter(names.values())
    for label in counts:
        if merged[names[label]] > 1 and (label in known or not known) and re.match(r"0\d", label):
            names[label] = label
        elif merged[names[label]] > 1 and not known and "\n" in label.strip():
            raise refuse(label, f"is {label!r} the same class as {names[label]!r}? Spell them alike, or further apart.")
    if len(counts) > max(len(labels) / 2, 50):
        raise UsageError(f"{place(0)}: {len(labels):,} samples have {len(counts):,} labels. Are these really classes?")
    return [names[label] for label in labels]


def _is_list(name: str, others: Iterable[str]) -> bool:
    parts = re.split(r" ?[|;, ] ?", name)
    return len(parts) > 1 and len({*parts} & {*others}) == len(parts)


def _gist(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold().rstrip(".,;\0") or name


def in_order(names: set[str]) -> list[str]:
    if all(name.removeprefix("-").isdecimal() for name in names):
        return sorted(names, key=lambda name: (int(name), name))
    return sorted(names, key=natural)


def positions(found: Sequence[str], classes: Sequence[str], where: object) -> list[int]:
    """Where each found class is in a given list. Whole numbers that the list does not hold count into it."""
    index = {name: position for position, name in enumerate(classes)}
    if len(index) < len(classes):
        raise UsageError(f"Two classes have the same name in {some(classes, 10)}.")
    if not any(name.isdecimal() for name in index) and all(name.isdecimal() for name in found):
        index = {str(position): position for position in range(len(classes))}
    if unknown := [name for name in found if name not in index]:
        raise UsageError(f"{where} has the labels {some(unknown)}, but the classes are {some(classes, 10)}.")
    return [index[name] for name in found]
