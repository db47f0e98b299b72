// Prints random traces of the port as vectors: node trace.mjs | safepoint vectors check -

import * as call from "./call.mjs";
import * as cancel from "./cancel.mjs";

const CASES = 300;
const STEPS = 20;

let seed = 1; // fixed, so that a difference can be found again
function below(limit) {
  seed = (seed * 48271) % 2147483647;
  return seed % limit;
}

const pick = (...choices) => choices[below(choices.length)];
const flag = () => pick(false, true);
const kind = () => pick("ask", "approval", "repeat", "unknown", "plan");
const outcome = () => pick("ok", "failed", "denied", "not_run", "unknown");
const points = () => ({ after_model: flag(), after_tools: flag() });

function cancelEvent(now) {
  if (below(12) === 0) return { op: pick("stopped", "finished") };
  const request = { op: "request", ...points(), recursive: flag(), timeout: below(12) - 2, now };
  const tick = { op: "tick", now };
  return pick(request, request, tick, tick, { op: "inherit", ...points(), interrupted: flag() });
}

function callEvent() {
  return pick(
    { op: "mark", repeatable: flag() },
    { op: pick("withdraw", "abort") },
    { op: "begin" },
    { op: "finish", outcome: outcome() },
    { op: "ask", kind: kind() },
    { op: "answer", kind: kind() },
    below(4) ? { op: "abort" } : { op: "settle", outcome: outcome(), by_person: flag() },
  );
}

function trace(name, machine, nextEvent) {
  let state = machine.initial;
  const steps = [];
  for (let now = 0; now < STEPS; now += 1) {
    const event = nextEvent(now);
    const [after, effects] = machine.step(state, event);
    steps.push({ event, expect: { state: after, effects } });
    state = after;
  }
  console.log(JSON.stringify({ machine: name, level: "chart", steps }));
}

for (let count = 0; count < CASES; count += 1) {
  trace("cancel", cancel, cancelEvent);
  trace("call", call, callEvent);
}
