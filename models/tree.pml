/* spec/tree.md: a root (0), two children (1, 2) and a grandchild (3, under 1).
 * Bounds: 2 requests, to the root or the first child. Nodes 1 and 3 are made, and may end, at any
 * time; node 2 is there from the start, and ends only when torn down. What is passed down arrives
 * late and in any order. The edges of this model are not compared with the code's.
 */
#include "step.h"

#define NODES 4
#define PARENT(n) (n == 3 -> 1 : 0)

/* A mode is a set of bits: after-model, after-tools, and one for the interrupt. So is the mail
 * that is on its way to a node: bit m for "inherit mode m", and bit 0 for "tear down". */
#define INTERRUPT 4
#define IMMEDIATE 7
#define TEAR_DOWN 0

mtype = { UNBORN, LIVE, ENDED }

mtype life[NODES] = UNBORN;
byte mode[NODES], mail[NODES];
bool recursive[NODES], armed[NODES], torn_down[NODES], in_grace[NODES], grace_over[NODES];
byte requests;

/* History, for the claims. */
byte interrupts[NODES], asked_of_root, asked_recursively;
bool root_had_a_deadline, is_level = true;

byte n, m, before, after, child;

#define INTERRUPTED(n) (mode[n] >= INTERRUPT)
#define INHERITANCE(n) (recursive[n] -> (INTERRUPTED(n) -> IMMEDIATE : mode[n]) : 0)
#define HAS_LIVE_DESCENDANTS(n) (n == 0 && (life[1] == LIVE || life[2] == LIVE) || n <= 1 && life[3] == LIVE)
#define KEEPS_UP(n, with) (life[n] != LIVE || (INHERITANCE(with) & ~mode[n]) == 0)
#define ALL_KEEP_UP (KEEPS_UP(1, 0) && KEEPS_UP(2, 0) && KEEPS_UP(3, 0) && KEEPS_UP(3, 1))
#define NO_MAIL (mail[1] == 0 && mail[2] == 0 && mail[3] == 0)

inline check() {
  CLAIM(plain_requests_are_invisible, T1, IMPLIES(!asked_recursively, mode[2] == 0 && mode[3] == 0));
  CLAIM(descendants_keep_up, T2, IMPLIES(NO_MAIL, ALL_KEEP_UP));
  CLAIM(nothing_flows_up, T5, IMPLIES(!asked_of_root, mode[0] == 0 && mode[2] == 0 && !torn_down[1]));
  CLAIM(an_inherited_interrupt_starts_no_grace, T4, !in_grace[2] && !in_grace[3]);
  for (n : 0 .. NODES - 1) { CLAIM(each_node_is_interrupted_once, C6, interrupts[n] == INTERRUPTED(n)) }
  is_level = ALL_KEEP_UP;
  n = 0; m = 0; before = 0; after = 0; child = 0
}

inline pass_down(message) {
  for (child : 1 .. NODES - 1) {
    WHEN(PARENT(child) == n && life[child] != UNBORN, mail[child] = mail[child] | (1 << message))
  }
}

inline strengthen(more, recursion, is_inherited) {
  before = INHERITANCE(n);
  WHEN(!INTERRUPTED(n) && more >= INTERRUPT, interrupts[n]++);
  mode[n] = mode[n] | more;
  recursive[n] = recursive[n] || recursion;
  after = INHERITANCE(n);
  WHEN(after != before, pass_down(after));
  WHEN(after == IMMEDIATE && before != IMMEDIATE && !is_inherited, in_grace[n] = true);
  WHEN(INTERRUPTED(n) && !recursive[n], pass_down(TEAR_DOWN))
}

inline request(recursion, has_timeout) {
  requests++;
  asked_of_root = asked_of_root || n == 0;
  asked_recursively = asked_recursively || recursion;
  WHEN(has_timeout && !INTERRUPTED(n), armed[n] = true; root_had_a_deadline = root_had_a_deadline || n == 0);
  strengthen(m, recursion, false)
}

inline receive() {
  mail[n] = mail[n] & ~(1 << m);
  if
  :: m == TEAR_DOWN -> WHEN(!torn_down[n], torn_down[n] = true; pass_down(TEAR_DOWN))
  :: life[n] == ENDED -> pass_down(m)
  :: else -> strengthen(m, true, m == IMMEDIATE)
  fi
}

/* A child made under a plain interrupt is torn down, as those made before it were. */
inline be_born() {
  life[n] = LIVE;
  m = INHERITANCE(PARENT(n));
  WHEN(m != 0, strengthen(m, true, true));
  torn_down[n] = torn_down[PARENT(n)] || grace_over[PARENT(n)] || INTERRUPTED(PARENT(n)) && m == 0
}

inline end_node() { life[n] = ENDED; armed[n] = false; in_grace[n] = false }

#define DO(condition, node, body) :: d_step { condition -> n = node; body; check() }

#define MAIL(node, message) DO(mail[node] & (1 << message), node, m = message; receive())
#define ANY_MAIL(node) MAIL(node, TEAR_DOWN) MAIL(node, 1) MAIL(node, 2) MAIL(node, 3) MAIL(node, IMMEDIATE)
#define TIMERS(node) \
  DO(armed[node], node, armed[n] = false; strengthen(INTERRUPT, false, false)) \
  DO(in_grace[node], node, in_grace[n] = false; grace_over[n] = true; pass_down(TEAR_DOWN))
#define IS_DUE(node) \
  (life[node] == LIVE && (node == 0 -> INTERRUPTED(0) : torn_down[node]) && !HAS_LIVE_DESCENDANTS(node))
#define MUST_END(node) DO(IS_DUE(node), node, end_node())

/* Mail, timers and due ends are sure to come. Nothing else is, so all may stop when none is left. */
#define IS_OWED (!NO_MAIL || armed[0] || armed[1] || in_grace[0] || in_grace[1] \
                 || IS_DUE(0) || IS_DUE(1) || IS_DUE(2) || IS_DUE(3))

#define CHILD(node) \
  ANY_MAIL(node) MUST_END(node) \
  DO(life[node] == UNBORN && life[PARENT(node)] == LIVE, node, be_born()) \
  DO(life[node] == LIVE, node, end_node())

active proctype tree() {
  d_step { life[0] = LIVE; life[2] = LIVE };
  do
  TIMERS(0) TIMERS(1) MUST_END(0)
  CHILD(1) CHILD(3) ANY_MAIL(2) MUST_END(2)
  :: atomic { requests < 2 && life[0] == LIVE ->
       if :: n = 0 :: life[1] == LIVE -> n = 1 fi;
       if :: m = IMMEDIATE :: m = 1; flag(b) :: m = 2 fi;
       flag(a);
       d_step { request(a, b); a = 0; b = 0; check() } }
  :: !IS_OWED -> break
  od
}

/* C4 */
ltl a_deadline_ends_the_root { [] (root_had_a_deadline -> <> (life[0] == ENDED)) }
/* T2 */
ltl recursion_reaches_every_child { <>[] is_level }
