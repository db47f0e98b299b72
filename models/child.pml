/* spec/child.md. The machine is finite. */
#include "step.h"

mtype = { DORMANT, LIVE, STOPPING, LEAVING, STOPPED, ENDED, START, RECALL, HALT, FINISH, CANCEL, LEAVE, ROUSE,
          RUN, REQUEST, RECORD_END, TOO_LATE, REPORT }

mtype phase = DORMANT;
bool recalled, has_end;

/* History, for the claims. */
byte ends;
bool is_unsaved;

#define AT_WORK (phase == LIVE || phase == STOPPING)

inline observe() { say(phase); printf(" %d %d", recalled, has_end) }

inline check() {
  CLAIM(a_child_ends_once, T5, ends <= 1);
  CLAIM(an_ended_child_does_no_work, T6, IMPLIES(AT_WORK, ends == 0));
  CLAIM(a_child_rests_only_when_saved, T6, IMPLIES(is_unsaved, AT_WORK || phase == LEAVING))
}

inline record_end() { phase = LEAVING; has_end = true; recalled = false; say(RECORD_END); ends++; is_unsaved = true }

inline cancel() {
  if
  :: AT_WORK -> say(REQUEST)
  :: phase == ENDED -> say(TOO_LATE)
  :: has_end -> skip
  :: else -> record_end()
  fi
}

inline leave() {
  if :: has_end -> phase = ENDED :: recalled -> phase = DORMANT :: else -> phase = STOPPED fi;
  recalled = false; is_unsaved = false; say(REPORT)
}

active proctype machine() {
  do
  :: atomic { phase == DORMANT || phase == STOPPED -> STEP(START, 0, phase = LIVE; say(RUN); is_unsaved = true) }
  :: atomic { AT_WORK || phase == LEAVING -> STEP(RECALL, 0, WHEN(AT_WORK, phase = STOPPING)) }
  :: atomic { AT_WORK -> STEP(HALT, 0, recalled = (phase == STOPPING); phase = LEAVING) }
  :: atomic { AT_WORK -> STEP(FINISH, 0, record_end()) }
  :: STEP(CANCEL, 0, cancel())
  :: atomic { phase == LEAVING -> STEP(LEAVE, 0, leave()) }
  :: atomic { !AT_WORK && phase != ENDED -> STEP(ROUSE, 0, WHEN(phase == STOPPED, phase = DORMANT)) }
  od
}

/* T5 */
ltl a_recorded_end_is_reached { ([]<> (last == LEAVE || phase != LEAVING)) -> [] (has_end -> <> (phase == ENDED)) }
