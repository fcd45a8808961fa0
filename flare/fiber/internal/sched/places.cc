#include "flare/fiber/internal/sched/places.h"

#include <algorithm>

namespace flare::internal {
namespace {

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

TaskList* Places::OldestAdmitted(TaskList* rival, int held) {
  TaskList* oldest = Older(nullptr, rival);
  for (const auto& place : places_) {
    if (place->held == 0 || held < place->ceiling) oldest = Older(oldest, &place->tasks);
  }
  return oldest;
}

Place* Places::Charge(const TaskList& queue, int held) {
  for (const auto& place : places_) {
    if (&place->tasks != &queue) continue;
    ++place->held;
    place->ceiling = std::max(place->ceiling, held);
    return place.get();
  }
  return nullptr;
}

void Places::DropIdle() {
  std::erase_if(places_,
                [](const auto& place) { return place->held == 0 && place->tasks.empty(); });
}

void Places::Retry(int held) {
  const auto cost = [](const Place& place) { return place.tasks.size() * (place.retries + 1); };
  Place* best = nullptr;
  for (const auto& place : places_) {
    if (!place->tasks.empty() && (!best || cost(*place) < cost(*best))) best = place.get();
  }
  if (!best) return;
  best->ceiling = held + 1;
  ++best->retries;
}

}  // namespace flare::internal
