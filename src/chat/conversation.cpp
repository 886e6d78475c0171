#include "chat/conversation.h"

#include <array>

namespace reprise {

std::string_view role_name(Role role) {
  constexpr std::array<std::string_view, 4> kNames = {"system", "user", "assistant", "tool"};
  return kNames[static_cast<size_t>(role)];
}

}  // namespace reprise
