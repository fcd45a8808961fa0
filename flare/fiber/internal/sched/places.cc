#include "flare/fiber/internal/sched/places.h"

#include <algorithm>
#include <utility>

namespace flare::internal {
namespace {

constexpr size_t kFewTasks = 8;

// Null stands for an empty queue.
TaskList* Older(TaskList* first, TaskList* second) {
  return second && second->oldest() < (first ? first->oldest() : kNever) ? second : first;
}

}  // namespace

bool Places::HasTasks() const {
  return std::ranges::any_of(places_, [](const auto& place) { return !place->tasks.empty(); });
}

TaskList* Places::QueueAt(uintptr_t id, int most) {
  for (const auto& place : places_) {
    if (place->id == id) return &place->tasks;
  }
  if (std::ssize(places_) >= most) return nullptr;
  Place& place = *places_.emplace_back(std::make_unique<Place>(Place{id, {account_}, {}}));
  place.ticket.place = &place;
  return &place.tasks;
}

TaskList* Places::Oldest(TaskList* rival) {
  TaskList* oldest = Older(nullptr, rival);
  for (const auto& place : places_) oldest = Older(oldest, &place->tasks);
  return oldest;
}

TaskList* Places::OldestAdmitted(TaskList* rival, bool with_earned) {
  TaskList* oldest = Older(nullptr, rival);
  for (const auto& place : places_) {
    const int threads = 1 + (with_earned ? place->earned : 0);
    if (place->held < threads || place->has_pass) oldest = Older(oldest, &place->tasks);
  }
  return oldest;
}

Place* Places::Charge(const TaskList& queue) {
  for (const auto& place : places_) {
    if (&place->tasks != &queue) continue;
    ++place->held;
    return place.get();
  }
  return nullptr;
}

void Places::Release(Place* place, int max_earned) {
  if (!place) {
    for (const auto& other : places_) other->earned = std::max(other->earned - 1, 0);
    return;
  }
  if (place->id != Task::kUnknownPlace) place->earned = std::min(place->earned + 1, max_earned);
  if (--place->held == 0) DropIdle();
}

void Places::DropIdle() {
  std::erase_if(places_,
                [](const auto& place) { return place->held == 0 && place->tasks.empty(); });
}

bool Places::Retry() {
  Place* shortest = nullptr;
  for (const auto& place : places_) {
    const size_t waiting = place->tasks.size();
    const bool may = waiting != 0 && place->id != Task::kUnknownPlace &&
                     (!place->retried || waiting <= kFewTasks);
    if (may && (!shortest || waiting < shortest->tasks.size())) shortest = place.get();
  }
  if (!shortest) return false;
  shortest->has_pass = shortest->retried = true;
  last_retried_ = shortest->id;
  return true;
}

void Places::JudgeLastRetry(bool helped) {
  const uintptr_t id = std::exchange(last_retried_, Task::kUnknownPlace);
  for (const auto& place : places_) {
    if (helped && place->id == id) place->retried = false;
  }
}

void Places::ForgetRetries() {
  for (const auto& place : places_) place->has_pass = place->retried = false;
}

}  // namespace flare::internal
