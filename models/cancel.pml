/* spec/cancel.md. Bounds: requests at times 0..2, timeouts -1..2. */
#include "step.h"

#define HORIZON 4 /* no deadline is later */

mtype = { RUNNING, CANCELLING, HANDLED, DONE, REQUEST, INHERIT, TICK, LAST_TICK, STOPPED, FINISHED,
          INTERRUPT, SET_TIMER, END, CANCELLED, TIMED_OUT, ALREADY_ENDED }

mtype phase = RUNNING;
bool at_model, at_tools, immediate, recursive, escalated, timed_out;
byte deadline; /* 0: none */

/* History, for the claims. */
byte ends, earliest;
bool interrupt_due, model_asked, tools_asked, recursion_asked;

#define FINAL (phase == HANDLED || phase == DONE)
#define INTERRUPTED (immediate || timed_out)

inline observe() {
  say(phase);
  if
  :: immediate -> printf(" immediate")
  :: else -> WHEN(at_model, printf(" after_model")); WHEN(at_tools, printf(" after_tools"))
  fi;
  printf(" %d %d %d", recursive, escalated, timed_out);
  say_number_if(deadline > 0, deadline);
  if
  :: phase == DONE -> say(ALREADY_ENDED)
  :: phase == HANDLED && timed_out -> say(TIMED_OUT)
  :: phase == HANDLED && !timed_out -> say(CANCELLED)
  :: else -> printf(" null")
  fi
}

inline check() {
  CLAIM(ends_once, C1, ends == FINAL);
  CLAIM(mode_holds_every_request, C2, IMPLIES(model_asked, at_model) && IMPLIES(tools_asked, at_tools));
  CLAIM(earliest_deadline_holds, C4, deadline == (timed_out || FINAL -> 0 : earliest));
  CLAIM(interrupts_exactly_when_due, C5, interrupt_due == INTERRUPTED);
  CLAIM(recursion_stays_on, C7, recursive == recursion_asked)
}

inline interrupt() { say(INTERRUPT); interrupt_due = true }

inline make_immediate() { interrupt(); immediate = true; at_model = true; at_tools = true }

inline join(model, tools) {
  at_model = at_model || model; at_tools = at_tools || tools
}

inline note(model, tools, recursion) {
  model_asked = model_asked || model; tools_asked = tools_asked || tools;
  recursion_asked = recursion_asked || recursion
}

inline request(model, tools, recursion, patience, time) {
  note(model, tools, recursion);
  recursive = recursive || recursion;
  if
  :: !model && !tools ->
     WHEN(phase == CANCELLING && !immediate, escalated = true);
     make_immediate()
  :: else ->
     join(model, tools);
     if
     :: patience > 0 && !INTERRUPTED ->
        earliest = (earliest == 0 -> time + patience : LOWER(earliest, time + patience));
        WHEN(deadline == 0 || time + patience < deadline, deadline = time + patience; say(SET_TIMER))
     :: else
     fi
  fi;
  phase = CANCELLING
}

inline inherit(model, tools, parent_interrupted) {
  note(model, tools, true);
  phase = CANCELLING;
  recursive = true;
  if
  :: parent_interrupted -> make_immediate(); escalated = true
  :: else -> join(model, tools)
  fi
}

inline tick(time) {
  WHEN(time == HORIZON, last = LAST_TICK);
  WHEN(deadline > 0 && time >= deadline, interrupt(); deadline = 0; escalated = true; timed_out = true)
}

inline end_as(final) { phase = final; deadline = 0; say(END); ends++ }

active proctype machine() {
  do
  :: atomic { flag(a); flag(b); flag(c); select(d : 0 .. 3); d--; select(e : 0 .. 2);
              STEP(REQUEST, 5, WHEN(!FINAL, request(a, b, c, d, e))) }
  :: atomic { flag(a); flag(b); flag(c); STEP(INHERIT, 3, WHEN(!FINAL, inherit(a, b, c))) }
  :: atomic { select(a : 0 .. HORIZON); STEP(TICK, 1, tick(a)) }
  :: STEP(STOPPED, 0, WHEN(!FINAL, end_as((phase == CANCELLING -> HANDLED : DONE))))
  :: STEP(FINISHED, 0, WHEN(!FINAL, end_as(DONE)))
  od
}

/* C4 */
ltl a_deadline_is_kept { ([]<> (last == LAST_TICK)) -> [] (earliest > 0 -> <> (timed_out || FINAL)) }
