"""Reduces a journal to what neither chance nor scheduling decides, and compares two of them.

A journal becomes sections of lines: one section for each conversation, and one for the tool bodies
that began. A record's line starts with a mark that says where the writes divide:

    |  a new write        +  the same write as the line above        ?  scheduling decides

`with NAME#N` says that the record shares its write with line N of that other conversation.
"""

import difflib
import hashlib
import json
import re
from collections import Counter, defaultdict
from itertools import groupby, pairwise
from pathlib import Path
from typing import NamedTuple

from tests.golden.changes import in_the_old_words
from tests.golden.play import conversations

RECORDING = Path(__file__).with_name("journals.json")
AMENDMENTS = Path(__file__).with_name("amended.json")
EFFECTS = "effects"
RANDOM_ID = re.compile(r"\b(?!0{8})[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}\b")
LINK = re.compile(r"  with (\S+)#(\d+)$")


class Line(NamedTuple):
    text: str
    write: int


class Placed(NamedTuple):
    record: dict
    write: int
    milliseconds: int


def reduce(played):
    """The sections of one play, in which each line knows its write."""
    records = [record for write in played.writes for record in write.records]
    known, salt = conversations(records), records[0]["salt"]
    placed = defaultdict(list)
    for number, write in enumerate(played.writes):
        for record in write.records:
            if record["k"] in ("begin", "end") and record.get("reason") != "owner_lost":
                record = record | {"listed": write.status}
            placed[record.get("n", 0)].append(Placed(record, number, write.milliseconds))
    ids = {}

    def rename(text):
        text = re.sub(rf"{salt}-(\d+)", lambda found: f"SALT-<{known[int(found[1])][1]}>", text)
        for address, name in known[1:]:
            text = re.sub(rf"\b{address[-1]}\b", f"<{name}>", text)
        text = text.replace(salt, "SALT")
        return RANDOM_ID.sub(lambda found: ids.setdefault(found[0], f"ID{len(ids)}"), text)

    sections = {}
    for number in sorted(placed, key=lambda number: known[number][1]):
        lines = sections[known[number][1]] = []
        replies, asked = 0, Counter()
        for record, write, milliseconds in in_call_order(placed[number]):
            fields = steady_fields(record, milliseconds, known)
            replies += record["k"] == "reply"
            if record["k"] == "ask":
                source = f"{replies} {record['i']} {asked[replies, record['i']]}"
                asked[replies, record["i"]] += 1
                digest = hashlib.sha256(f"{salt} {number} {source}".encode()).hexdigest()
                fields["id"] = fields["id"].replace(digest[:11], f"(SALT N {source})")
            shown = (
                f"{name}={json.dumps(fields[name], sort_keys=True)}" for name in sorted(fields)
            )
            lines.append(Line(rename(" ".join([record["k"], *shown])), write))
    return sections, sorted(map(rename, played.effects))


def in_call_order(placed):
    """What parallel bodies record at one moment comes in any order, so sort it by call."""

    def moment(item):
        record = item.record
        by_body = (
            record["k"] in ("abort", "withdraw", "wait")
            or (record["k"] == "child" and "background" not in record)
            or (record["k"] == "result" and "settled" not in record)
            or (record["k"] == "ask" and record["kind"] == "ask")
        )
        return item.milliseconds if by_body else None

    for together, items in groupby(placed, moment):
        yield from sorted(items, key=lambda item: item.record["i"] if together else 0)


def steady_fields(record, milliseconds, known):
    fields = {name: value for name, value in record.items() if name not in ("k", "n")}
    if record["k"] in ("result", "child_end"):
        fields["text"] = in_the_old_words(fields["text"])
    if "lease" in fields:
        fields["lease"] -= fields["t"]
    if "expires" in fields:
        fields["expires"] = round(fields["expires"] - milliseconds, -2)
    if "reports" in fields:
        fields["reports"] = [known[number][1] for number in fields["reports"]]
    if "polls" in fields:
        fields["polls"] = Counter(poll["hook"] + "!" * poll["stop"] for poll in fields["polls"])
    if "cancel" in fields:
        fields["cancel"] = fields["cancel"] | {"addresses": sorted(fields["cancel"]["addresses"])}
    return fields | {name: "_" for name in ("t", "token") if name in fields}


def agree(plays):
    """The journal that all these plays of one case give, or None if their records differ."""
    reduced = [reduce(played) for played in plays]
    texts = [
        ({name: [line.text for line in lines] for name, lines in sections.items()}, effects)
        for sections, effects in reduced
    ]
    if any(other != texts[0] for other in texts):
        return None
    journal, first_in = {}, {}
    for name, lines in texts[0][0].items():
        journal[name], above = [], [None] * len(plays)
        for index, text in enumerate(lines):
            writes = tuple(sections[name][index].write for sections, _ in reduced)
            shared = {mine == other for mine, other in zip(writes, above, strict=True)}
            mark = "?" if len(shared) == 2 else "+" if True in shared else "|"
            first = first_in.setdefault(writes, (name, index))
            link = f"  with {first[0]}#{first[1]}" if first[0] != name and mark != "+" else ""
            journal[name].append(f"{mark} {text}{link}")
            above = writes
    return journal | {EFFECTS: texts[0][1]}


def difference(recorded, played):
    """A unified diff from the recorded journal to this play's. Empty if they agree."""
    sections, effects = reduce(played)
    journal = {name: marked(name, sections, recorded.get(name, [])) for name in sections}
    journal[EFFECTS] = effects
    diff = difflib.unified_diff(flat(recorded), flat(journal), "recorded", "now", lineterm="", n=6)
    return "\n".join(diff) if journal != recorded else ""


def marked(name, sections, recorded):
    """A section's lines, which say of their writes just as much as the recorded ones do."""
    lines = sections[name]
    marks = ["|"] + ["|+"[a.write == b.write] for a, b in pairwise(lines)]
    links = [""] * len(lines)
    old, new = [LINK.sub("", line[2:]) for line in recorded], [line.text for line in lines]
    for was, now, size in difflib.SequenceMatcher(None, old, new, False).get_matching_blocks():
        for index, line in enumerate(recorded[was : was + size], now):
            if line[0] == "?":
                marks[index] = "?"
            if link := LINK.search(line):
                other = sections.get(link[1], [])[int(link[2]) :][:1]
                links[index] = link[0] if other and other[0].write == lines[index].write else ""
    return [f"{mark} {text}{link}" for mark, text, link in zip(marks, new, links, strict=True)]


def flat(journal):
    return [line for name, lines in journal.items() for line in (f"[{name}]", *lines)]


def load(path=RECORDING):
    document = json.loads(path.read_text())
    return {
        case: {name: [document["lines"][at] for at in places] for name, places in journal.items()}
        for case, journal in document["cases"].items()
    }


def expected():
    return load() | load(AMENDMENTS)


def save(journals, path=RECORDING):
    """Each distinct line is stored once, and a case lists the numbers of its lines."""
    uses = Counter(line for case in journals.values() for lines in case.values() for line in lines)
    numbers = {line: number for number, (line, _) in enumerate(uses.most_common())}
    cases = []
    for case, journal in journals.items():
        places = {name: [numbers[line] for line in lines] for name, lines in journal.items()}
        cases.append(f"{json.dumps(case)}:{json.dumps(places, separators=(',', ':'))}")
    lines, rows = ",\n".join(map(json.dumps, numbers)), ",\n".join(cases)
    path.write_text(f'{{"lines":[\n{lines}\n],"cases":{{\n{rows}\n}}}}\n')
