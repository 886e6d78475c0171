#include "http/keys_file.h"

#include <algorithm>
#include <cctype>
#include <fstream>
#include <sstream>

#include "base/error.h"
#include "base/text.h"

namespace reprise {
namespace {

constexpr size_t kLeastRandomKey = 16;
constexpr size_t kLeastChanges = 4;
constexpr std::string_view kKeyPrefix = "sk-";
// These are the marks of placeholders, addresses, lists and labels.
constexpr std::string_view kNotInKeys = "\"$:<=>@[]{}";

bool has_any_of(std::string_view word, std::string_view characters) {
  return word.find_first_of(characters) != std::string_view::npos;
}

bool is_letter_or_digit(unsigned char c) {
  return std::isalnum(c) != 0;
}

// Words and dates seldom change between letters and digits, or to a capital, but at a hyphen.
bool looks_random(std::string_view word) {
  size_t changes = 0;
  for (size_t at = 1; at < word.size(); ++at) {
    const auto before = static_cast<unsigned char>(word[at - 1]);
    const auto here = static_cast<unsigned char>(word[at]);
    if (!is_letter_or_digit(before) || !is_letter_or_digit(here)) continue;
    if ((std::isdigit(before) != 0) != (std::isdigit(here) != 0) ||
        (std::islower(before) != 0 && std::isupper(here) != 0))
      ++changes;
  }
  return (word.size() >= kLeastRandomKey && changes >= kLeastChanges) ||
         (word.size() >= 2 * kLeastRandomKey && std::ranges::all_of(word, is_letter_or_digit));
}

// A word of a name, a header or a remark would be a key that anyone can guess.
bool looks_like_key(std::string_view word) {
  word = word.substr(0, word.find_last_not_of('=') + 1);  // Base64's padding.
  if (has_any_of(word, kNotInKeys)) return false;
  if (!word.starts_with(kKeyPrefix)) return looks_random(word);
  return std::ranges::any_of(word.substr(kKeyPrefix.size()), is_letter_or_digit);
}

// Tenants' names are shown and logged. Lines that start with one bullet would share a cache.
void check_tenant_name(std::string_view name, const std::string& where) {
  const auto first = static_cast<unsigned char>(name.front());
  const bool is_bullet = name.starts_with("\u2022");
  if (is_bullet ||
      (first < 0x80 && std::isalnum(first) == 0 && !has_any_of("_@\"'", name.substr(0, 1))))
    throw Error("{}: start a line with a tenant's name, or with # to leave it out", where);
  const bool is_random = name.size() >= 2 * kLeastRandomKey && !has_any_of(name, "-_.@");
  const size_t joint = name.find_first_of(",;=");
  if (name.starts_with(kKeyPrefix) || is_random || joint < name.size() - 1 ||
      name.find(":sk-") != std::string_view::npos)
    throw Error("{}: its first word seems to have a key; write a name, a space and the key", where);
}

std::string_view unquoted(std::string_view word) {
  const bool is_quoted =
      word.size() > 1 && word.front() == word.back() && has_any_of(word.substr(0, 1), "\"'`");
  return is_quoted ? word.substr(1, word.size() - 2) : word;
}

std::vector<std::string> keys_in(std::string text, const std::string& where) {
  std::ranges::replace_if(text, [](char c) { return c == ',' || c == ';'; }, ' ');
  std::istringstream words(text);
  std::vector<std::string> keys;
  for (std::string word; words >> word && !word.starts_with('#');) {
    if (!keys.empty() || (word != "=" && word != ":")) keys.emplace_back(unquoted(word));
  }
  if (keys.empty()) throw Error("{}: write a tenant's name, a space and its key", where);
  for (size_t at = 0; at < keys.size(); ++at) {
    if (looks_like_key(keys[at])) continue;
    throw Error(
        "{}: word {} after the name does not look like a key; a name is one word, a remark starts "
        "with #, and a key starts with {} or is {} or more random letters and digits, with none of "
        "{}; 'echo {}$(openssl rand -hex 16)' makes one",
        where, at + 1, kKeyPrefix, kLeastRandomKey, kNotInKeys, kKeyPrefix);
  }
  return keys;
}

std::string keys_text(const std::string& path) {
  const std::ifstream file(path, std::ios::binary);
  std::ostringstream bytes;
  if (!file) throw Error("cannot read {}", path);
  bytes << file.rdbuf();
  std::string text(without_byte_order_mark(bytes.str()));
  if (text.find('\0') != std::string::npos) throw Error("{} is not UTF-8; save it as that", path);
  // An editor may be in the middle of writing it.
  if (trim(text).empty()) throw Error("{} has no keys", path);
  // Text from a web page or a chat has no-break spaces.
  constexpr std::string_view kNoBreak = "\u00A0";
  for (size_t at = 0; (at = text.find(kNoBreak, at)) != std::string::npos;)
    text.replace(at, kNoBreak.size(), kNoBreak.size(), ' ');
  return text;
}

}  // namespace

std::vector<KeyEntry> read_keys_file(const std::string& path) {
  std::istringstream lines(keys_text(path));
  std::vector<KeyEntry> entries;
  size_t number = 0;
  for (std::string whole; std::getline(lines, whole);) {
    const std::string where = fmt::format("{} line {}", path, ++number);
    const std::string_view line = trim(whole);
    if (has_any_of(line, "\r")) throw Error("{}: lines must end in LF or CRLF", where);
    if (line.empty() || line.starts_with('#')) continue;
    // The name stays as it is written, even with a colon, since stored data is filed under it.
    const std::string name(line.substr(0, line.find_first_of(kWhitespace)));
    check_tenant_name(name, where);
    for (std::string& key : keys_in(std::string(line.substr(name.size())), where))
      entries.push_back({name, std::move(key), where});
  }
  return entries;
}

}  // namespace reprise
