// Tells a queue from mere slowness, by how a method's calls pile up.
//
// A queue inside a handler cannot be seen, and a slow call looks just like one that waits in it.
// But as calls pile up in front of a bottleneck, three things are true at once: the pile goes on
// growing, the typical call gets slower by as much as the pile implies, and no more calls end each
// second. Each kind of harmless slowness lacks one of them:
//
//   a burst, a closed loop                       the pile does not go on growing
//   long polls, alone or among quick calls       the calls that end are not those that waited
//   calls that are released together             they end in waves, and not at a steady pace
//   a dependency that turns slow and keeps up    more calls end each second, as the pile grows
//
// A *surge* is the time for which the pile has been growing. Its later half is compared with its
// earlier one, so a steep surge is judged soon, and a slight one when it stands out from chance.
#pragma once

#include <chrono>
#include <cstddef>
#include <optional>
#include <vector>

namespace flare::internal {

using Seconds = std::chrono::duration<double>;

// What a method's calls did for a while. The *pile* is its calls in flight.
struct Round {
  double rate() const { return ended / length.count(); }
  double growth() const { return pile_after - pile_before; }

  Seconds length{};
  double pile_before = 0;
  double pile_after = 0;
  double pile = 0;  // On average.
  double ended = 0;
  Seconds latency{};  // The median, of those that ended.
  bool wave = false;  // Whether most of those did so at one moment.
};

class Surge {
 public:
  // Fewer calls than this show neither a rate nor a median, so a round has at least so many.
  static constexpr size_t kEnoughCalls = 16;

  struct Queue {
    Round now;  // The later half of the surge.
    Seconds age;
  };

  // Each round must begin where the last one ended. Returns the queue, if there is proof of one.
  std::optional<Queue> Add(const Round& round);

  // The next round should be no shorter.
  Seconds round_length() const { return round_length_; }

 private:
  void Restart(const Round& round);
  void Coarsen();
  bool ShowsQueue(const Round& earlier, const Round& later) const;

  Round before_;
  std::vector<Round> rounds_;
  Seconds round_length_{};
};

}  // namespace flare::internal
