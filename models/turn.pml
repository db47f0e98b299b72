/* spec/turn.md. Bounds: 3 calls in a reply. */
#define MOST 3
#include "step.h"

mtype = { ANSWERED, READY, STREAMING, CALLING, PARTIAL, START, NONE, AFTER_MODEL, AFTER_TOOLS, BOUNDARY,
          ACTIVATE, RECEIVE, ROUND, STREAM, REPLY, CUT_OFF, BEGIN, SETTLE }

mtype phase = ANSWERED, point = START;
byte unsettled;

/* History, for the claims. */
bool ends_with_a_reply, body_has_begun;

#define BETWEEN_ROUNDS (phase == ANSWERED || phase == READY || phase == PARTIAL)

inline observe() { say(phase); printf(" %d", unsettled); say(point) }

inline check() {
  CLAIM(no_request_lacks_a_result, H1, IMPLIES(phase == STREAMING, unsettled == 0));
  CLAIM(no_request_ends_with_a_reply, H5, IMPLIES(phase == STREAMING, !ends_with_a_reply));
  CLAIM(after_model_is_before_any_body, C9, IMPLIES(point == AFTER_MODEL, !body_has_begun))
}

inline reply(calls) {
  ends_with_a_reply = true; body_has_begun = false; unsettled = calls;
  if :: calls > 0 -> phase = CALLING; point = AFTER_MODEL :: else -> phase = ANSWERED; point = BOUNDARY fi
}

inline cut_off(kept_text) {
  ends_with_a_reply = kept_text; point = BOUNDARY;
  if :: kept_text -> phase = PARTIAL :: else -> phase = READY fi
}

inline settle() {
  ends_with_a_reply = false; unsettled--;
  WHEN(unsettled == 0, phase = READY; point = AFTER_TOOLS)
}

active proctype machine() {
  do
  :: atomic { phase != STREAMING -> STEP(ACTIVATE, 0, point = START) }
  :: atomic { BETWEEN_ROUNDS -> STEP(RECEIVE, 0, phase = READY; ends_with_a_reply = false) }
  :: atomic { BETWEEN_ROUNDS -> flag(a); STEP(ROUND, 1, WHEN(!a, phase = ANSWERED; point = BOUNDARY)) }
  :: atomic { phase == READY -> STEP(STREAM, 0, phase = STREAMING; point = NONE) }
  :: atomic { phase == STREAMING -> select(a : 0 .. MOST); STEP(REPLY, 1, reply(a)) }
  :: atomic { phase == STREAMING -> flag(a); STEP(CUT_OFF, 1, cut_off(a)) }
  :: atomic { phase == CALLING -> STEP(BEGIN, 0, point = NONE; body_has_begun = true) }
  :: atomic { phase == CALLING -> STEP(SETTLE, 0, settle()) }
  od
}

/* H1 */
ltl every_batch_closes { ([]<> (last == SETTLE)) -> [] (phase == CALLING -> <> (phase == READY)) }
