// The ledger's tables, which docs/formats.md specifies.
#pragma once

#include <cstdint>
#include <vector>

#include "base/sqlite.h"
#include "insight/record.h"

namespace reprise::insight {

/// The spans of the table `sums`, in seconds.
constexpr int64_t kMinute = 60;
constexpr int64_t kHour = 3600;
constexpr int64_t kDay = 86'400;

/// A gateway's tenants have this before their labels.
constexpr const char* kGatewayPrefix = "gateway ";

/// For a `DatabaseFile`.
std::vector<const char*> ledger_formats();

/// Reads a whole row of the table `requests`.
Record record_in(const Database::Rows& row);

}  // namespace reprise::insight
