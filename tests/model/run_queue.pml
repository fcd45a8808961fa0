/* The run queues of one group, with stealing and take-over: task_queue.h, Group::Steal,
 * Worker::Post, Worker::Execute, Worker::TakeOver and Worker::ShareIfTakenOver.
 *
 * A task that has proved fast posts others, which wakes nobody, and then may block after all. The
 * promises: no task runs twice, and when nothing more can happen, no task waits while a worker
 * sleeps. The monitor looks at each stint once, so nothing is saved by a later look.
 *
 * A queue is a set of bits, the oldest task lowest. What happens under its lock is one step, and a
 * move is two, between which the tasks are in neither queue. Corked output moves as `ready` does.
 * The slow lane keeps nothing back here: slow_lane.pml has its limits. */

#include "idle_set.pml"

#define WORKERS 2
#define TASKS 3
#define OLDEST(queue) ((queue) & (256 - (queue)))
/* Of three tasks the older two, and of fewer the oldest. */
#define OLDER_HALF(queue) ((queue) == 7 -> 3 : OLDEST(queue))

byte ready[WORKERS];
byte fast_lane = 1; /* The first task. */
byte slow_lane;
byte stint[WORKERS]; /* A stint is named after its task. */
byte taken_over[WORKERS];
byte posted = 1;
byte started;

inline MoveSome(from, to) {
  d_step { moving = OLDER_HALF(from); from = from - moving };
  d_step { to = to | moving; moving = 0 }
}

inline Pop(queue) {
  d_step { task = OLDEST(queue); queue = queue - task }
}

inline CallForHelp() {
  if
  :: fast_lane != 0 -> WakeOne()
  :: else ->
    if
    :: slow_lane != 0 -> WakeOne()
    :: else
    fi
  fi
}

inline Share(worker) {
  d_step { moving = ready[worker]; ready[worker] = 0 };
  d_step { fast_lane = fast_lane | moving; moving = 0 };
  CallForHelp()
}

inline Push(queue) {
  d_step { posted < (1 << TASKS) - 1 -> queue = queue | (posted + 1); posted = 2 * posted + 1 }
}

inline Post() {
  if
  :: Push(slow_lane)
  :: atomic { lazy && posted < (1 << TASKS) - 1 -> Push(ready[_pid]) }
  :: atomic { !lazy && posted < (1 << TASKS) - 1 -> Push(fast_lane) }
  fi;
  if
  :: !lazy -> CallForHelp()
#ifndef PLANT_PostIgnoresTakeOver
  :: lazy && taken_over[_pid] == stint[_pid] -> lazy = false; Share(_pid)
#endif
  :: else
  fi
}

/* Worker::Execute sends a task of a restricted method to the slow lane, and wakes nobody. */
inline PopReady() {
  Pop(ready[_pid]);
  if
  :: d_step { task != 0 -> slow_lane = slow_lane | task; task = 0 }; goto again
  :: skip
  fi
}

inline FindWork() {
  if
  :: slow_lane != 0 -> /* It is slow work's turn. */
    Pop(slow_lane);
    if
    :: task == 0 -> goto again
    :: else
    fi
  :: ready[_pid] == 0 -> MoveSome(fast_lane, ready[_pid]); PopReady()
  :: ready[_pid] != 0 -> PopReady()
  fi;
  if
  :: task == 0 -> Pop(slow_lane)
  :: else
  fi;
  if
  :: task == 0 -> MoveSome(ready[1 - _pid], ready[_pid]); PopReady()
  :: else
  fi
}

active [WORKERS] proctype Worker() {
  byte task, moving;
  bool lazy;
again:
  FindWork();
  if
  :: task == 0 ->
    idle++;
    if
    :: fast_lane != 0 || slow_lane != 0 -> idle--
    :: else -> SleepUntilWoken()
    fi;
    goto again
  :: else
  fi;
  if
  :: lazy = true
  :: ready[_pid] == 0 && fast_lane == 0 && slow_lane == 0 /* PrepareForSlowTask */
  :: ready[_pid] != 0 || fast_lane != 0 || slow_lane != 0 -> Share(_pid)
  fi;
  d_step { assert((started & task) == 0); started = started | task; stint[_pid] = task; task = 0 };
  do
  :: Post()
  :: d_step { stint[_pid] = 0; lazy = false }; goto again
  :: lazy -> lazy = false; taken_over[_pid] = stint[_pid]; Share(_pid) /* BeginBlock */
  :: lazy = false; break /* It blocks for ever. */
  od
}

active proctype Monitor() {
  byte worker, seen, moving;
  do
  :: if
     :: d_step { stint[0] != 0 && stint[0] != taken_over[0] -> worker = 0; seen = stint[0] }
     :: d_step { stint[1] != 0 && stint[1] != taken_over[1] -> worker = 1; seen = stint[1] }
     fi;
#ifdef PLANT_TakeOverMarksLast
     Share(worker);
     d_step { taken_over[worker] = seen; seen = 0; worker = 0 }
#else
     d_step { taken_over[worker] = seen; seen = 0 };
     Share(worker);
     worker = 0
#endif
  :: timeout -> break
  od;
  assert(started == posted || asleep == 0)
}
