/* What every machine's model shares. See README.md.
 *
 * A model defines `observe()`, which prints its observable fields, and `check()`, which holds its
 * safety claims. Its process picks an event's fields into `word` and `a`..`g`, and calls STEP.
 * Inside a STEP, an `if` takes its first true branch, so it can spell "the first row that fits".
 */

mtype last; /* the latest event, for the liveness claims */
mtype word; /* the event's first field, if that is a name */
int a, b, c, d, e, f, g;

#define CLAIM(name, rule, condition) assert(condition)
#define IMPLIES(p, q) (!(p) || (q))
#define LOWER(x, y) ((x) < (y) -> (x) : (y))
#define HIGHER(x, y) ((x) > (y) -> (x) : (y))
#define WHEN(condition, body) if :: (condition) -> body :: else fi

inline flag(x) { if :: x = false :: x = true fi }

#ifdef EDGES
/* A verifier's printf cannot spell an mtype, and Spin 6.5 rejects printm inside a d_step. */
mtype spoken;
inline say(name) { printf(" "); spoken = name; c_code { printm(now.spoken, 0); }; assert(spoken != 0); spoken = 0 }
#else
inline say(name) { printf(" %e", name) }
#endif

inline say_number_if(known, number) { if :: known -> printf(" %d", number) :: else -> printf(" null") fi }

#define NO_NUMBER (-99) /* for `a` or `b`, if the field is null */

inline say_fields(count) {
  WHEN(word != 0, say(word));
  WHEN(count > 0, say_number_if(a != NO_NUMBER, a)); WHEN(count > 1, say_number_if(b != NO_NUMBER, b));
  WHEN(count > 2, printf(" %d", c)); WHEN(count > 3, printf(" %d", d));
  WHEN(count > 4, printf(" %d", e)); WHEN(count > 5, printf(" %d", f));
  WHEN(count > 6, printf(" %d", g))
}

/* Listing edges needs no history, and keeping it would list each edge many times. */
#ifdef EDGES
#define FORGET last = 0
#else
#define FORGET skip
#endif

#ifndef WITHIN_BOUNDS
#define WITHIN_BOUNDS true
#endif

/* One indivisible step, printed as: edge BEFORE | EVENT FIELDS | EFFECTS | AFTER */
#define STEP(event, count, body) d_step { \
  printf("edge"); observe(); printf(" |"); say(event); say_fields(count); printf(" |"); \
  last = event; body; printf(" |"); observe(); \
  WHEN(!(WITHIN_BOUNDS), printf(" | beyond")); printf("\n"); \
  check(); FORGET; word = 0; a = 0; b = 0; c = 0; d = 0; e = 0; f = 0; g = 0 }
