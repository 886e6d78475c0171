#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "insight/record.h"
#include "runtime/runtime.h"

namespace reprise {

/// Prometheus metrics, for each tenant and for all. Safe to use from any thread.
class Metrics {
 public:
  struct Sample {
    const insight::Record& record;
    size_t disk_tokens = 0;
    double total_ms = 0;
    /// As the log has it.
    const char* ending = "";
  };

  Metrics();
  Metrics(const Metrics&) = delete;
  Metrics& operator=(const Metrics&) = delete;
  ~Metrics();

  void add(const std::string& tenant, const Sample& sample);

  /// The requests of one tenant or of all, and the server's load, in the text format.
  std::string text(const std::optional<std::string>& tenant, const Runtime::Load& load,
                   size_t page_bytes);

 private:
  class Meter;

  Meter& meter(const std::optional<std::string>& tenant);

  std::mutex mutex_;
  std::map<std::optional<std::string>, std::unique_ptr<Meter>> meters_;
};

}  // namespace reprise
