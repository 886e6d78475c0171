#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "telemetry/request_stats.h"

namespace reprise {

constexpr const char* kMetricsType = "text/plain; version=0.0.4; charset=utf-8";

/// Prometheus metrics of requests, for each tenant and for all. Safe to use from any thread.
class Metrics {
 public:
  Metrics();
  Metrics(const Metrics&) = delete;
  Metrics& operator=(const Metrics&) = delete;
  ~Metrics();

  void add(const RequestStats& stats);

  /// The requests of one tenant or of all, in the text format.
  std::string text(const std::optional<std::string>& tenant);

 private:
  class Meter;

  Meter& meter(const std::optional<std::string>& tenant);

  std::mutex mutex_;
  std::map<std::optional<std::string>, std::unique_ptr<Meter>> meters_;
};

}  // namespace reprise
