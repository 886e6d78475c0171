#include "http/router_guard.h"

#include <algorithm>
#include <initializer_list>

#include "base/error.h"
#include "http/envelope.h"

namespace reprise {
namespace {

// The router adds no header of its own. It is known by the User-Agent that it drops, together with
// SGLang's own fields, which it writes into every body. Within a string, their quotes are escaped.
bool is_written_by_router(const HttpRequest& http) {
  const auto has_all = [&](std::initializer_list<const char*> keys) {
    return std::ranges::all_of(keys, [&](const char* key) {
      return http.body.find(fmt::format(R"("{}":)", key)) != std::string::npos;
    });
  };
  if (!header_value(http.headers, "user-agent").empty()) return false;
  return http.path == "/v1/responses"
             ? has_all({"priority", "top_k", "min_p", "repetition_penalty"})
             : has_all({"no_stop_trim", "skip_special_tokens", "return_hidden_states"});
}

}  // namespace

void refuse_bare_router(const HttpRequest& http) {
  if (has_envelope(http) || !is_written_by_router(http)) return;
  throw RequestError(Fault::kInvalid, "",
                     "SGLang's router has rewritten this request, and drops fields such as "
                     "cache_salt, store and constraints; send it to 'reprise gateway --upstream "
                     "ROUTER --provider reprise'. If no client uses such fields, start the workers "
                     "with --allow-bare-router");
}

}  // namespace reprise
