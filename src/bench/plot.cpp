#include "bench/plot.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <fstream>

#include "base/error.h"

namespace reprise::bench {
namespace {

constexpr int kPanelWidth = 440;
constexpr int kPanelHeight = 360;
// Of the area within the axes.
constexpr double kLeft = 60;
constexpr double kWidth = 350;
constexpr double kBottom = 305;
constexpr double kHeight = 230;

std::string svg_text(double x, double y, std::string_view text, std::string_view style = "") {
  std::string safe;
  for (const char c : text)
    safe += c == '<' || c == '&' ? fmt::format("&#{};", int{c}) : std::string{c};
  return fmt::format("<text x='{:.0f}' y='{:.0f}' {}>{}</text>\n", x, y, style, safe);
}

// With up to six round steps.
struct Axis {
  Axis(const Plot& plot, double Plot::Point::* value) {
    double largest = 0;
    for (const Plot::Line& line : plot.lines) {
      for (const Plot::Point& point : line.points) largest = std::max(largest, point.*value);
    }
    if (largest == 0) largest = 1;
    const double power = std::pow(10, std::floor(std::log10(largest / 6)));
    for (const double factor : {10, 5, 2, 1}) {
      if (6 * factor * power >= largest) step = factor * power;
    }
    steps = static_cast<int>(std::ceil(largest / step));
  }

  double share(double value) const { return value / (step * steps); }

  double step = 1;
  int steps = 1;
};

std::string panel(const Plot& plot) {
  constexpr std::array kColours = {"#0072b2", "#d55e00", "#009e73", "#cc79a7"};
  const Axis across(plot, &Plot::Point::x);
  const Axis up(plot, &Plot::Point::y);
  const auto x_of = [&](double x) { return kLeft + (kWidth * across.share(x)); };
  const auto y_of = [&](double y) { return kBottom - (kHeight * up.share(y)); };
  std::string svg = svg_text(x_of(0) + (kWidth / 2), kBottom + 40, plot.x_label) +
                    svg_text(-kBottom + (kHeight / 2), 18, plot.y_label, "transform='rotate(-90)'");
  for (int i = 0; i <= across.steps; ++i)
    svg += svg_text(x_of(i * across.step), kBottom + 18, fmt::format("{:g}", i * across.step));
  for (int i = 0; i <= up.steps; ++i) {
    const double y = y_of(i * up.step);
    svg += fmt::format("<path d='M{} {:.0f}h{}' stroke='#ddd'/>\n", kLeft, y, kWidth);
    svg += svg_text(kLeft - 8, y + 4, fmt::format("{:g}", i * up.step), "text-anchor='end'");
  }
  for (size_t index = 0; index < plot.lines.size(); ++index) {
    const char* colour = kColours[index % kColours.size()];
    const double middle =
        (static_cast<double>(index) + 0.5) / static_cast<double>(plot.lines.size());
    svg += fmt::format("<g fill='{}'>\n", colour);
    svg += svg_text(kLeft + (kWidth * middle), 48, plot.lines[index].name, "font-weight='bold'");
    std::string path;
    for (const auto& [x, y, note] : plot.lines[index].points) {
      path += fmt::format("{:.0f},{:.0f} ", x_of(x), y_of(y));
      svg += fmt::format("<circle cx='{:.0f}' cy='{:.0f}' r='3'/>\n", x_of(x), y_of(y));
      if (!note.empty()) svg += svg_text(x_of(x), y_of(y) - 8, note, "font-size='10'");
    }
    svg += fmt::format("<polyline points='{}' fill='none' stroke='{}'/></g>\n", path, colour);
  }
  return svg;
}

}  // namespace

void write_plots(const std::string& file, const std::string& title,
                 const std::vector<Plot>& plots) {
  const size_t width = kPanelWidth * plots.size();
  std::ofstream out(file);
  out << fmt::format(
      "<svg xmlns='http://www.w3.org/2000/svg' width='{}' height='{}' font-family='sans-serif' "
      "font-size='12' text-anchor='middle'>\n<rect width='100%' height='100%' fill='white'/>\n",
      width, kPanelHeight);
  out << svg_text(static_cast<double>(width) / 2, 22, title, "font-size='14'");
  for (size_t index = 0; index < plots.size(); ++index)
    out << fmt::format("<g transform='translate({})'>\n{}</g>\n", index * kPanelWidth,
                       panel(plots[index]));
  if (!(out << "</svg>\n").flush()) throw Error("cannot write the plot to {}", file);
}

}  // namespace reprise::bench
