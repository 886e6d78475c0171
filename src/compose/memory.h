// How the server remembers things about a conversation that its client sends whole each time.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>

#include "chat/conversation.h"

namespace reprise::compose {

/// A store of one namespace. Neither function throws, and the first value under a key stays.
struct Memory {
  std::function<std::optional<Json>(const std::string& key)> find = [](const std::string&) {
    return std::optional<Json>();
  };
  std::function<void(const std::string& key, const Json& value)> add = [](const std::string&,
                                                                          const Json&) {};
  /// Is told of the keys that are about to be asked for, so that it can fetch them together.
  std::function<void(std::span<const std::string> keys)> expect = [](std::span<const std::string>) {
  };
};

/// The key of the messages that had `key`, and then this one. It leaves out what clients change or
/// drop of a reply: its whitespace, its reasoning, its calls' ids and the order of their keys.
std::string key_after(const std::string& key, const Message& message);

}  // namespace reprise::compose
