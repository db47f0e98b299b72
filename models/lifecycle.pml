/* spec/lifecycle.md. Bounds: 3 activations. */
#define MOST 3
#include "step.h"

mtype = { IDLE, INITIALIZING, RUNNING, FINALIZING, COMPLETED, SUSPENDED, CANCELLED, FAILED,
          OPEN, RUN, FINALIZE, COMPLETE, SUSPEND, CANCEL, FAIL }

mtype status = IDLE;
byte opened, ended;

#define ACTIVE (status == INITIALIZING || status == RUNNING || status == FINALIZING)

inline observe() { say(status); printf(" %d %d", opened, ended) }

inline check() { CLAIM(each_activation_ends_once, R1, opened == ended + ACTIVE) }

inline end_as(how) { status = how; ended++ }

active proctype machine() {
  do
  :: atomic { !ACTIVE && opened < MOST -> STEP(OPEN, 0, status = INITIALIZING; opened++) }
  :: atomic { status == INITIALIZING || status == FINALIZING -> STEP(RUN, 0, status = RUNNING) }
  :: atomic { status == RUNNING -> STEP(FINALIZE, 0, status = FINALIZING) }
  :: atomic { status == FINALIZING -> STEP(COMPLETE, 0, end_as(COMPLETED)) }
  :: atomic { ACTIVE -> STEP(SUSPEND, 0, end_as(SUSPENDED)) }
  :: atomic { ACTIVE -> STEP(CANCEL, 0, end_as(CANCELLED)) }
  :: atomic { ACTIVE -> STEP(FAIL, 0, end_as(FAILED)) }
  :: ended == MOST -> break
  od
}

/* R1 */
ltl every_activation_ends { (<>[] (last != RUN)) -> [] (ACTIVE -> <> !ACTIVE) }
