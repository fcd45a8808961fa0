#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace flare::press {

struct Axis {
  std::string title;
  std::function<std::string(double)> label;
  bool logarithmic = false;  // From one power of ten to another. Otherwise it starts at 0.
};

struct Point {
  double x;
  double y;
};

struct Line {
  std::string name;
  std::vector<Point> points;  // From left to right.
};

struct Chart {
  std::string title;
  Axis x;
  Axis y;
  std::vector<Line> lines;

  // A vertical rule, if it has a name.
  std::string mark_name{};
  double mark_x = 0;
};

// A line chart as an SVG image that needs nothing else. Text is escaped, and points that the axes
// cannot show are left out. Empty if no point is left.
std::string ToSvg(Chart chart);

// Whether one more line, of that name, would have a colour of its own and fit the legend.
bool HasRoomFor(std::string_view name, const Chart& chart);

}  // namespace flare::press
