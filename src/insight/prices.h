#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "chat/reply.h"

namespace reprise::insight {

/// In dollars.
struct Costs {
  double paid = 0;
  /// Compared with no cache at all. Cache writes can make it negative.
  double saved = 0;
  /// What a miss has cost.
  double lost = 0;
};

class Prices {
 public:
  /// The built-in prices, overridden by those in `file` unless that is empty. Throws
  /// Error.
  explicit Prices(const std::string& file = "");

  /// None if the model has no price.
  std::optional<Costs> costs(std::string_view model, const Usage& usage, size_t lost_tokens) const;

 private:
  // Dollars a million tokens.
  struct Price {
    double input = 0;
    double cache_read = 0;
    double cache_write = 0;
    double cache_write_long = 0;
    double output = 0;
    // A prompt longer than this has its prices multiplied by the two factors below.
    double long_above = 0;
    double long_input = 1;
    double long_output = 1;
  };

  void read(const Json& models, const std::string& file);

  std::map<std::string, Price> prices_;
};

}  // namespace reprise::insight
