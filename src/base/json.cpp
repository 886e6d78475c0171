#include "base/json.h"

#include <iterator>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/files.h"

namespace reprise {
namespace {

// The library's own builder has no limits, and searches an ordered object for every new key.
class Builder final : public nlohmann::json_sax<Json> {
 public:
  explicit Builder(size_t max_values) : max_values_(max_values) {}

  Json take() { return std::move(result_); }

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(number_integer_t value) override { return add(value); }
  bool number_unsigned(number_unsigned_t value) override { return add(value); }
  bool number_float(number_float_t value, const string_t& /*text*/) override { return add(value); }
  bool string(string_t& value) override { return add(std::move(value)); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_array(size_t /*size*/) override { return open(); }
  bool start_object(size_t /*size*/) override { return open(); }

  bool key(string_t& name) override {
    Container& object = open_.back();
    object.slot = object.slots.try_emplace(std::move(name), object.values.size()).first->second;
    return true;
  }

  bool end_array() override { return add(close().values); }

  bool end_object() override {
    Container object = close();
    std::vector<std::pair<std::string, Json>> members(object.values.size());
    for (const auto& [name, slot] : object.slots) {
      members[slot] = {name, std::move(object.values[slot])};
    }
    return add(Json::object_t(std::move_iterator(members.begin()),  //
                              std::move_iterator(members.end())));
  }

  bool parse_error(size_t position, const std::string& /*token*/,
                   const Json::exception& error) override {
    // The library's message opens with its own error code and quotes input of any length.
    std::string_view reason = error.what();
    reason = reason.substr(0, reason.find("; last read"));
    for (const std::string_view lead : {"] ", ": ", " - "}) {
      if (const size_t at = reason.find(lead); at != std::string_view::npos)
        reason.remove_prefix(at + lead.size());
    }
    reason = reason.substr(0, reason.find("; check"));
    throw Error("{} at byte {}", reason.substr(0, 200), position);
  }

 private:
  struct Container {
    Json::array_t values;
    std::unordered_map<std::string, size_t> slots;
    size_t slot = 0;  // Where the next value goes.
  };

  bool open() {
    if (open_.size() == kMaxJsonDepth) throw Error("nesting deeper than {} levels", kMaxJsonDepth);
    open_.emplace_back();
    return true;
  }

  Container close() {
    Container container = std::move(open_.back());
    open_.pop_back();
    return container;
  }

  bool add(Json value) {
    if (++values_ > max_values_) throw Error("more than {} values", max_values_);
    if (open_.empty()) {
      result_ = std::move(value);
      return true;
    }
    Container& container = open_.back();
    if (container.slot == container.values.size()) container.values.emplace_back();
    container.values[container.slot++] = std::move(value);
    return true;
  }

  size_t max_values_;
  size_t values_ = 0;
  std::vector<Container> open_;
  Json result_;
};

}  // namespace

Json parse_json(std::string_view text, size_t max_values) {
  // The library would take it for the end of the text.
  if (const size_t at = text.find('\0'); at != std::string_view::npos)
    throw Error("a NUL character at byte {}", at + 1);
  Builder builder(max_values);
  Json::sax_parse(text, &builder);
  return builder.take();
}

Json read_json_file(const std::filesystem::path& path) {
  const MappedFile file(path);
  try {
    return parse_json(file.text(), file.text().size());
  } catch (const Error& error) {
    throw Error("{} is not valid JSON: {}", path.string(), error.what());
  }
}

std::string dump_json(const Json& value, int indent) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

const Json& member(const Json& object, std::string_view key) {
  static const Json missing;
  const auto found = object.find(key);
  return found == object.end() ? missing : *found;
}

}  // namespace reprise
