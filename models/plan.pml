/* spec/plan.md. The machine is finite. */
#include "step.h"

mtype = { OFF, EXPLORING, DESIGNING, REVIEWING, FINALIZING, AWAITING_APPROVAL,
          ENTER, MOVE, SUBMIT, APPROVE, REJECT, REFUSE, ASK }

mtype phase = OFF;

/* History, for the claims. */
bool needs_approval, is_asked;

#define WORKING(p) (p != OFF && p != AWAITING_APPROVAL)
#define FITS(condition, body) if :: (condition) -> body :: else -> say(REFUSE) fi

inline observe() { say(phase) }

inline check() {
  CLAIM(a_waiting_plan_was_put_to_a_person, R3, (phase == AWAITING_APPROVAL) == is_asked);
  CLAIM(only_approval_opens_the_gate, R4, (phase != OFF) == needs_approval)
}

active proctype machine() {
  do
  :: STEP(ENTER, 0, FITS(phase == OFF, phase = EXPLORING; needs_approval = true))
  :: atomic {
       if :: word = OFF :: word = EXPLORING :: word = DESIGNING :: word = REVIEWING
          :: word = FINALIZING :: word = AWAITING_APPROVAL fi;
       STEP(MOVE, 0, FITS(WORKING(phase) && WORKING(word), phase = word)) }
  :: atomic { flag(a);
       STEP(SUBMIT, 1, FITS(WORKING(phase) && !a, phase = AWAITING_APPROVAL; say(ASK); is_asked = true)) }
  :: atomic { phase == AWAITING_APPROVAL ->
       STEP(APPROVE, 0, phase = OFF; needs_approval = false; is_asked = false) }
  :: atomic { phase == AWAITING_APPROVAL -> STEP(REJECT, 0, phase = DESIGNING; is_asked = false) }
  od
}

/* R3 */
ltl an_answered_plan_stops_waiting { ([]<> (last == APPROVE || last == REJECT)) -> []<> (phase != AWAITING_APPROVAL) }
