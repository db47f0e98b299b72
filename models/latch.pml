/* spec/latch.md. Bounds: 3 model calls. */
#define MOST 3
#include "step.h"

mtype = { RESERVE, COUNT, VOTE, TALLY, KEEP_REASON }

bool latched;
byte calls, in_flight;

/* History, for the claims. */
byte reasons, tallied, calls_at_latch;

inline observe() { printf(" %d %d %d", latched, calls, in_flight) }

inline check() {
  CLAIM(the_first_reason_is_kept, S1, reasons == latched);
  CLAIM(no_call_starts_after_the_latch, S1, IMPLIES(latched, calls == calls_at_latch));
  CLAIM(every_ended_call_is_tallied, S2, tallied + in_flight == calls)
}

active proctype machine() {
  do
  :: atomic { !latched && calls < MOST -> STEP(RESERVE, 0, calls++; in_flight++) }
  :: atomic { in_flight > 0 -> STEP(COUNT, 0, in_flight--; say(TALLY); tallied++) }
  :: STEP(VOTE, 0, WHEN(!latched, latched = true; say(KEEP_REASON); reasons++; calls_at_latch = calls))
  od
}

/* S2 */
ltl the_tally_catches_up { ((<> latched) && []<> (last == COUNT || in_flight == 0)) -> <>[] (tallied == calls) }
