// What the reports say, apart from how it is laid out: text and HTML show the same tables.
#pragma once

#include <string>
#include <vector>

#include "tools/press/report/result.pb.h"

namespace flare::press {

using Row = std::vector<std::string>;

// The text in it is not escaped.
struct Table {
  std::string title;
  Row heading;  // Empty for a list of labels and their values.
  std::vector<Row> rows;

  // Whether a column holds figures, as those with a heading do, and not words.
  bool IsFigure(size_t column) const { return column < heading.size() && !heading[column].empty(); }
};

// The answer, in one sentence.
std::string Headline(const Result& result);

// The figures behind it, without the warnings.
std::vector<Table> Tabulate(const Result& result);

// Those of the run, and those of the steps that bear on the answer.
std::vector<std::string> Warnings(const Result& result);

// The calls and the address.
std::string DescribeTarget(const Settings& settings);

// "closed loop, 10 in flight" and so on.
std::string DescribeLoad(const Settings& settings);

// Of the methods' names, as much as tells them apart: "Get" for "shop.Cart.Get".
std::vector<std::string> ShortMethodNames(const Result& result);

// "1.00 kB" or "30", as suits the sweep.
std::string FormatSweepValue(const Sweep& sweep, double value);

}  // namespace flare::press
