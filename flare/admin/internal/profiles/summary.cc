// A profile for people: who is to blame, and by which paths.
#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <functional>
#include <initializer_list>
#include <map>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "flare/admin/internal/inspect/views.h"
#include "flare/admin/internal/inspect/views.pb.h"
#include "flare/admin/internal/profiles/report.h"

namespace flare::internal {
namespace {

using Sample = ProfileReport::Sample;

// What the program's own code has a part in comes first, as that is what its owner can mend.
struct Limits {
  size_t own;
  size_t other;
};
constexpr Limits kMaxCulprits{12, 5};
constexpr Limits kMaxStacksInText{6, 2};

// The entries with the largest amounts, in that order.
template <class Key>
std::vector<std::pair<Key, int64_t>> Heaviest(const std::map<Key, int64_t>& amounts, size_t limit) {
  std::vector<std::pair<Key, int64_t>> sorted(amounts.begin(), amounts.end());
  std::ranges::sort(sorted, std::greater(), &std::pair<Key, int64_t>::second);
  sorted.resize(std::min(sorted.size(), limit));
  return sorted;
}

template <class Key, class F>
std::vector<std::pair<Key, int64_t>> OwnFirst(const std::map<Key, int64_t>& amounts, Limits limits,
                                              F is_own) {
  std::map<Key, int64_t> own;
  std::map<Key, int64_t> other;
  for (const auto& entry : amounts) (is_own(entry.first) ? own : other).insert(entry);
  auto sorted = Heaviest(own, limits.own);
  for (auto& entry : Heaviest(other, limits.other)) sorted.push_back(std::move(entry));
  return sorted;
}

class Summary {
 public:
  // The innermost of the program's functions in some stacks; the innermost of all, if they have
  // none.
  struct Culprit {
    const Frame* frame = nullptr;  // At its heaviest line.
    std::string origin;
    std::string state;
    int64_t amount = 0;
  };

  // Stacks that differ only in their lines. Its frames are innermost first.
  using Path = std::tuple<std::string, std::string, std::vector<uint32_t>>;

  explicit Summary(const ProfileReport& report) : report_(report) {
    std::map<std::pair<std::string_view, bool>, uint32_t> by_name;
    for (const Frame& frame : report.frames) {
      functions_.push_back(
          by_name.try_emplace({frame.function, frame.own}, functions_.size()).first->second);
    }
    for (const Sample& sample : report.samples) Add(sample);
  }

  int64_t total() const { return total_; }
  const std::map<Path, int64_t>& paths() const { return paths_; }

  std::vector<Culprit> Culprits() const {
    std::vector<Culprit> culprits;
    const auto is_own = [&](const Suspect& key) { return report_.frames[std::get<2>(key)].own; };
    for (const auto& [key, amount] : OwnFirst(blame_, kMaxCulprits, is_own)) {
      const uint32_t frame = Heaviest(lines_.at(key), 1).front().first;
      culprits.push_back({&report_.frames[frame], std::get<0>(key), std::get<1>(key), amount});
    }
    return culprits;
  }

 private:
  using Suspect = std::tuple<std::string, std::string, uint32_t>;

  void Add(const Sample& sample) {
    const auto is_own = [&](uint32_t frame) { return report_.frames[frame].own; };
    const auto innermost = std::ranges::find_if(sample.stack, is_own);
    const bool has_own = innermost != sample.stack.end();
    const uint32_t blamed = has_own ? *innermost : sample.stack.front();
    const Suspect suspect(sample.origin, sample.state, functions_[blamed]);
    total_ += sample.weight.amount;
    blame_[suspect] += sample.weight.amount;
    lines_[suspect][blamed] += sample.weight.amount;

    std::vector<uint32_t> path = sample.stack;
    while (has_own && !is_own(path.back())) path.pop_back();
    for (uint32_t& frame : path) frame = functions_[frame];
    paths_[{sample.origin, sample.state, std::move(path)}] += sample.weight.amount;
  }

