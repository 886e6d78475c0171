// FUZZ=TARGET reprise_fuzz CORPUS [libFuzzer's flags]
#include <spdlog/spdlog.h>

#include <fstream>
#include <map>
#include <random>

#include "base/error.h"
#include "base/json.h"
#include "base/machine.h"
#include "fuzz/targets.h"

namespace reprise::fuzz {
namespace {

const Target& chosen() {
  static const std::map<std::string, Target (*)()> targets{
      {"requests", requests}, {"logs", logs},     {"replies", replies}, {"disk", disk},
      {"imports", imports},   {"models", models}, {"weights", weights}, {"images", images}};
  static const Target target = targets.at(environment("FUZZ").value_or(""))();
  return target;
}

void gather(Json& json, std::vector<Json*>& nodes) {
  nodes.push_back(&json);
  if (!json.is_structured()) return;
  for (Json& child : json) gather(child, nodes);
}

// Most changes to its bytes would make a text no JSON, and end at the parser.
void change_a_value(Json& json, std::minstd_rand& random) {
  static const Json odd = parse_json(
      R"([null, true, 0, 1, -1, 3, 0.5, 1e30, 4294967296, 18446744073709551615, "", "\u0000", "<|im_end|>", [], {}, [[]], [null]])");
  std::vector<Json*> nodes;
  gather(json, nodes);
  Json& node = *nodes[random() % nodes.size()];
  Json other = random() % 2 == 0 ? odd[random() % odd.size()] : *nodes[random() % nodes.size()];
  if (!node.is_structured() || node.empty() || random() % 3 == 0) {
    node = std::move(other);
  } else if (random() % 2 == 0) {
    node.erase(std::next(node.begin(), static_cast<ptrdiff_t>(random() % node.size())));
  } else if (node.is_array()) {
    node.push_back(std::move(other));
  } else if (other.is_object()) {
    node.update(other);
  }
}

}  // namespace
}  // namespace reprise::fuzz

// NOLINTBEGIN(readability-identifier-naming)
extern "C" size_t LLVMFuzzerMutate(char* data, size_t size, size_t most);

extern "C" int LLVMFuzzerInitialize(const int* argc, char*** argv) {
  spdlog::set_level(spdlog::level::off);
  if (*argc < 2 || !std::filesystem::is_directory((*argv)[1])) return 0;
  for (size_t number = 0; const std::string& seed : reprise::fuzz::chosen().seeds)
    std::ofstream(fmt::format("{}/seed-{}", (*argv)[1], number++)) << seed;
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(char* data, size_t size, size_t most, unsigned seed) try {
  std::minstd_rand random(seed);
  if (random() % 4 == 0) return LLVMFuzzerMutate(data, size, most);
  reprise::Json json = reprise::parse_json({data, size});
  reprise::fuzz::change_a_value(json, random);
  return reprise::dump_json(json).copy(data, most);
} catch (const reprise::Error&) {
  return LLVMFuzzerMutate(data, size, most);
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) try {
  reprise::fuzz::chosen().run({data, size});
  return 0;
} catch (const reprise::Error&) {
  return 0;
}
// NOLINTEND(readability-identifier-naming)
