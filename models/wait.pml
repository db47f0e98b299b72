/* spec/wait.md. Bounds: 0..2 children running and as many ended, times 0..2. */
#define HORIZON 2 /* no lease is later */
#include "step.h"

mtype = { IDLE, WAITING, WOKEN, ALL, ANY, FIRST_ERROR, REGISTER, CHILD_ENDED, TICK, LAST_TICK,
          WAKE, WAKE_WITH_NOTICE }

mtype phase = IDLE, policy = ALL;
byte running, ended, lease;
bool any_error;

/* History, for the claims. */
byte wakes;

#define MET (running == 0 || (policy == ANY && ended > 0) || (policy == FIRST_ERROR && any_error))

inline observe() { say(phase); say(policy); printf(" %d %d %d %d", running, ended, any_error, lease) }

inline check() {
  CLAIM(wakes_once, T7, wakes == (phase == WOKEN));
  CLAIM(never_sleeps_through_its_condition, T7, IMPLIES(phase == WAITING, !MET))
}

inline wake(how) { phase = WOKEN; say(how); wakes++ }

inline begin_wait(how, still_running, already_ended, error, until_time) {
  phase = WAITING; policy = how; running = still_running; ended = already_ended;
  any_error = error; lease = until_time;
  WHEN(MET, wake(WAKE))
}

inline child_ended(error) {
  running--; ended++; any_error = any_error || error;
  WHEN(MET, wake(WAKE))
}

inline tick(time) {
  WHEN(time == HORIZON, last = LAST_TICK);
  WHEN(phase == WAITING && time >= lease, wake(WAKE_WITH_NOTICE))
}

active proctype machine() {
  do
  :: atomic { phase == IDLE ->
       if :: word = ALL :: word = ANY :: word = FIRST_ERROR fi;
       select(a : 0 .. 2); select(b : 0 .. 2); flag(c); select(d : 1 .. HORIZON);
       STEP(REGISTER, 4, begin_wait(word, a, b, c, d)) }
  :: atomic { phase != IDLE -> flag(a); STEP(CHILD_ENDED, 1, WHEN(phase == WAITING, child_ended(a))) }
  :: atomic { phase != IDLE -> select(a : 0 .. HORIZON); STEP(TICK, 1, tick(a)) }
  od
}

/* T7 */
ltl the_parent_wakes { ([]<> (last == CHILD_ENDED || last == LAST_TICK)) -> <> (wakes > 0) }
