/* spec/call.md. The machine is finite. */
#include "step.h"

mtype = { WAITING, MARKED, RUNNING, ASKING, DONE, OK, FAILED, DENIED, NOT_RUN, UNKNOWN,
          APPROVAL, REPEAT, PLAN, MARK, WITHDRAW, BEGIN, FINISH, ABORT, ASK, ANSWER, SETTLE }

mtype phase = WAITING, outcome;
bool doubt, cleared, approved;

/* History, for the claims. */
bool was_cut_off, is_excused;

inline observe() {
  say(phase); printf(" %d %d %d", doubt, cleared, approved);
  if :: phase == DONE -> say(outcome) :: else -> printf(" null") fi
}

inline check() {
  CLAIM(no_rerun_without_an_excuse, H3, IMPLIES(phase == RUNNING && was_cut_off, is_excused));
  CLAIM(results_tell_the_truth, H4, IMPLIES(outcome == NOT_RUN || outcome == DENIED, !was_cut_off))
}

inline any_kind() { if :: word = ASK :: word = PLAN :: word = APPROVAL :: word = REPEAT :: word = UNKNOWN fi }

inline abort() { phase = WAITING; doubt = true; cleared = false; was_cut_off = true; is_excused = false }

inline answer(kind) {
  phase = WAITING; cleared = true; is_excused = true;
  WHEN(kind != ASK, approved = true)
}

active proctype machine() {
  do
  :: atomic { phase == WAITING ->
       if :: a = true :: !doubt || cleared -> a = false fi;
       STEP(MARK, 1, phase = MARKED; is_excused = is_excused || a) }
  :: atomic { phase == MARKED -> STEP(WITHDRAW, 0, phase = WAITING) }
  :: atomic { phase == MARKED -> STEP(BEGIN, 0, phase = RUNNING; cleared = false) }
  :: atomic { phase == RUNNING ->
       if :: word = OK :: word = FAILED :: word = UNKNOWN fi;
       STEP(FINISH, 0, phase = DONE; outcome = word) }
  :: atomic { phase == MARKED || phase == RUNNING -> STEP(ABORT, 0, abort()) }
  :: atomic { phase == RUNNING -> word = ASK; STEP(ASK, 0, phase = ASKING) }
  :: atomic { phase == WAITING ->
       if :: word = PLAN :: word = APPROVAL :: word = REPEAT :: word = UNKNOWN fi;
       STEP(ASK, 0, phase = ASKING) }
  :: atomic { phase == ASKING -> any_kind(); STEP(ANSWER, 0, answer(word)) }
  :: atomic { phase == WAITING || phase == ASKING ->
       if
       :: doubt -> word = OK; a = true
       :: doubt -> word = UNKNOWN; flag(a)
       :: !doubt -> flag(a); if :: word = OK :: word = FAILED :: word = DENIED :: word = NOT_RUN fi
       fi;
       STEP(SETTLE, 1, phase = DONE; outcome = word; cleared = false) }
  :: phase == DONE -> break
  od
}

/* H1 */
ltl every_call_gets_its_result { (<>[] (last != WITHDRAW && last != ABORT && last != ASK)) -> <> (phase == DONE) }
