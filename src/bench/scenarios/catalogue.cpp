#include "bench/scenarios/catalogue.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <random>

namespace reprise::bench {
namespace {

constexpr std::array kThings = {
    "invoice",        "refund",       "payment",        "subscription",  "coupon",
    "purchase order", "sales order",  "shipment",       "return label",  "warehouse",
    "customer",       "supplier",     "contract",       "sales lead",    "quote",
    "support ticket", "incident",     "alert rule",     "dashboard",     "report",
    "pull request",   "repository",   "release",        "build job",     "feature flag",
    "database",       "backup",       "storage bucket", "firewall rule", "certificate",
    "user account",   "team",         "access role",    "audit log",     "API key",
    "calendar event", "meeting room", "email draft",    "chat channel",  "document",
    "job posting",    "candidate",    "leave request",  "expense claim", "payslip",
    "ad campaign",    "newsletter",   "survey",         "blog post",     "product"};

struct Action {
  const char* verb;
  const char* description;
  const char* plain;
  const char* reworded;
};

constexpr std::array<Action, 10> kToolActions = {{
    {"get", "Get the details of one {}.", "Get me the details of {} {}.", "Show me {} {}."},
    {"delete", "Delete one {} for good.", "Please delete {} {}.",
     "Remove {} {}, it was a mistake."},
    {"archive", "Archive one {}, which hides it.", "Can you archive {} {}?",
     "Shelve {} {} for now."},
    {"restore", "Restore one archived {}.", "Restore {} {}, please.", "Bring back {} {}."},
    {"copy", "Make a copy of one {}.", "I need a copy of {} {}.", "Duplicate {} {} for me."},
    {"approve", "Approve one pending {}.", "Go ahead and approve {} {}.", "Sign off on {} {}."},
    {"reject", "Reject one pending {}.", "We have to reject {} {}.", "Turn down {} {}."},
    {"export", "Export one {} as a PDF file.", "Export {} {} for the auditor.", "Download {} {}."},
    {"lock", "Lock one {} against changes.", "Lock {} {} until Monday.", "Freeze {} {}."},
    {"watch", "Watch one {} and notify of updates.", "Watch {} {} for me.",
     "Keep an eye on {} {}."},
}};

std::string tool_name(const Action& action, const char* thing) {
  std::string name = fmt::format("{}_{}", action.verb, thing);
  std::ranges::replace(name, ' ', '_');
  return name;
}

}  // namespace

Json tool_catalogue() {
  const Json parameters = {{"type", "object"},
                           {"properties", {{"id", {{"type", "string"}}}}},
                           {"required", Json::array({"id"})}};
  Json tools = Json::array();
  for (const char* thing : kThings) {
    for (const Action& action : kToolActions) {
      tools.push_back({{"type", "function"},
                       {"function",
                        {{"name", tool_name(action, thing)},
                         {"description", fmt::format(fmt::runtime(action.description), thing)},
                         {"parameters", parameters}}}});
    }
  }
  return tools;
}

Question tool_question(size_t number) {
  std::mt19937_64 random(number);
  const char* thing = kThings[random() % kThings.size()];
  const Action& action = kToolActions[random() % kToolActions.size()];
  const std::string id = std::to_string(1000 + (random() % 9000));
  const bool reworded = number % 2 == 1;
  return {fmt::format(fmt::runtime(reworded ? action.reworded : action.plain), thing, id),
          tool_name(action, thing), id, reworded};
}

}  // namespace reprise::bench
