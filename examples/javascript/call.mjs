// The call machine of spec/call.md.

export const initial = Object.freeze({
  phase: "waiting",
  doubt: false,
  cleared: false,
  approved: false,
  outcome: null,
});

function settles(state, { outcome, by_person }) {
  if (!state.doubt) return outcome !== "unknown";
  return outcome === "unknown" || (outcome === "ok" && by_person);
}

// Each gives the fields that change, or false if the event is illegal.
const STEPS = {
  mark: (state, event) =>
    state.phase === "waiting" &&
    (!state.doubt || event.repeatable || state.cleared) && { phase: "marked" },
  withdraw: (state) => state.phase === "marked" && { phase: "waiting" },
  begin: (state) => state.phase === "marked" && { phase: "running", cleared: false },
  finish: (state, { outcome }) =>
    state.phase === "running" &&
    ["ok", "failed", "unknown"].includes(outcome) && { phase: "done", outcome },
  abort: (state) =>
    ["marked", "running"].includes(state.phase) && {
      phase: "waiting",
      doubt: true,
      cleared: false,
    },
  ask: (state, { kind }) =>
    state.phase === (kind === "ask" ? "running" : "waiting") && { phase: "asking" },
  answer: (state, { kind }) =>
    state.phase === "asking" && {
      phase: "waiting",
      cleared: true,
      approved: state.approved || kind !== "ask",
    },
  settle: (state, event) =>
    ["waiting", "asking"].includes(state.phase) &&
    settles(state, event) && { phase: "done", cleared: false, outcome: event.outcome },
};

/** Returns the next state and the effects, which are null if the event is illegal. */
export function step(state, event) {
  const changes = STEPS[event.op](state, event);
  return changes ? [{ ...state, ...changes }, []] : [state, null];
}
