/* spec/inbox.md. Bounds: one letter, with sizes and counts on both sides of the limits. */
#define MAX_BYTES 1048576
#define MAX_WAITING 1000
#include "step.h"

mtype = { ABSENT, WAITING, DELIVERED, WITHDRAWN, POST, PUT, TAKE, WITHDRAW, COMPLETE, DISOWN,
          KEEP, REMOVE, REFUSE_SIZE, REFUSE_COUNT, DECLINE_WRITE }

mtype phase = ABSENT;
bool control;

/* History since the last restore, for the claims. */
byte deliveries;
bool is_owed, completed_over_it;

#define MESSAGE_WAITS (phase == WAITING && !control)

inline observe() { say(phase); printf(" %d", control) }

inline check() {
  CLAIM(delivered_at_most_once, Q1, deliveries == (phase == DELIVERED));
  CLAIM(no_run_completes_over_a_message, Q4, !completed_over_it)
}

inline keep(is_control) { phase = WAITING; control = is_control; is_owed = !is_control; say(KEEP) }
inline leave(how) { phase = how; control = false; is_owed = false; say(REMOVE) }

inline post(is_control, size, others, reaches) {
  if
  :: size > MAX_BYTES -> say(REFUSE_SIZE)
  :: is_control && !reaches
  :: others >= MAX_WAITING -> say(REFUSE_COUNT)
  :: else -> keep(is_control)
  fi
}

inline take() {
  if
  :: phase == WAITING -> leave(DELIVERED); deliveries++
  :: else -> say(DECLINE_WRITE)
  fi
}

inline complete() {
  if
  :: MESSAGE_WAITS -> say(DECLINE_WRITE)
  :: else -> completed_over_it = is_owed
  fi
}

active proctype machine() {
  do
  :: atomic { flag(a); flag(d);
       if :: b = 0 :: b = MAX_BYTES :: b = MAX_BYTES + 1 fi;
       if :: c = 0 :: c = MAX_WAITING - 1 :: c = MAX_WAITING fi;
       STEP(POST, 4, WHEN(phase == ABSENT, post(a, b, c, d))) }
  :: STEP(PUT, 0, keep(false); deliveries = 0)
  :: STEP(TAKE, 0, take())
  :: STEP(WITHDRAW, 0, WHEN(phase == WAITING, leave(WITHDRAWN)))
  :: STEP(COMPLETE, 0, complete())
  :: STEP(DISOWN, 0, WHEN(control, leave(WITHDRAWN)))
  od
}

/* Q1 */
ltl a_letter_stops_waiting { (([]<> (last == TAKE)) && <>[] (last != PUT)) -> <>[] (phase != WAITING) }
/* O4 */
ltl a_control_letter_goes_with_its_owner { ([]<> (last == DISOWN)) -> <>[] !control }
