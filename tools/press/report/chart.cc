#include "tools/press/report/chart.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "tools/press/text.h"

namespace flare::press {
namespace {

// In pixels.
constexpr double kWidth = 560;
constexpr double kHeight = 330;
constexpr double kLeft = 78;
constexpr double kRight = kWidth - 34;
constexpr double kTop = 58;
constexpr double kBottom = kHeight - 48;

// From the Okabe-Ito palette, which the colour-blind can tell apart.
constexpr const char* kColors[] = {"#0072b2", "#d55e00", "#009e73", "#cc79a7"};

constexpr size_t kMaxDottedPoints = 40;  // More dots than this run together.

// Maps an axis's values, rounded out to whole ticks, onto pixels.
class Scale {
 public:
  Scale(const Axis& axis, double lowest, double highest, double from_pixel, double to_pixel)
      : logarithmic_(axis.logarithmic), from_pixel_(from_pixel), to_pixel_(to_pixel) {
    if (logarithmic_) {
      low_ = std::floor(std::log10(lowest));
      high_ = std::max(std::ceil(std::log10(highest)), low_ + 1);
      return;
    }
    if (highest == 0) highest = 1;
    constexpr double kMostTicks = 6;
    const double decade = std::pow(10, std::floor(std::log10(highest / kMostTicks)));
    for (const double multiple : {10, 5, 2, 1}) {
      if (highest / (decade * multiple) <= kMostTicks) step_ = decade * multiple;
    }
    high_ = std::ceil(highest / step_) * step_;
  }

  double Pixel(double value) const {
    const double position = logarithmic_ ? std::log10(value) : value;
    return from_pixel_ + (position - low_) / (high_ - low_) * (to_pixel_ - from_pixel_);
  }

  std::vector<double> Ticks() const {
    std::vector<double> ticks;
    for (int i = 0; i <= std::lround((high_ - low_) / step_); ++i) {
      ticks.push_back(logarithmic_ ? std::pow(10, low_ + i) : i * step_);
    }
    return ticks;
  }

 private:
  bool logarithmic_;
  double from_pixel_;
  double to_pixel_;
  double low_ = 0;  // These three are exponents on a logarithmic axis.
  double high_ = 0;
  double step_ = 1;
};

bool CanShow(const Axis& axis, double value) {
  constexpr double kSmallest = 1e-6;  // With the next, keeps the ticks few, whatever a file says.
  constexpr double kLargest = 1e15;
  return (value >= kSmallest && value <= kLargest) || (value == 0 && !axis.logarithmic);
}

std::string Text(double x, double y, std::string_view attributes, std::string_view text) {
  return fmt::format("<text x='{:.1f}' y='{:.1f}' {}>{}</text>\n", x, y, attributes,
                     EscapeMarkup(text));
}

std::string DrawAxes(const Chart& chart, const Scale& x, const Scale& y) {
  std::string svg;
  for (const double tick : x.Ticks()) {
    svg += fmt::format("<path d='M{:.1f} {}V{}' stroke='#e4e7eb'/>", x.Pixel(tick), kTop, kBottom);
    svg += Text(x.Pixel(tick), kBottom + 17, "text-anchor='middle'", chart.x.label(tick));
  }
  for (const double tick : y.Ticks()) {
    svg += fmt::format("<path d='M{} {:.1f}H{}' stroke='#e4e7eb'/>", kLeft, y.Pixel(tick), kRight);
    svg += Text(kLeft - 7, y.Pixel(tick) + 4, "text-anchor='end'", chart.y.label(tick));
  }
  return svg + Text((kLeft + kRight) / 2, kHeight - 10, "text-anchor='middle'", chart.x.title);
}

double LegendWidth(std::string_view name) {
  constexpr double kLetterWidth = 7;
  return 36 + kLetterWidth * static_cast<double>(name.size());
}

std::string DrawLines(const Chart& chart, const Scale& x, const Scale& y) {
  std::string svg;
  double legend_x = kLeft;
  for (size_t i = 0; i < chart.lines.size(); ++i) {
    const Line& line = chart.lines[i];
    const char* color = kColors[i % std::size(kColors)];
    std::string path;
    for (const Point& point : line.points) {
      path += fmt::format("{:.1f},{:.1f} ", x.Pixel(point.x), y.Pixel(point.y));
      if (line.points.size() > kMaxDottedPoints) continue;
      svg += fmt::format(
          "<circle cx='{:.1f}' cy='{:.1f}' r='3' fill='{}'><title>{}</title></circle>\n",
          x.Pixel(point.x), y.Pixel(point.y), color,
          EscapeMarkup(chart.x.label(point.x) + ": " + chart.y.label(point.y)));
    }
    svg += fmt::format("<polyline points='{}' fill='none' stroke='{}' stroke-width='1.8'/>\n", path,
                       color);
    svg += fmt::format("<path d='M{} 40h16' stroke='{}' stroke-width='3'/>", legend_x, color);
    svg += Text(legend_x + 21, 44, "", line.name);
    legend_x += LegendWidth(line.name);
  }
  return svg;
}

std::string DrawMark(const Chart& chart, const Scale& x) {
  if (chart.mark_name.empty() || !CanShow(chart.x, chart.mark_x)) return "";
  const double pixel = x.Pixel(chart.mark_x);
  const bool leftwards = pixel > (kLeft + kRight) / 2;
  return fmt::format("<path d='M{:.1f} {}V{}' stroke='#1f2933' stroke-dasharray='4 3'/>", pixel,
                     kTop, kBottom) +
         Text(pixel + (leftwards ? -6 : 6), kTop + 14, leftwards ? "text-anchor='end'" : "",
              chart.mark_name);
}

}  // namespace

bool HasRoomFor(std::string_view name, const Chart& chart) {
  double end = kLeft + LegendWidth(name);
  for (const Line& line : chart.lines) end += LegendWidth(line.name);
  return chart.lines.size() < std::size(kColors) && end <= kWidth;
}

std::string ToSvg(Chart chart) {
  Point lowest = {HUGE_VAL, HUGE_VAL};
  Point highest = {0, 0};
  for (Line& line : chart.lines) {
    std::erase_if(line.points, [&](const Point& point) {
      return !CanShow(chart.x, point.x) || !CanShow(chart.y, point.y);
    });
    for (const Point& point : line.points) {
      lowest = {std::min(lowest.x, point.x), std::min(lowest.y, point.y)};
      highest = {std::max(highest.x, point.x), std::max(highest.y, point.y)};
    }
  }
  std::erase_if(chart.lines, [](const Line& line) { return line.points.empty(); });
  if (chart.lines.empty()) return "";

  const Scale x(chart.x, lowest.x, highest.x, kLeft, kRight);
  const Scale y(chart.y, lowest.y, highest.y, kBottom, kTop);
  return fmt::format(
      "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {0} {1}' width='{0}' role='img' "
      "font-family='sans-serif' font-size='12' fill='#3e4c59'>\n<title>{2}</title>"
      "<rect width='{0}' height='{1}' fill='#fff'/>\n{3}{4}{5}{6}</svg>\n",
      kWidth, kHeight, EscapeMarkup(chart.title),
      Text(kLeft, 22, "font-size='15' font-weight='bold'", chart.title), DrawAxes(chart, x, y),
      DrawLines(chart, x, y), DrawMark(chart, x));
}

}  // namespace flare::press
