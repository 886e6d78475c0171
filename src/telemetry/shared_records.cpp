#include "telemetry/shared_records.h"

namespace reprise {
namespace {

std::string record_key(const store::Shelf& tenant, const std::string& id) {
  return fmt::format("reprise:2:record:{}:{}", tenant.short_tenant(), id);
}

std::string format_1_record_key(const store::Shelf& tenant, const std::string& id) {
  return fmt::format("reprise:1:record:{}:{}", tenant.tenant, id);
}

}  // namespace

void SharedRecords::put(const store::Shelf& tenant, const insight::Record& record) const {
  constexpr const char* kSeconds = "86400";
  if (is_up())
    valkey_->run(
        {{"SET", record_key(tenant, record.id), store::seal(record_json(record)), "EX", kSeconds}});
}

std::optional<Json> SharedRecords::find(const store::Shelf& tenant, const std::string& id) const {
  if (!is_up()) return std::nullopt;
  const auto replies =
      valkey_->run({{"GET", record_key(tenant, id)}, {"GET", format_1_record_key(tenant, id)}});
  if (!replies) return std::nullopt;
  return store::unseal((replies->front().text.empty() ? replies->back() : replies->front()).text);
}

void SharedRecords::remove(const store::Shelf& tenant, const std::string& id) const {
  if (is_up()) valkey_->run({{"DEL", record_key(tenant, id), format_1_record_key(tenant, id)}});
}

}  // namespace reprise
