"""What is measured, and the targets."""

from dataclasses import dataclass, field
from functools import partial
from typing import Literal, NamedTuple

from benchmarks.environments import CONTENDERS, PEERS


class Sizes(NamedTuple):
    repeats: int
    budget: float  # seconds, after which a slow trial is not repeated
    chunks: int
    short: int
    stored: int
    long: int
    cancels: int
    idle: int
    peer_idle: int
    crowd: int
    children: int
    streams: int
    chats: int
    resting: int
    watch: float  # seconds for which a reply streams, or an idle host is watched


FULL = Sizes(9, 5, 10_000, 100, 1000, 10_000, 30, 10_000, 1000, 1000, 10_000, 500, 200, 100_000, 5)
QUICK = Sizes(5, 2, 2000, 100, 200, 2000, 10, 1000, 500, 200, 1000, 100, 20, 2000, 1)
CROWD_ROUNDS = 5
CHUNK_SECONDS = 0.05


@dataclass(eq=False)
class Trial:
    """One contender at one piece of work, and the figures of each time that it was done."""

    contender: str
    work: str
    count: int = 1
    label: str = ""
    options: dict = field(default_factory=dict)
    process: Literal["shared", "fresh", "traced"] = "shared"
    most: int = 1000  # repeats
    on_postgres: bool = False
    builds: bool = False  # its first turn builds what it measures, and is not held against it
    samples: list[dict[str, float]] = field(default_factory=list)

    def __post_init__(self):
        self.label = self.label or CONTENDERS[self.contender].label


class Target(NamedTuple):
    """safepoint beats the best rival by a factor, is within a factor of it, or is under a value."""

    kind: Literal["beats", "within", "under"]
    bound: float


@dataclass
class Row:
    title: str
    figure: str
    ours: Trial
    rivals: list[Trial] = field(default_factory=list)
    target: Target | None = None
    floor: Trial | None = None  # shown beside the rivals, and never judged against


def everyone(work, count, peers=PEERS, **more):
    return Trial("safepoint", work, count, **more), [Trial(p, work, count, **more) for p in peers]


def chunk(sizes):
    rows = []
    for title, yields, target in (
        ("A streamed chunk, model to reader", False, Target("beats", 10)),
        ("A chunk when the model yields before each", True, Target("beats", 2)),
    ):
        options = {"yields": yields}
        ours, peers = everyone("chunks", sizes.chunks, WITHOUT_DELTA, options=options)
        floor = Trial("bare", "chunks", sizes.chunks, options=options)
        rows.append(Row(title, "cpu", ours, peers, target, floor))
    return rows


def round_in_memory(sizes):
    ours, peers = everyone("rounds", sizes.short)
    floor = Trial("bare", "rounds", sizes.short)
    long = Trial("safepoint", "rounds", sizes.long)
    short = Trial("safepoint", "rounds", sizes.short, f"over {sizes.short:,}")
    return [
        Row(
            f"A round in memory, over {sizes.short:,}",
            "cpu",
            ours,
            peers,
            Target("beats", 20),
            floor,
        ),
        Row(f"A round in memory, over {sizes.long:,}", "cpu", long, [short], Target("within", 1.5)),
    ]


def compaction(sizes):
    options, few = {"at_tokens": 40 * sizes.short}, 10 * sizes.short
    long = Trial("safepoint", "own_work.compacted_rounds", sizes.long, options=options)
    short = Trial("safepoint", "own_work.compacted_rounds", few, f"over {few:,}", options=options)
    flat = Target("within", 1.5)
    return [
        Row(f"A round with summaries, over {sizes.long:,}", "cpu", long, [short], flat),
        Row("The text of its largest request", "request", long, [short], Target("within", 1.1)),
    ]


def round_in_sqlite(sizes):
    count = sizes.stored
    ours, peers = everyone("stored_rounds", count, WITH_SQLITE)
    bare = Trial("bare", "stored_rounds", count, "two bare commits")
    traced = Trial("safepoint", "stored_rounds", count, process="traced", most=1)
    longer = Trial("safepoint", "stored_rounds", 4 * count, most=1)
    shorter = Trial("safepoint", "stored_rounds", count, f"after {count:,}", most=1)
    return [
        Row(f"A round with SQLite, over {count:,}", "cpu", ours, peers, Target("beats", 10), bare),
        Row("The same", "wall", ours, [bare], Target("within", 2)),
        # Two commits, and a few flushes more whenever SQLite empties its log.
        Row("Its flushes", "flushes", traced, [], Target("under", 2.1)),
        Row(f"Disk after {count:,} rounds", "disk", ours, peers, floor=bare),
        Row("Disk for a round, beyond the result", "overhead", ours, [], Target("under", 500)),
        Row(f"Disk for a round, after {4 * count:,}", "disk_each", longer, [shorter], LINEAR),
    ]


