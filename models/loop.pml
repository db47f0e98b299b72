/* The core of spec/loop.md. Bounds: 2 iterations, 3 rounds, 0..3 or 63..65 receipts. */
#define ITERATIONS 2
#define ROUNDS 3
#define MAX_RECEIPTS 64
#define WITHIN_BOUNDS (receipts <= 3 || receipts >= MAX_RECEIPTS - 1)
#include "step.h"

mtype = { ABSENT, RUNNING, FINALIZING, COMPLETED, STOPPED, BUDGET_EXHAUSTED,
          START, UPDATE, STOP, ROUND, FRESH_ROUND, ANSWER, RESUME, COMPLETE, ACCEPT, OPEN, ADMIT }

mtype status = ABSENT;
bool current, waits, stop_requested;
byte control, applied, objective, admitted, started, completed, rounds;
byte max_iterations, max_rounds, receipts;

#define LIVE (status == RUNNING || status == FINALIZING)
#define IS_OPEN (started > completed)
#define STALE(same, revision) (!same || revision != control)
#define LAST_STATUS (waits -> BUDGET_EXHAUSTED : FINALIZING)

#define REFUSE(condition, code) :: (condition) -> printf(code)

inline observe() {
  say(status);
  printf(" %d %d %d %d %d %d %d", current, control, applied, objective, admitted, waits, stop_requested);
  printf(" %d %d %d %d %d %d", started, completed, rounds, max_iterations, max_rounds, receipts)
}

inline check() {
  CLAIM(applied_is_within_control, L4, applied <= control);
  CLAIM(iterations_are_ordered, L4, completed <= started && started <= completed + 1 && started <= max_iterations);
  CLAIM(rounds_are_within_bounds, L4, started <= rounds && rounds <= max_rounds && max_rounds <= ROUNDS);
  CLAIM(a_stop_discards_the_objective, L5, IMPLIES(stop_requested, !waits && applied == control));
  CLAIM(the_last_receipt_is_for_a_stop, L7, receipts <= MAX_RECEIPTS + stop_requested);
  CLAIM(a_live_loop_is_current, L10, IMPLIES(LIVE, current))
}

inline accept() { receipts++; say(ACCEPT) }

inline begin_generation(iterations, total, spent) {
  status = RUNNING; current = true; waits = false; stop_requested = false;
  control = 1; applied = 0; objective = 1; admitted = 0; started = 0; completed = 0;
  rounds = spent; max_iterations = iterations; max_rounds = total; receipts = 0
}

inline start(same, revision, iterations, total, spent, iteration_ceiling, round_ceiling) {
  if
  REFUSE(STALE(same, revision), " stale_generation_or_revision")
  REFUSE(current, " generation_already_started_this_activation")
  REFUSE(LIVE, " prior_generation_not_retired")
  REFUSE(iterations < 1 || iterations > iteration_ceiling || total > round_ceiling
         || spent + iterations > total, " host_or_remaining_budget_exceeded")
  :: else -> begin_generation(iterations, total, spent); accept()
  fi
}

#define COMMON_REFUSALS(is_limited, same, revision) \
  REFUSE(is_limited && receipts >= MAX_RECEIPTS, " operation_limit_exhausted") \
  REFUSE(status == ABSENT, " loop_absent") \
  REFUSE(STALE(same, revision), " stale_generation_or_revision") \
  REFUSE(!current, " generation_not_current_activation") \
  REFUSE(status != RUNNING, " generation_not_running")

inline update(same, revision, iterations, total, names_objective, differs) {
  if
  COMMON_REFUSALS(true, same, revision)
  REFUSE(stop_requested, " stop_is_terminal")
  REFUSE(names_objective && waits, " objective_update_pending")
  REFUSE(iterations > max_iterations || total > max_rounds || iterations < started || total < rounds
         || iterations < 1 || iterations > total, " bounds_may_only_tighten_without_reset")
  REFUSE((waits || differs) && (started >= iterations || rounds + IS_OPEN >= total),
         " no_budget_for_new_objective")
  :: else ->
     control++; max_iterations = iterations; max_rounds = total; waits = waits || differs;
     WHEN(!waits && started > 0, applied = control);
     accept()
  fi
}

inline stop(same, revision) {
  if
  COMMON_REFUSALS(stop_requested, same, revision)
  :: else ->
     WHEN(!stop_requested, control++);
     stop_requested = true; waits = false; applied = control;
     accept()
  fi
}

inline open_iteration() {
  started++; objective = objective + waits; waits = false; admitted = objective; applied = control;
  say(OPEN)
}

inline next_round(host_stopped, again) {
  if
  :: host_stopped || stop_requested -> status = STOPPED
  :: again && IS_OPEN -> say(ADMIT)
  :: rounds >= max_rounds -> status = BUDGET_EXHAUSTED
  :: IS_OPEN -> rounds++; say(ADMIT)
  :: started < max_iterations -> open_iteration(); rounds++; say(ADMIT)
  :: else -> status = LAST_STATUS
  fi
}

inline answer(host_stopped) {
  if
  :: host_stopped || stop_requested -> status = STOPPED
  :: !IS_OPEN || started < max_iterations
  :: else -> status = LAST_STATUS
  fi;
  completed = started
}

inline resume(iteration_ceiling, round_ceiling) {
  current = LIVE;
  if
  :: LIVE ->
     max_iterations = HIGHER(started, LOWER(max_iterations, iteration_ceiling));
     max_rounds = HIGHER(HIGHER(rounds, max_iterations), LOWER(max_rounds, round_ceiling))
  :: else
  fi
}

inline complete() { WHEN(status == FINALIZING, status = COMPLETED) }

/* The fields of commands. Where any bounds would be refused, one pair stands for all. */
inline fresh() { a = true; b = control }
inline stale() { if :: a = true; b = control + 1 :: a = false; b = control fi }
inline bounds(all_of_them) {
  if
  :: all_of_them -> select(c : 0 .. 3); select(d : 1 .. 4)
  :: else -> c = 1; d = ROUNDS
  fi
}

active proctype machine() {
  if
  :: skip
  :: d_step { /* as after a start and 62 updates */
       begin_generation(ITERATIONS, ROUNDS, 0); control = MAX_RECEIPTS - 1; receipts = control }
  fi;
end:
  do
  :: atomic { WITHIN_BOUNDS ->
       if
       :: if :: stale(); bounds(false) :: fresh(); bounds(!current); flag(e) fi;
          f = ITERATIONS; g = ROUNDS;
          STEP(START, 7, start(a, b, c, d, e, f, g))
       :: if
          :: stale(); c = max_iterations; d = max_rounds
          :: fresh(); bounds(status == RUNNING); if :: skip :: e = true; flag(f) fi
          fi;
          STEP(UPDATE, 6, update(a, b, c, d, e, f))
       :: if :: stale() :: fresh() fi; STEP(STOP, 2, stop(a, b))
       :: flag(a); flag(b);
          STEP(ROUND, 2, WHEN(!b, last = FRESH_ROUND); WHEN(status == RUNNING, next_round(a, b)))
       :: flag(a); STEP(ANSWER, 1, WHEN(status == RUNNING, answer(a)))
       :: if :: a = 1 :: a = ITERATIONS fi; if :: b = 1 :: b = ROUNDS fi; STEP(RESUME, 2, resume(a, b))
       :: STEP(COMPLETE, 0, complete())
       fi;
       skip }
  od
}

/* L6 */
ltl a_running_loop_ends { ([]<> (last == FRESH_ROUND)) -> [] (status == RUNNING -> <> (status != RUNNING)) }
