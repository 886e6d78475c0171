#include "bench/pairs.h"

#include <algorithm>
#include <array>
#include <ranges>

#include "base/error.h"
#include "base/text.h"
#include "logs/lines.h"

namespace reprise::bench {
namespace {

bool read_label(const std::string& text) {
  const std::string label = lowercase(text);
  if (label == "1" || label == "1.0" || label == "true") return true;
  if (label == "0" || label == "0.0" || label == "false") return false;
  throw Error("its label is not 0 or 1");
}

Pair json_pair(const Json& item) {
  const Json& stored = member(item, item.contains("sentence1") ? "sentence1" : "origin");
  const Json& asked = member(item, item.contains("sentence2") ? "sentence2" : "similar");
  if (!stored.is_string() || !asked.is_string())
    throw Error("a pair needs the texts 'origin' and 'similar'");
  Pair pair{stored, asked};
  if (const Json& label = member(item, "label"); !label.is_null())
    pair.label = read_label(label.is_string() ? label.get<std::string>() : dump_json(label));
  return pair;
}

// A spreadsheet quotes a cell that has quotes, and doubles those.
std::string unquoted(std::string_view cell) {
  if (cell.size() < 2 || !cell.starts_with('"') || !cell.ends_with('"')) return std::string(cell);
  std::string text;
  for (size_t at = 1; at + 1 < cell.size(); ++at) {
    if (cell[at] == '"') {
      ++at;
      if (at + 1 == cell.size() || cell[at] != '"') return std::string(cell);
    }
    text += cell[at];
  }
  return text;
}

class Columns {
 public:
  explicit Columns(std::string_view header) {
    const std::vector<std::string> names = cells(lowercase(header));
    for (size_t i = 0; const char* name : {"sentence1", "sentence2", "label"}) {
      places_[i] = static_cast<size_t>(std::ranges::find(names, name) - names.begin());
      if (places_[i++] == names.size())
        throw Error("it is neither JSON nor a header with tabs and the column {}", name);
    }
  }

  Pair read(std::string_view line) const {
    const std::vector<std::string> row = cells(line);
    if (row.size() <= std::ranges::max(places_)) throw Error("it has too few columns");
    return {row[places_[0]], row[places_[1]], read_label(row[places_[2]])};
  }

 private:
  static std::vector<std::string> cells(std::string_view line) {
    std::vector<std::string> all;
    for (const auto cell : std::views::split(line, '\t'))
      all.push_back(unquoted(trim({cell.begin(), cell.end()})));
    return all;
  }

  std::array<size_t, 3> places_{};
};

}  // namespace

std::vector<Pair> read_pairs(const std::string& file) {
  std::vector<Pair> pairs;
  std::optional<Columns> columns;
  std::string array;
  logs::read_lines(file, [&](const logs::Line& line) {
    try {
      if (!line.fault.empty()) throw Error("{}", line.fault);
      if (!is_utf8(line.text)) throw Error("it is not UTF-8; save the file as that");
      if (columns) {
        pairs.push_back(columns->read(line.text));
      } else if (!array.empty() || trim(line.text).starts_with('[')) {
        array.append(line.text) += '\n';
      } else if (!pairs.empty() || trim(line.text).starts_with('{')) {
        pairs.push_back(json_pair(parse_line(line)));
      } else {
        columns.emplace(line.text);
      }
    } catch (const Error& error) {
      throw Error("{}:{}: {}", file, line.number, error.what());
    }
  });
  try {
    for (const Json& item : array.empty() ? Json() : parse_json(array))
      pairs.push_back(json_pair(item));
  } catch (const Error& error) {
    throw Error("{}: {}", file, error.what());
  }
  if (pairs.empty()) throw Error("{} has no pairs", file);
  return pairs;
}

}  // namespace reprise::bench
