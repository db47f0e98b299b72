// The cancel machine of spec/cancel.md.

export const initial = Object.freeze({
  phase: "running",
  mode: [],
  recursive: false,
  escalated: false,
  timed_out: false,
  deadline: null,
  outcome: null,
});

const SAFE_POINTS = ["after_model", "after_tools"];

const isImmediate = (state) => state.mode.includes("immediate");

function join(state, event) {
  if (isImmediate(state)) return state.mode;
  return SAFE_POINTS.filter((point) => event[point] || state.mode.includes(point));
}

function request(state, event) {
  const next = { ...state, phase: "cancelling", recursive: state.recursive || event.recursive };
  if (!event.after_model && !event.after_tools) {
    const escalates = state.phase === "cancelling" && !isImmediate(state);
    const escalated = state.escalated || escalates;
    return [{ ...next, mode: ["immediate"], escalated }, ["interrupt"]];
  }
  next.mode = join(state, event);
  const at = event.now + event.timeout;
  const interrupted = isImmediate(state) || state.timed_out;
  if (event.timeout > 0 && !interrupted && (state.deadline === null || at < state.deadline)) {
    return [{ ...next, deadline: at }, ["set_timer"]];
  }
  return [next, []];
}

function inherit(state, event) {
  const next = { ...state, phase: "cancelling", recursive: true };
  if (event.interrupted) return [{ ...next, mode: ["immediate"], escalated: true }, ["interrupt"]];
  return [{ ...next, mode: join(state, event) }, []];
}

function tick(state, event) {
  if (state.deadline === null || event.now < state.deadline) return [state, []];
  return [{ ...state, deadline: null, escalated: true, timed_out: true }, ["interrupt"]];
}

function finished(state) {
  return [{ ...state, phase: "done", deadline: null, outcome: "already_ended" }, ["end"]];
}

function stopped(state) {
  if (state.phase === "running") return finished(state);
  const outcome = state.timed_out ? "timed_out" : "cancelled";
  return [{ ...state, phase: "handled", deadline: null, outcome }, ["end"]];
}

const STEPS = { request, inherit, tick, stopped, finished };

/** Returns the next state and the effects. Every event is legal. */
export function step(state, event) {
  if (state.phase === "handled" || state.phase === "done") return [state, []];
  return STEPS[event.op](state, event);
}
