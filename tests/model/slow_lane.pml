/* The slow lane of one group: slow_lane.cc, Worker::PopSlow, Worker::Execute,
 * Supervisor::ApplyPolicy and Supervisor::KeepMoving.
 *
 * A plain thread posts the tasks of two methods, and any task may keep its worker for ever. The
 * monitor changes one method's limit and sweeps its queue. It looks once, so nothing is
 * saved by a later look. The promises:
 *
 *   - a method gets a thread only if it holds fewer than its limit then allows that task;
 *   - when nothing more can happen, no task that is admitted waits while a worker sleeps, so a
 *     method that is kept back delays no other;
 *   - no task is lost, and none runs twice.
 *
 * A queue is a set of bits, the oldest task lowest. What happens under the lane's lock is one step.
 * Drains and other groups are left out. The workers' own queues are in run_queue.pml. */

#include "idle_set.pml"

#define WORKERS 2

/* The methods. The first has tasks 1 and 2, and the other has task 4. */
#define LIMITED 0
#define OTHER 1
#define METHOD(task) ((task) == 4 -> OTHER : LIMITED)
#define ALL_TASKS 7
#define LEADER 2 /* Under a limit, this task is a leader, or alone at its place. */

#define OLDEST(queue) ((queue) & (256 - (queue)))
#define NO_LIMIT 9
#define THREADS(m) (m == LIMITED -> limit : NO_LIMIT)
#define THREADS_FOR_LEADERS(m) (THREADS(m) + 1)
#define LEADERS (limit == NO_LIMIT -> 0 : LEADER)
#define QUEUED(m) (leaders[m] | swept[m] | unswept[m])
/* Account::Admitted, as the tasks of which the oldest may have a thread. */
#define ADMITTED(m) \
  (held[m] < THREADS(m) -> QUEUED(m) : (held[m] < THREADS_FOR_LEADERS(m) -> leaders[m] : 0))
#define HAS_TURN(m) (listed[m] && ADMITTED(m) != 0)

byte limit; /* It can be 0, as threads that the lane does not know of are taken off. */
byte leaders[2], swept[2], unswept[2];
byte held[2];
bool listed[2];
bit first;      /* The method at the front of waiting_. */
bool published; /* !SlowLane::empty() */
byte fast_lane;
bool begun;

byte posted, started; /* Only the poster and the assertions read these. */

inline Publish() {
#ifdef PLANT_KeptBackMethodHidesTheNext
  published = HAS_TURN(first)
#else
  published = HAS_TURN(LIMITED) || HAS_TURN(OTHER)
#endif
}

/* Puts `m` into waiting_ or takes it out. */
inline SetListed(m, value) {
  listed[m] = value;
  first = (listed[first] -> first : listed[OTHER])
}

inline Push() {
  d_step {
    if
    :: task & LEADERS -> leaders[LIMITED] = leaders[LIMITED] | task
    :: else -> unswept[METHOD(task)] = unswept[METHOD(task)] | task
    fi;
    if
#ifdef PLANT_PushTrustsAListedMethod
    :: listed[METHOD(task)]
#else
    :: listed[METHOD(task)] && held[METHOD(task)] < THREADS(METHOD(task)) && published
#endif
    :: else -> SetListed(METHOD(task), true); Publish()
    fi;
    task = 0
  }
}

inline Pop() {
  atomic {
    if
    :: listed[1 - first] -> first = 1 - first /* The turn is over. */
    :: skip
    fi;
    d_step {
      first = (!HAS_TURN(first) && HAS_TURN(1 - first) -> 1 - first : first);
      if
      :: HAS_TURN(first) ->
#ifdef PLANT_AnyTaskPassesAsALeader
        task = OLDEST(QUEUED(first));
#else
        task = OLDEST(ADMITTED(first));
#endif
        assert(held[first] < (task == LEADER -> THREADS_FOR_LEADERS(first) : THREADS(first)));
        held[first]++;
        leaders[first] = leaders[first] & ~task;
        swept[first] = swept[first] & ~task;
        unswept[first] = unswept[first] & ~task;
        SetListed(first, QUEUED(first) != 0);
        Publish()
      :: else
      fi
    }
  }
}

