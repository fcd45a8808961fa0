/* IdleSet (flare/fiber/internal/sched/idle_set.h) and the edge-triggered eventfd under it, for the
 * models of the scheduler. Each statement is one access to shared memory, and memory is
 * sequentially consistent: the models check the order of the steps, and not the fences. */

byte idle;   /* IdleSet::size_ */
bool waking; /* IdleSet::waking_ */
bool edge;   /* The eventfd was written, and no poll has reported that yet. */
byte asleep; /* Workers in epoll_wait. Only the assertions read it. */

inline WakeOne() {
  if
  :: idle == 0
  :: else ->
    if
    :: atomic { !waking -> waking = true }; edge = true
    :: else
    fi
  fi
}

/* Worker::Poll(true), for a sleep that Poller::Wake ends. */
inline SleepUntilWoken() {
  asleep++;
end_asleep:
  atomic { edge -> edge = false; asleep-- };
  idle--;
  waking = false
}
