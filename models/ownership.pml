/* spec/ownership.md. Bounds: tokens 0..3, leases 0..2, times 0..3. */
#define MOST 3
#define HORIZON 3 /* no lease ends later */
#define WITHIN_BOUNDS (token <= MOST)
#include "step.h"

mtype = { FREE, LOCKED, LEASED, ACQUIRE, RENEW, SAVE, RELEASE, ADDRESS, DIE, TICK, LAST_TICK,
          GRANT, REFUSE_BUSY, REFUSE_EXISTS, REFUSE_UNKNOWN, FENCE, REACH, DISOWN }

mtype phase = FREE;
byte token, expires;

/* History, for the claims. */
byte owners, highest_lost;

#define HOLDS(t) (phase != FREE && t == token)

inline observe() {
  say(phase); printf(" %d", token);
  say_number_if(phase != FREE, token); say_number_if(phase == LEASED, expires)
}

inline check() {
  CLAIM(at_most_one_owner, O1, owners <= 1);
  CLAIM(a_lost_token_never_holds_again, O2, IMPLIES(phase != FREE, token > highest_lost))
}

inline grant(floor, lease, time) {
  say(GRANT); owners++;
  token = HIGHER(token, floor) + 1;
  if :: lease > 0 -> phase = LEASED; expires = time + lease :: else -> phase = LOCKED fi
}

inline acquire(create, exists, floor, lease, time) {
  if
  :: phase != FREE -> say(REFUSE_BUSY)
  :: phase == FREE && create && exists -> say(REFUSE_EXISTS)
  :: phase == FREE && !create && !exists -> say(REFUSE_UNKNOWN)
  :: else -> grant(floor, lease, time)
  fi
}

inline renew(holder, later) {
  if
  :: HOLDS(holder) -> WHEN(phase == LEASED, expires = HIGHER(expires, later))
  :: else -> say(FENCE)
  fi
}

inline disown() { phase = FREE; expires = 0; say(DISOWN); owners--; highest_lost = token }

inline tick(time) {
  WHEN(time == HORIZON, last = LAST_TICK);
  WHEN(phase == LEASED && time >= expires, disown())
}

active proctype machine() {
end:
  do
  :: atomic { WITHIN_BOUNDS ->
       if
       :: flag(a); flag(b); flag(c); select(d : 0 .. 2); flag(e); STEP(ACQUIRE, 5, acquire(a, b, c, d, e))
       :: select(a : 0 .. MOST); select(b : 0 .. HORIZON); STEP(RENEW, 2, renew(a, b))
       :: select(a : 0 .. MOST); STEP(SAVE, 1, WHEN(!HOLDS(a), say(FENCE)))
       :: select(a : 0 .. MOST); STEP(RELEASE, 1, WHEN(HOLDS(a), disown()))
       :: select(a : 0 .. MOST); flag(b); STEP(ADDRESS, 2, WHEN(HOLDS(a) && b, say(REACH)))
       :: STEP(DIE, 0, WHEN(phase == LOCKED, disown()))
       :: select(a : 0 .. HORIZON); STEP(TICK, 1, tick(a))
       fi;
       skip }
  od
}

/* O3 */
ltl a_dead_owner_loses_its_lock { ([]<> (last == DIE)) -> [] (phase == LOCKED -> <> (phase == FREE)) }
/* O3 */
ltl a_lease_runs_out { ([]<> (last == LAST_TICK)) -> [] (phase == LEASED -> <> (phase == FREE)) }
