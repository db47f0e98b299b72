/* spec/schedule.md. Bounds: stamps and times 0..2. */
#include "step.h"

mtype = { UNSERVED, RESTING, DUE, SENT, STOPPED, Null, SEND, STOP, RESUME, DELIVER, END, OPENING,
          DECLINE_WRITE }

mtype phase = UNSERVED;
int wake = NO_NUMBER;
byte sent;

/* History, for the claims. */
bool is_held; /* a person has stopped the run, and no send or resume has come since */

#define GOES_ON (phase == DUE || phase == SENT)

inline observe() { say(phase); say_number_if(wake != NO_NUMBER, wake); printf(" %d", sent) }

inline check() {
  CLAIM(a_stopped_run_is_never_due, V2, IMPLIES(is_held, !GOES_ON && wake == NO_NUMBER));
  CLAIM(a_send_leaves_the_run_due, V1, IMPLIES(last == SEND, GOES_ON))
}

inline go(to) { phase = to; wake = NO_NUMBER; is_held = (phase == STOPPED) }

inline on_send(stamp, time, is_going) {
  sent = stamp;
  if
  :: phase == DUE -> skip
  :: (phase == UNSERVED || phase == RESTING) && (is_going || (wake != NO_NUMBER && time >= wake)) -> go(DUE)
  :: else -> go(SENT)
  fi
}

inline on_stop(pauses) { WHEN(phase != UNSERVED && !(phase == RESTING && pauses), go(STOPPED)) }

inline on_resume(expected, serves) {
  if
  :: expected != Null && expected != phase -> say(DECLINE_WRITE)
  :: else -> last = OPENING; WHEN(phase != UNSERVED || serves, go(DUE))
  fi
}

inline on_end(time, after, closes, has_messages) {
  if
  :: phase == UNSERVED || phase == STOPPED -> skip
  :: has_messages && phase == SENT -> skip
  :: has_messages && after != NO_NUMBER && sent > after -> if :: closes -> go(SENT) :: else -> go(DUE) fi
  :: time == 0 -> go(DUE)
  :: else -> phase = RESTING; wake = time; sent = 0
  fi
}

active proctype machine() {
  do
  :: atomic { select(a : 1 .. 2); select(b : 0 .. 2); flag(c); STEP(SEND, 3, on_send(a, b, c)) }
  :: atomic { flag(a); STEP(STOP, 1, on_stop(a)) }
  :: atomic {
       if :: word = Null :: word = UNSERVED :: word = RESTING :: word = DUE :: word = SENT :: word = STOPPED fi;
       flag(a); STEP(RESUME, 1, on_resume(word, a)) }
  :: STEP(DELIVER, 0, WHEN(phase == SENT, go(DUE)))
  :: atomic {
       if :: a = NO_NUMBER :: a = 0 :: a = 1 :: a = 2 fi;
       if :: b = NO_NUMBER :: b = -1 :: b = 0 :: b = 1 :: b = 2 fi;
       flag(c); flag(d); STEP(END, 4, on_end(a, b, c, d)) }
  od
}

/* V1 */
ltl a_sent_run_is_opened { ([]<> (last == OPENING)) -> [] ((phase == SENT) -> <> (phase != SENT)) }
