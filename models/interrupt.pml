/* spec/interrupt.md. Bounds: 3 callbacks. */
#define MOST 3
#include "step.h"

mtype = { REGISTER, SEND, FIRE }

bool sent;
byte registered, fired;

/* History, for the claims. */
byte runs[MOST], i;

inline observe() { printf(" %d %d %d", sent, registered, fired) }

inline check() {
  for (i : 0 .. MOST - 1) {
    CLAIM(each_callback_runs_once_if_sent, C6, runs[i] == (sent && i < registered))
  }
  i = 0
}

inline fire(first) {
  say(FIRE); printf(" %d %d", first, registered);
  for (i : first .. registered - 1) { runs[i]++ }
  fired = registered
}

active proctype machine() {
  do
  :: atomic { registered < MOST -> STEP(REGISTER, 0, registered++; WHEN(sent, fire(registered - 1))) }
  :: STEP(SEND, 0, WHEN(!sent, sent = true; fire(0)))
  od
}

/* C6 */
ltl no_callback_is_left_waiting { (<> sent) -> <>[] (fired == registered) }