inline Release() {
  d_step {
    held[METHOD(task)]--;
#ifndef PLANT_ReleasePublishesNothing
    if
    :: held[METHOD(task)] + 1 >= THREADS(METHOD(task)) -> Publish()
    :: else
    fi;
#endif
    task = 0
  }
}

inline CallForHelp() {
  if
  :: fast_lane != 0 || published -> WakeOne()
  :: else
  fi
}

inline Start() {
  d_step { assert((started & task) == 0); started = started | task }
}

inline WaitForEvents() {
#ifdef PLANT_NoFenceBeforeSleep
  work = fast_lane != 0 || published; /* The load passes the store. */
  idle++;
#else
  idle++;
  work = fast_lane != 0 || published;
#endif
  if
  :: d_step { work -> work = false; idle-- }
  :: else -> SleepUntilWoken()
  fi
}

active [WORKERS] proctype Worker() {
  byte task;
  bool work;
  do
  :: d_step { fast_lane != 0 -> task = OLDEST(fast_lane); fast_lane = fast_lane - task };
    if
    :: d_step { Start(); task = 0 } /* Discard */
    :: Push() /* As for any fast task of a restricted method. This wakes nobody. */
    fi
  :: published || fast_lane == 0 ->
    if
    :: published -> Pop()
    :: else
    fi;
    if
    :: task == 0 -> WaitForEvents()
    :: else ->
      Start();
      CallForHelp(); /* PrepareForSlowTask */
      if
      :: Release()
      :: task = 0; break /* It blocks for ever. */
      fi
    fi
  od
}

active proctype Poster() {
  byte task;
  begun;
  do
  :: atomic {
       if
       :: (posted & 1) == 0 -> task = 1
       :: (posted & 3) == 1 -> task = 2
       :: (posted & 4) == 0 -> task = 4
       fi;
       posted = posted | task;
       Push()
     };
     CallForHelp()
  :: posted == ALL_TASKS -> break
  od
}

inline SetLimits() {
  atomic {
    if
    :: limit = 0
    :: limit = 1
    :: limit = NO_LIMIT
    fi;
#ifndef PLANT_NewLimitIsNotPublished
    Publish()
#endif
  }
}

/* Between its two steps the lock is free, and the tasks in `cut` are in no queue. It asks one task,
 * as if kSweptAtOnce were 1. */
inline SweepAccount() {
  d_step {
    listed[LIMITED] -> cut = unswept[LIMITED];
#ifndef PLANT_SweepLeavesTasksQueued
    unswept[LIMITED] = 0;
#endif
    Publish()
  };
  atomic {
    if
    :: expired = OLDEST(cut)
    :: OLDEST(cut) & LEADERS -> leaders[LIMITED] = leaders[LIMITED] | OLDEST(cut)
    :: !(OLDEST(cut) & LEADERS) -> swept[LIMITED] = swept[LIMITED] | OLDEST(cut)
    fi;
    d_step {
      cut = cut - OLDEST(cut);
      if
      :: cut == 0 -> cut = swept[LIMITED]; swept[LIMITED] = 0
      :: else
      fi;
#ifdef PLANT_SweepDropsNewTasks
      unswept[LIMITED] = cut;
#else
      unswept[LIMITED] = unswept[LIMITED] | cut;
#endif
      cut = 0;
#ifdef PLANT_SweepDoesNotEnlistAgain
      SetListed(LIMITED, listed[LIMITED] && QUEUED(LIMITED) != 0);
#else
      SetListed(LIMITED, QUEUED(LIMITED) != 0);
#endif
      Publish()
    }
  };
  d_step { fast_lane = fast_lane | expired; expired = 0 }
}

active proctype Monitor() {
  byte cut, expired;
  atomic { /* What an earlier look left. */
    if
    :: limit = 0
    :: limit = 1
    :: limit = NO_LIMIT
    fi;
    begun = true
  };
  if
  :: SetLimits();
    if
    :: SweepAccount()
    :: skip
    fi;
#ifndef PLANT_MonitorCallsNoHelp
    CallForHelp()
#endif
  :: skip
  fi;
  timeout;
  assert((started | fast_lane | QUEUED(LIMITED) | QUEUED(OTHER)) == ALL_TASKS);
  assert(asleep == 0 || (fast_lane | ADMITTED(LIMITED)) == 0);
  assert(asleep == 0 || QUEUED(OTHER) == 0)
}
