/* spec/writer.md. The machine is finite. */
#include "step.h"

mtype = { IDLE, DUE, WRITING, IN_DOUBT, READING, CLOSED, WANT, BEGIN, ACCEPT, DECLINE, FAIL, READ, FIND, GIVE_UP,
          OFFER, COUNT, REQUEUE, READ_BACK }

mtype phase = IDLE;
bool again, has_failed; /* has_failed is the page's `last` */

/* History, for the claims. */
byte unresolved, failures;
bool is_owed; /* a write was wanted, and none has been offered since */

inline observe() { say(phase); printf(" %d %d", again, has_failed) }

inline check() {
  CLAIM(no_write_overtakes_another, H2, unresolved <= 1 && IMPLIES(phase == DUE, unresolved == 0));
  CLAIM(a_second_failure_is_the_last, H9, IMPLIES(failures >= 2, phase == CLOSED))
}

inline offer() { phase = DUE; again = false; is_owed = false; say(OFFER) }

inline want() { if :: phase == IDLE -> offer() :: phase == WRITING -> again = true; is_owed = true :: else fi }

inline resolve(effect, awaited) {
  say(effect); unresolved--;
  if :: again || awaited -> offer() :: else -> phase = IDLE fi
}

inline fail(ownership_lost) {
  if :: has_failed || ownership_lost -> phase = CLOSED :: else -> phase = IN_DOUBT fi;
  again = false; has_failed = true; is_owed = false; failures++
}

inline find(landed) { if :: landed -> resolve(COUNT, false) :: else -> resolve(REQUEUE, false) fi }

active proctype machine() {
  do
  :: STEP(WANT, 0, want())
  :: atomic { phase == DUE -> STEP(BEGIN, 0, phase = WRITING; unresolved++) }
  :: atomic { phase == WRITING -> STEP(ACCEPT, 0, resolve(COUNT, false)) }
  :: atomic { phase == WRITING -> flag(a); STEP(DECLINE, 1, resolve(REQUEUE, a)) }
  :: atomic { phase == WRITING -> flag(a); STEP(FAIL, 1, fail(a)) }
  :: atomic { phase == IN_DOUBT -> STEP(READ, 0, phase = READING; say(READ_BACK)) }
  :: atomic { phase == READING -> flag(a); STEP(FIND, 1, find(a)) }
  :: atomic { phase == READING -> STEP(GIVE_UP, 0, phase = CLOSED) }
  od
}

/* H2 */
ltl a_wanted_write_is_offered { ([]<> (phase != WRITING)) -> [] (is_owed -> <> (!is_owed)) }
