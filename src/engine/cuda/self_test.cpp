#include "engine/cuda/self_test.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <tuple>

#include "base/error.h"
#include "engine/cuda/cuda_engine.h"
#include "engine/native/native_engine.h"
#include "engine/own_pages.h"
#include "engine/self_test.h"

namespace reprise::cuda {
namespace {

// The prefill reaches into a second segment.
constexpr size_t kTestTokens = 530;
constexpr size_t kTestOutputs = 5;
// The CPU rounds activations to eight bits, which is most of the difference. A fault gives about 1.
constexpr float kTolerance = 0.1F;

arch::ModelSpec first_layers(arch::ModelSpec spec) {
  std::set<std::tuple<arch::Mixer, bool, bool>> kinds;
  size_t count = 0;
  for (size_t index = 0; index < spec.layers.size(); ++index) {
    const arch::LayerSpec& layer = spec.layers[index];
    // Only outputs pass the last layer, so one more follows.
    if (kinds.emplace(layer.mixer, layer.slides, layer.has_experts).second) count = index + 2;
  }
  spec.keep_first(std::min(count, spec.layers.size()));
  spec.embeds = false;
  // Sparse attention then has to leave out a few blocks.
  size_t& blocks = spec.attention.indexer.blocks;
  blocks = std::min(blocks, (kTestTokens / arch::IndexerSpec::kBlockTokens) - 8);
  return spec;
}

// Of the last tokens, which come in the prefill's last step, or else one by one.
std::vector<float> last_logits(Engine& engine, bool is_one_by_one) {
  const EngineInfo& info = engine.info();
  const Tokens tokens = test_tokens(info, kTestTokens);
  const size_t silent = tokens.size() - std::min(kTestOutputs, tokens.size());
  std::vector<float> logits((tokens.size() - silent) * info.vocabulary);
  const OwnPages own(engine, tokens.size());
  const auto sequence = engine.resume({}, {}, {});
  for (size_t first = 0, end = 0; first < tokens.size(); first = end) {
    end = std::min(first + info.max_step_tokens,
                   is_one_by_one ? std::max(silent, first + 1) : tokens.size());
    const size_t outputs = end - std::clamp(silent, first, end);
    const size_t row = outputs > 0 ? end - outputs - silent : 0;
    const Slice slice{
        .sequence = sequence.get(),
        .pages = own.pages,
        .position = first,
        .tokens = TokenSpan(tokens).subspan(first, end - first),
        .preceding = TokenSpan(tokens).first(first),
        .outputs = outputs,
        .logits = std::span(logits).subspan(row * info.vocabulary, outputs * info.vocabulary),
        .window_pages = own.blocks};
    engine.step({&slice, 1});
  }
  return logits;
}

// The median over rows, since a near tie between experts may move one row far.
float relative_distance(std::span<const float> actual, std::span<const float> expected,
                        size_t columns) {
  std::vector<float> distances;
  for (size_t first = 0; first < actual.size(); first += columns) {
    double difference = 0;
    double length = 1e-30;
    for (size_t i = first; i < first + columns; ++i) {
      difference += std::pow(actual[i] - expected[i], 2);
      length += std::pow(expected[i], 2);
    }
    const auto distance = static_cast<float>(std::sqrt(difference / length));
    if (std::isnan(distance)) return distance;
    distances.push_back(distance);
  }
  std::ranges::sort(distances);
  return distances[distances.size() / 2];
}

}  // namespace

float run_self_test(const GgufFile& file, const EngineOptions& options) {
  const arch::ModelSpec spec = first_layers(arch::ModelSpec::read(file));
  const auto engine = make_engine(file, spec, options);
  const std::vector<float> together = last_logits(*engine, false);
  const auto fail = [&](const std::string& finding) {
    throw Error("{} failed its self-test: {}; use --engine llama", engine->info().description,
                finding);
  };
  const std::vector<float> alone = last_logits(*engine, true);
  if (!same_bits(together, alone)) fail("a token has other logits alone than in a batch");

  const auto reference = native::make_engine(file, spec, options.threads);
  const float distance =
      relative_distance(together, last_logits(*reference, false), engine->info().vocabulary);
  if (!(distance <= kTolerance))
    fail(fmt::format("its logits are {:.0f}% from the CPU's, and may be {:.0f}%", 100 * distance,
                     100 * kTolerance));
  return distance;
}

}  // namespace reprise::cuda
