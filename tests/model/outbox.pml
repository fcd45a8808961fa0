/* The write hand-off of a connection: flare/io/internal/outbox.h, and Connection::Perform and
 * WriteAll, which obey it.
 *
 * Threads add bytes, the socket has room for one, the peer reads when it likes, and the strand may
 * close the connection. The promises: one thread writes at a time, and never to a closed socket;
 * when nothing more can happen, every byte was sent, or else the socket was closed, once.
 *
 * Each function of Outbox is one step, as it holds the lock throughout. */

#define ADDERS 2
#define ADDS 2 /* By each. */
#define MAX_CORKED 2

mtype = { kIdle, kWriting, kWritingAndWritable, kBlocked };

mtype state = kIdle;
bool corked, closed;
byte waiting;

bool watches_writable;
bool may_close = true;
bool socket_full;
bool event; /* EPOLLOUT, which the strand has yet to handle. */

byte unsent, writers, closes; /* Only the assertions read these. */

inline ClaimLocked() {
  if
  :: state == kIdle && waiting > 0 -> state = kWriting; write = true; writers++
  :: else
  fi
}

inline Take() {
  d_step {
    assert(writers == 1);
#ifdef PLANT_EventDuringWriteIsForgotten
    blocked = was_full;
#else
    blocked = was_full && state != kWritingAndWritable;
#endif
    state = kIdle;
    write = false;
    if
    :: closed -> must_close = true
#ifdef PLANT_WriterDoesNotLookAgain
    :: !closed && wrote && batch == 0
#endif
    :: else ->
      batch = batch + waiting;
      waiting = 0;
      if
      :: batch == 0
      :: batch > 0 && blocked -> waiting = batch; state = kBlocked
      :: else -> state = kWriting; write = true
      fi
    fi;
    if
    :: !write -> writers--; batch = 0
    :: else
    fi;
    wrote = write;
    was_full = false;
    blocked = false
  }
}

inline WriteAllIfTold() {
  do
  :: !write -> break
  :: write ->
    Take();
    if
    :: write ->
      d_step { /* WriteSome */
        assert(closes == 0);
        if
        :: socket_full -> was_full = true
        :: else -> socket_full = true; batch--; unsent--
        fi
      };
      if
      :: was_full && !watches_writable -> /* Rewatch reports a socket that has drained already. */
        d_step { watches_writable = true; event = !socket_full }
      :: else
      fi
    :: must_close -> d_step { closes++; must_close = false }
    :: else
    fi
  od
}

#define WRITER_STATE byte batch; bool write, wrote, was_full, blocked, must_close

active [ADDERS] proctype Adder() {
  WRITER_STATE;
  byte adds;
  bool cork;
  do
  :: d_step { /* Add */
       adds < ADDS -> adds++;
       if
       :: closed
       :: else ->
         waiting++;
         unsent++;
         if
         :: state != kIdle
         :: state == kIdle && waiting >= MAX_CORKED -> ClaimLocked()
         :: else -> cork = cork || !corked; corked = true
         fi
       fi
     };
     WriteAllIfTold()
  :: d_step { /* Seize. Where that fails, a write with loans is an Add. */
       adds < ADDS && !closed && state == kIdle -> adds++;
       state = kWriting;
       write = true;
       writers++;
       batch = waiting + 1;
       waiting = 0;
       unsent++
     };
     d_step { /* It sends what it can, and does not report a full socket. */
       assert(closes == 0);
       if
       :: socket_full
       :: else -> socket_full = true; batch--; unsent--
       fi
     };
     WriteAllIfTold()
  :: d_step { cork -> cork = false; corked = false; ClaimLocked() }; /* Uncork */
     WriteAllIfTold()
  :: adds == ADDS && !cork -> break
  od
}

active proctype Strand() {
  WRITER_STATE;
end:
  do
  :: d_step { event -> event = false };
     d_step { /* OnWritable */
       if
       :: state == kWriting -> state = kWritingAndWritable
       :: state == kBlocked -> state = kIdle
       :: else
       fi;
       ClaimLocked()
     };
     WriteAllIfTold()
  :: d_step { unsent > 0 && state == kIdle && waiting > 0 && corked -> ClaimLocked() }; /* Hurry */
     WriteAllIfTold()
  :: d_step { /* Close. It may come at any time, but must not be what ends a wait. */
       !closed && may_close -> closed = true;
       waiting = 0;
       must_close = state == kIdle || state == kBlocked
     };
     closes = closes + must_close;
     break
  od
}

active proctype Peer() {
  do
  :: d_step { socket_full -> socket_full = false; event = event || watches_writable }
  :: d_step { may_close -> may_close = false }
  :: timeout -> break
  od;
  assert(closed && closes == 1 || !closed && unsent == 0)
}
