#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "insight/record.h"
#include "runtime/runtime.h"

namespace reprise {

constexpr const char* kMetricsType = "text/plain; version=0.0.4; charset=utf-8";

/// A local model's load, under our names and under vLLM's, which llm-d reads.
std::string load_metrics(const std::string& model, const Runtime::Load& load,
                         std::span<Tier* const> tiers, const PageShape& page);

/// A request's cached tokens that came from one tier, or from the pool.
struct TierTokens {
  const char* tier = "";
  size_t tokens = 0;
};

/// Prometheus metrics, for each tenant and for all. Safe to use from any thread.
class Metrics {
 public:
  struct Sample {
    const insight::Record& record;
    /// Where a local model has answered.
    std::span<const TierTokens> tiers;
    double total_ms = 0;
    /// As the log has it.
    const char* ending = "";
  };

  Metrics();
  Metrics(const Metrics&) = delete;
  Metrics& operator=(const Metrics&) = delete;
  ~Metrics();

  void add(const std::string& tenant, const Sample& sample);

  /// The requests of one tenant or of all, in the text format.
  std::string text(const std::optional<std::string>& tenant);

 private:
  class Meter;

  Meter& meter(const std::optional<std::string>& tenant);

  std::mutex mutex_;
  std::map<std::optional<std::string>, std::unique_ptr<Meter>> meters_;
};

}  // namespace reprise