  const ProfileReport& report_;
  std::vector<uint32_t> functions_;  // For each frame, the first with the same function.
  int64_t total_ = 0;
  std::map<Suspect, int64_t> blame_;
  std::map<Suspect, std::map<uint32_t, int64_t>> lines_;
  std::map<Path, int64_t> paths_;
};

std::string PlaceOf(const Frame& frame) {
  if (frame.file.empty()) return "";
  const std::string file = frame.file.substr(frame.file.rfind('/') + 1);
  return frame.line == 0 ? file : fmt::format("{}:{}", file, frame.line);
}

std::string AmountText(int64_t amount, const ProfileUnits& units) {
  const auto real = static_cast<double>(amount);
  if (!units.in_bytes()) return fmt::format("{:.2f} s", real * 1e-9);
  if (amount < 1 << 20) return fmt::format("{:.0f} KiB", real / (1 << 10));
  return fmt::format("{:.1f} MiB", real / (1 << 20));
}

std::string Headline(const ProfileReport& report, int64_t total) {
  const std::string amount = AmountText(total, report.units);
  if (report.length == Duration()) return amount + " allocated since the start, and not freed.";
  return fmt::format("{} {}, in a profile of {:.1f} s.", amount, report.units.title,
                     std::chrono::duration<double>(report.length).count());
}

std::string Context(const std::string& origin, const std::string& state) {
  return origin.empty() ? "" : fmt::format("{}{}in {}", state, state.empty() ? "" : " ", origin);
}

}  // namespace

std::string ToText(const ProfileReport& report) {
  const Summary summary(report);
  std::string text = Headline(report, summary.total()) + '\n';
  if (summary.total() == 0) return text + "Nothing was found. Is the server getting calls?\n";
  const auto add_row = [&](int64_t amount, std::initializer_list<std::string> cells) {
    const double share = static_cast<double>(amount) / static_cast<double>(summary.total());
    text += fmt::format("{:5.1f}% {:>10}", 100 * share, AmountText(amount, report.units));
    for (const std::string& cell : cells) text += cell.empty() ? "" : "  " + cell;
    text += '\n';
  };

  text += "\nFunctions: first the program's own (*), with what they call in libraries.\n";
  for (const auto& [frame, origin, state, amount] : summary.Culprits()) {
    add_row(amount,
            {(frame->own ? "* " : "") + frame->function, PlaceOf(*frame), Context(origin, state)});
  }
  text += "\nThe heaviest stacks, innermost function first.\n";
  const auto is_own = [&](const auto& path) { return report.frames[std::get<2>(path).back()].own; };
  for (const auto& [path, amount] : OwnFirst(summary.paths(), kMaxStacksInText, is_own)) {
    const auto& [origin, state, stack] = path;
    add_row(amount, {Context(origin, state)});
    for (const uint32_t place : stack) {
      const Frame& frame = report.frames[place];
      text += fmt::format("{:>20} {}\n", frame.own ? "*" : "", frame.function);
    }
  }
  return text;
}

std::string ToJson(const ProfileReport& report) {
  const Summary summary(report);
  inspect::FlameGraph view;
  view.set_headline(Headline(report, summary.total()));
  view.set_unit(std::string(report.units.unit));
  view.set_total(static_cast<double>(summary.total()));
  for (const auto& [frame, origin, state, amount] : summary.Culprits()) {
    auto& row = *view.add_culprits();
    row.set_function(frame->function);
    row.set_place(PlaceOf(*frame));
    row.set_own(frame->own);
    row.set_method(origin);
    row.set_state(state);
    row.set_amount(static_cast<double>(amount));
  }

  std::map<std::string, uint32_t> boxes;
  const auto box_of = [&](const std::string& name, const char* kind) {
    const auto [entry, added] = boxes.try_emplace(name, boxes.size());
    if (added) {
      auto& box = *view.add_boxes();
      box.set_name(name);
      box.set_kind(kind);
    }
    return entry->second;
  };
  for (const auto& [path, amount] : summary.paths()) {
    const auto& [origin, state, stack] = path;
    auto& row = *view.add_stacks();
    row.set_amount(static_cast<double>(amount));
    if (!origin.empty()) row.add_boxes(box_of(origin, "group"));
    if (!state.empty()) row.add_boxes(box_of(state, "group"));
    for (auto place = stack.rbegin(); place != stack.rend(); ++place) {
      const Frame& frame = report.frames[*place];
      row.add_boxes(box_of(frame.function, frame.own ? "own" : "library"));
    }
  }
  return ToJson(view);
}

}  // namespace flare::internal