def chat(sizes):
    few, many, most = max(sizes.short // 5, 2), 3 * sizes.short, 2 * sizes.stored
    ours, peers = everyone("turns", many, DURABLE)
    late = Trial("safepoint", "turns", most, most=3, builds=True)
    early = Trial("safepoint", "turns", few, f"at turn {few}")
    elsewhere = partial(Trial, "safepoint", "own_work.turns_elsewhere")
    options = {"at_tokens": 40 * sizes.short}
    return [
        Row(f"A chat's turn {many:,}, with SQLite", "cpu", ours, peers, Target("beats", 20)),
        Row(f"Its turn {most:,}, in the same process", "cpu", late, [early], Target("within", 1.5)),
        Row(
            "The same in another process, with summaries",
            "cpu",
            elsewhere(most, options=options, most=3, builds=True),
            [elsewhere(few, f"at turn {few}", options)],
            Target("within", 3),
        ),
    ]


def paced(sizes):
    streams, once = 5 * sizes.chats, {"process": "fresh", "most": 3}

    def row(title, figure, target, work, count, peers, **options):
        ours, rivals = everyone(work, count, peers, options=options, **once)
        floor = Trial("bare", work, count, options=options, **once)
        return Row(title, figure, ours, rivals, target, floor)

    def hang_ups(words, pace, peers):
        title = f"Cancel to disconnect among {streams:,} streams{words}, 99th percentile"
        options = {"cancels": sizes.chats, "pace": pace}
        return row(title, "wall", Target("beats", 1), "paced.hang_ups", streams, peers, **options)

    title = f"A chat among {sizes.chats} at once, through the SDK, with SQLite"
    options = {"chunks": round(sizes.watch / CHUNK_SECONDS), "pace": CHUNK_SECONDS}
    return [
        row(title, "cpu", Target("beats", 2), "paced.chats", sizes.chats, DURABLE, **options),
        hang_ups("", CHUNK_SECONDS, [*DURABLE, "strands"]),
        hang_ups(" of a chunk a second", 1, ["langgraph_delta", "openai_agents", "strands"]),
    ]


def large_data(sizes):
    def trial(label="", **options):
        return Trial("safepoint", "own_work.rounds_with_data", sizes.short, label, options)

    large, none = trial(rows=sizes.long), trial("with none", rows=0)
    read = trial(rows=sizes.long, is_read=True)
    return [
        Row(f"A round with {sizes.long:,} rows of `data`", "cpu", large, [none], LINEAR),
        Row("The same, once your code has read it", "cpu", read, [], Target("under", 0.003)),
    ]


def cancel(sizes):
    ours, peers = everyone("cancels", sizes.cancels, WITHOUT_DELTA)
    floor = Trial("bare", "cancels", sizes.cancels)
    return [Row("Immediate cancel to stopped", "wall", ours, peers, floor=floor)]


def idle(sizes):
    ours, peers = everyone("idle_runs", sizes.peer_idle, WITHOUT_DELTA, process="fresh", most=3)
    ours.count = sizes.idle
    title = f"Memory of an idle run, among {sizes.idle:,}"
    return [Row(title, "memory", ours, peers, Target("beats", 1.5))]


def first_run(sizes):
    ours, peers = everyone("first_run", 1, WITHOUT_DELTA)
    dependencies = Trial("safepoint", "dependencies", label="importing its dependencies")
    return [
        Row("Import through a first run", "cpu", ours, peers, Target("beats", 1), dependencies),
    ]


def crowd(sizes):
    options = {"rounds": CROWD_ROUNDS}
    sqlite = Trial("safepoint", "own_work.crowd", sizes.crowd, options=options)
    traced = Trial(
        "safepoint", "own_work.crowd", sizes.crowd, options=options, process="traced", most=1
    )
    postgres = Trial("safepoint", "own_work.crowd", sizes.crowd, options=options, on_postgres=True)
    title = f"A round among {sizes.crowd:,} concurrent runs"
    return [
        Row(f"{title}, SQLite", "wall", sqlite),
        Row("Its flushes", "flushes", traced, [], Target("under", 1)),
        Row(f"{title}, PostgreSQL", "wall", postgres),
        Row("Its commits", "commits", postgres, [], Target("under", 1)),
    ]


def resume(sizes):
    long = Trial("safepoint", "own_work.resume", sizes.long, builds=True)
    short = Trial(
        "safepoint", "own_work.resume", sizes.long // 10, f"of {sizes.long // 10:,}", builds=True
    )
    return [
        Row(f"Resuming {sizes.long:,} rounds from SQLite", "wall", long, [], Target("under", 1)),
        Row("The same, for each round", "wall_each", long, [short], LINEAR),
    ]


def audit(sizes):
    long = Trial("safepoint", "own_work.audit", sizes.long)
    short = Trial("safepoint", "own_work.audit", sizes.long // 10, f"of {sizes.long // 10:,}")
    return [
        Row(f"Auditing {sizes.long:,} rounds from SQLite", "wall", long, [], Target("under", 2)),
        Row("The same, for each round", "wall_each", long, [short], LINEAR),
    ]


def remote(sizes):
    return [
        Row(
            f"A cancel from another process, {store}",
            "wall",
            Trial(
                "safepoint",
                "own_work.remote_cancels",
                sizes.cancels,
                most=3,
                on_postgres=on_postgres,
            ),
            target=Target("under", 0.1),
        )
        for store, on_postgres in (("SQLite", False), ("PostgreSQL", True))
    ]


def tree(sizes):
    many, few = sizes.children, sizes.short
    return [
        Row(
            f"A recursive cancel of {many:,} children, {what} for each",
            figure,
            Trial("safepoint", work, many, most=most),
            [Trial("safepoint", work, few, f"of {few:,}", most=most)],
            LINEAR,
        )
        for what, figure, work, most in (
            ("time", "cpu", "own_work.tree_cancel", 9),
            ("memory", "memory", "own_work.tree_memory", 1),
        )
    ]


def serving(sizes):
    def on_both(title, figure, bound, work, count, **more):
        return [
            Row(
                f"{title}, {store}",
                figure,
                Trial("safepoint", work, count, most=3, on_postgres=on_postgres, **more),
                target=Target("under", bound),
            )
            for store, on_postgres in (("SQLite", False), ("PostgreSQL", True))
        ]

    def live_text(followed, words):
        title = f"Live text among {sizes.streams:,} runs, {words} followed, 99th percentile"
        options = {"followed": followed, "chunks": round(sizes.watch / CHUNK_SECONDS)}
        return on_both(title, "wall", 0.1, "serving.live_text", sizes.streams, options=options)

    resting, watched = sizes.resting, {"seconds": sizes.watch}
    recovery = Trial(
        "safepoint", "serving.recovery", min(sizes.repeats, 5), process="fresh", most=1
    )
    idle_title = f"An idle host's share of a core, with {resting:,} runs at rest"
    return [
        *live_text(max(sizes.streams // 10, 1), "a tenth"),
        *live_text(sizes.streams, "all"),
        Row("A crashed run goes on, SQLite", "wall", recovery, target=Target("under", 2)),
        *on_both(
            f"A page from {resting:,} runs", "wall", 0.02, "serving.pages", resting, builds=True
        ),
        *on_both(
            idle_title, "share", 0.02, "serving.idle_host", resting, options=watched, builds=True
        ),
    ]


def protection(sizes):
    rounds = few = max(sizes.short // 5, 1)
    many = 3 * sizes.short
    own = Trial("safepoint", "protection.added_rounds", rounds, "our own round", {"alone": True})
    rows = []
    for name, label, stores in (
        ("pydantic_ai", "pydantic-ai", {"step_persistence": "", "dbos": ""}),
        ("langchain", "LangChain", {"langchain": ""}),
        ("openai_agents", "OpenAI Agents", {"openai_agents": "SQLiteSession"}),
    ):
        ours = Trial(f"protected_{name}", "protection.added_rounds", rounds)
        rivals = [
            Trial(each, "protection.added_rounds", rounds, its) for each, its in stores.items()
        ]
        late = Trial(ours.contender, "protection.added_turns", many, most=3)
        early = Trial(ours.contender, "protection.added_turns", few, f"at turn {few}", most=3)
        floor = Trial(
            ours.contender, "protection.added_rounds", rounds, "two bare commits", {"floor": True}
        )
        rows += [
            Row(f"Added to a round of {label}", "cpu", ours, [own], Target("within", 1.5)),
            *(Row("The same", "cpu", ours, [each], Target("beats", 1)) for each in rivals),
            Row("The same", "cpu", ours, [floor]),
            Row(f"Added to its turn {many}", "cpu", late, [early], Target("within", 1.5)),
        ]
    return rows


LINEAR = Target("within", 2)
WITHOUT_DELTA = [peer for peer in PEERS if peer != "langgraph_delta"]
WITH_SQLITE = ["langgraph", "langgraph_delta", "openai_agents"]
DURABLE = ["langgraph_delta", "openai_agents", "step_persistence", "dbos"]
GROUPS = {
    "chunk": chunk,
    "round": round_in_memory,
    "compaction": compaction,
    "sqlite": round_in_sqlite,
    "chat": chat,
    "data": large_data,
    "cancel": cancel,
    "idle": idle,
    "import": first_run,
    "crowd": crowd,
    "resume": resume,
    "audit": audit,
    "remote": remote,
    "tree": tree,
    "paced": paced,
    "serving": serving,
    "protection": protection,
}
