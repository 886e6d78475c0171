#pragma once

#include <string>
#include <vector>

namespace reprise::bench {

/// Lines over two axes that start at zero.
struct Plot {
  struct Point {
    double x = 0;
    double y = 0;
    /// Stands beside it, if not empty.
    std::string note;
  };
  struct Line {
    std::string name;
    std::vector<Point> points;
  };

  std::string x_label;
  std::string y_label;
  std::vector<Line> lines;
};

/// Writes them side by side, as SVG. Throws Error.
void write_plots(const std::string& file, const std::string& title, const std::vector<Plot>& plots);

}  // namespace reprise::bench
