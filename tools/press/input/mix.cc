#include "tools/press/input/mix.h"

#include <algorithm>

namespace flare::press {

void Mix::Add(std::string_view name, double weight) {
  if (methods_.size() >= kMaxMethods && std::ranges::count(methods_, name) == 0) name = "others";
  method_of_.push_back(std::ranges::find(methods_, name) - methods_.begin());
  if (method_of_.back() == methods_.size()) {
    methods_.emplace_back(name);
    requests_.emplace_back();
  }
  weight_up_to_.push_back(weight + (weight_up_to_.empty() ? 0 : weight_up_to_.back()));
}

size_t Mix::Pick(Draw& dice) const {
  if (weight_up_to_.size() == 1) return 0;
  const double point = dice.Fraction() * weight_up_to_.back();
  return std::upper_bound(weight_up_to_.begin(), weight_up_to_.end() - 1, point) -
         weight_up_to_.begin();
}

}  // namespace flare::press
