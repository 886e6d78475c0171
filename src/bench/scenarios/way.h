// What the scenarios of `compose/` share. Each sends the same work in the naive way and in ours.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "base/files.h"
#include "base/tokens.h"
#include "bench/own_server.h"

namespace reprise::bench {

/// One way to send the work, on a new server with no disk tier. Failures throw Error.
class Way {
 public:
  Way(const Launch& launch, std::string name, std::vector<std::string> flags = {});

  const Client& client() const { return server_.client; }
  std::string log() const { return server_.process.log(); }
  /// A `skill_text` with as many rules as fit in so many tokens.
  std::string rules(const std::string& edition, size_t tokens) const;

  /// Times a chat request up to its first token. The first ones may be left `uncounted`.
  Measurement send(Json body, bool uncounted = false);

  /// Adds its row to a report's `ways`. The tokens computed are the server's own count, so they
  /// include those for summaries, and those computed while it was idle.
  Json& add_to(Json& report) const;

 private:
  size_t computed_tokens() const;

  std::string name_;
  TemporaryFolder folder_;
  OwnServer server_;
  Totals totals_;
  size_t computed_before_ = 0;
};

/// A report's `ways`, and then its `notes`.
std::string ways_table(const Json& report);

}  // namespace reprise::bench
