"""Every decision about a run, with no I/O, clock or randomness.

    commands = engine.handle(input, now)
    begins, commands = engine.begin(offer, now)

The driver tells the engine what happened (`inputs`), and does what it is told (`commands`). The
explorer drives the same object through every order of events within its bounds.

**Records.** A run is a journal. Whatever happens becomes a record (`recording`), which is applied
to the run's state at once (`fold`, `state`) and joins the next write (`writes`). Loading a journal
applies the same fold, so a resumed run stands where the last one stood. Text goes to a transcript
that no decision reads.

**Save, then act.** A model call or a tool's body begins only when the records that its agent
relies on are durable. A mark that is saved with no result after it is therefore the only doubt
that a crash can leave. A delivery or an end is a *proposal*, which the store may decline, and
counts only once it is accepted (`saving`).

**Agents are rows.** The root and each open sub-agent have a row (`activation`), and no task. An
input changes some rows and wakes them. Each woken agent that waits for nothing is asked for its
next act (`acts`) until it does wait, and so one input may run through the whole tree (`engine`).

**Offers go stale.** A cancel may come between a command and its execution. So a model call, a tool,
a step, a poll of the hooks or the policies, a compaction, a framework's loop and a write are only
offered, and the driver asks `begin` at the last instant.

**Stopping flows down** (`stopping`), and only ends flow up (`children`, `waits`). The root ends
last (`ending`), when nothing is under way and all is saved.

Whatever has phases is a chart in `machines`. The modules here gather the facts for those charts and
carry out their effects: `opening` and `answers` for the first write, `replies`, `retries` and
`compaction` for the model, `scheduling`, `policies`, `calls`, `repeats`, `bodies` and `steps` for
tools, and `inbox`, `hooks`, `loops`, `planning` and `host`. `sessions` answers a loop that is not
ours, and `answering` takes people's answers while the run is active. `guards` and `resumables` are
parts of the fold, and `ledger` reads a stored journal through it. `alarms` and `serving` say when a
run is due. `restoring`, `rewinding`, `outside` and `giving_up` decide for a process that runs no
activation.
"""
