/* The idle/wake protocol of one group: idle_set.h, Worker::Run and Group::CallForHelp.
 *
 * A plain thread posts tasks. A slow one may keep its worker for ever, and there is no monitor to
 * make up for a mistake. The promise: when nothing more can happen, no task waits while a worker
 * sleeps. Queues are counts here, and one lane stands for both; run_queue.pml has the detail,
 * and slow_lane.pml the tasks that a limit keeps back. */

#include "idle_set.pml"

#define WORKERS 3
#define TASKS 2

byte lane;
byte unstarted;
bool surplus = true; /* One worker may be told to park, at any time. */

inline CallForHelp() {
  if
  :: lane == 0
  :: else -> WakeOne()
  fi
}

inline MoveSomeToReady() {
  d_step { ready = ready + (lane + 1) / 2; lane = lane / 2 }
}

inline Share() {
  d_step { lane = lane + ready; ready = 0 };
  CallForHelp()
}

/* Somebody may fall asleep, and be sent a wake-up, between the look at `idle` and the poll. Then
 * this busy worker takes the wake-up that was meant for the sleeper. */
inline DoChores() {
  MoveSomeToReady();
  if
  :: idle == 0 ->
    if
    :: atomic { edge -> edge = false };
#ifndef PLANT_BusyWorkerSwallowsWakeUp
       waking = false
#endif
    :: else
    fi
  :: skip /* Somebody is idle, or it is not this worker's turn to poll. */
  fi;
  if
  :: ready > 0 && idle > 0 -> d_step { lane = lane + ready; ready = 0 }
  :: else
  fi;
  CallForHelp()
}

active [WORKERS] proctype Worker() {
  byte ready;
again:
  if
  :: atomic { _pid == 0 && surplus -> surplus = false }; /* Worker::Rest */
     Share();
     goto gone
  :: _pid == 1 -> DoChores() /* One such worker shows the race, in far fewer states than three. */
  :: skip
  fi;
  if
  :: ready == 0 -> MoveSomeToReady()
  :: else
  fi;
  if
  :: d_step { ready > 0 -> ready--; unstarted-- };
    if
    :: goto again /* A fast task. */
    :: skip ->  /* PrepareForSlowTask */
#ifndef PLANT_WokenWorkerWakesNobody
      if
      :: ready > 0 || lane > 0 -> Share()
      :: else
      fi;
#endif
      if
      :: goto again
      :: goto gone
      fi
    fi
  :: else -> /* WaitForEvents */
    idle++;
    if
#ifndef PLANT_NoSecondLook
    :: lane > 0 -> idle--
#endif
    :: else -> SleepUntilWoken()
    fi;
    goto again
  fi;
gone:
  skip
}

active proctype Poster() {
  byte posted;
  do
  :: d_step { posted < TASKS -> posted++; unstarted++; lane++ };
     CallForHelp()
  :: else -> break
  od;
  timeout -> assert(unstarted == 0 || asleep == 0)
}
