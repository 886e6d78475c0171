#include "logs/json_records.h"

#include <gmock/gmock.h>

#include <utility>

#include "protocol/field.h"
#include "support/property.h"

namespace reprise::logs {
namespace {

using testing::any_in;
using testing::any_text;

// Each record's line, and its JSON or null, when the text comes `piece` bytes at a time.
std::vector<std::pair<size_t, Json>> records_of(std::string_view text, size_t piece) {
  std::vector<std::pair<size_t, Json>> records;
  const auto source = [&](std::string& more) {
    more += text.substr(0, piece);
    return !std::exchange(text, text.substr(std::min(piece, text.size()))).empty();
  };
  read_json_records(source, [&](const Line& line) {
    records.emplace_back(line.number, json_or_null(std::string(line.text)));
  });
  return records;
}

std::vector<Json> values_of(std::string_view text, size_t piece) {
  std::vector<Json> values;
  for (const auto& [line, value] : records_of(text, piece)) values.push_back(value);
  return values;
}

Json any_record() {
  const auto text = [] {
    return any_text({"{", "}", "[", "]", "\"", "\\", "\n", ",", "é", "data"}, 9);
  };
  return {{"model", text()}, {text(), {1.5, nullptr, {{"data", {text(), Json::object()}}}}}};
}

TEST(JsonRecords, AreTheSameInAnyWrapperLayoutAndPieces) {
  testing::expect_property(300, [] {
    std::vector<Json> records(any_in(1, 4));
    for (Json& record : records) record = any_record();
    const int indent = testing::any_of<int>({-1, 0, 2});
    std::string one_by_one;
    for (const Json& record : records)
      one_by_one += record.dump(indent) + testing::any_of<std::string>({"\n", "\r\n", ""});
    const Json list = records;
    const Json har = {{"log", {{"pages", {{{"id", 1}}}}, {"entries", list}}}};
    const Json page = {{"meta", {{"page", 1}}}, {"data", list}, {"total", 3}};
    for (const std::string& text :
         {one_by_one, list.dump(indent), har.dump(indent), page.dump(indent)})
      RC_ASSERT(values_of(text, any_in(1, 50)) == records);
  });
}

TEST(JsonRecords, ALineThatIsCutOffAnywhereCostsOnlyItself) {
  testing::expect_property(500, [] {
    const Json record = any_record();
    const std::string whole = record.dump() + '\n';
    const std::string cut = whole.substr(0, any_in(1, whole.size() - 2)) + '\n';
    const std::vector<std::pair<size_t, Json>> expected{
        {1, record}, {2, nullptr}, {3, record}, {4, record}};
    RC_ASSERT(records_of(whole + cut + whole + whole, any_in(1, 50)) == expected);
  });
}

}  // namespace
}  // namespace reprise::logs
