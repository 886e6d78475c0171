#include "cli/peer_flags.h"

#include <fmt/ranges.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>
#include <optional>
#include <set>
#include <string_view>

namespace reprise {
namespace {

struct PeerFlag {
  enum class Value : uint8_t { kNone, kOne, kOnOrOff };

  /// Parted by spaces, as are the `neutral` values.
  std::string_view names;
  Value value = Value::kOne;
  /// Our word for it, in which `{}` is its value. Empty if there is nothing to do.
  std::string_view ours;
  /// If set, the flag is refused with this.
  std::string_view advice;
  /// With these values, it asks for what we do anyway.
  std::string_view neutral;
};

using Value = PeerFlag::Value;

constexpr PeerFlag refused(std::string_view names, std::string_view advice,
                           std::string_view neutral = "") {
  return {names, neutral.empty() ? Value::kNone : Value::kOne, "", advice, neutral};
}

constexpr std::array kPeerFlags = std::to_array<PeerFlag>({
    {"-m --model --model-path -hf -hfr --hf-repo", Value::kOne, "{}"},
    {"-c --ctx-size --max-model-len --context-length", Value::kOne, "--ctx-size={}", "",
     "0 -1 auto"},
    {"-a", Value::kOne, "--alias={}"},
    {"-ngl --gpu-layers --n-gpu-layers", Value::kOne, "--gpu-layers={}", "", "-1 all auto"},
    {"-t", Value::kOne, "--threads={}", "", "-1"},
    {"-cmoe", Value::kNone, "--cpu-moe"},
    {"-cram", Value::kOne, "--cache-ram={}MiB", "", "0 -1"},
    {"-ctk -ctv --cache-type-k --cache-type-v --kv-cache-dtype", Value::kOne, "--kv-type={}", "",
     "auto"},
    {"--no-enable-prefix-caching --disable-radix-cache --no-cache-prompt", Value::kNone,
     "--no-prefix-cache"},
    {"--chat-template-file", Value::kOne, "--chat-template={}"},
    {"--default-chat-template-kwargs", Value::kOne, "--chat-template-kwargs={}"},
    {"--temp", Value::kOne, "--temperature={}"},
    {"--repeat-penalty", Value::kOne, "--repetition-penalty={}"},
    {"-s", Value::kOne, "--seed={}"},
    {"-n --predict --n-predict", Value::kOne, "--max-tokens={}"},
    {"-rea", Value::kOne, "--reasoning={}"},
    {"--draft --draft-max --spec-draft-n-max", Value::kOne, "--draft-tokens={}"},
    {"-md --model-draft -hfd --hf-repo-draft --speculative-draft-model-path", Value::kOne,
     "--draft-model={}"},
    {"-mm", Value::kOne, "--mmproj={}"},
    {"--no-mmproj-auto --language-model-only", Value::kNone, "--no-mmproj"},
    {"--allowed-media-domains", Value::kOne, "--image-host={}"},
    {"-v", Value::kNone, "--verbose"},

    {"--enable-prefix-caching --cache-prompt --jinja --enable-auto-tool-choice -cb --cont-batching "
     "--enable-chunked-prefill --trust-remote-code --metrics --enable-metrics --slots --no-slots "
     "--mmap --no-mmap --mlock --swa-full -kvu --kv-unified --no-context-shift --no-webui "
     "--no-warmup --mmproj-auto --enable-prompt-tokens-details --enable-cache-report "
     "--embedding --embeddings --rerank --reranking --log-disable --log-prefix --log-timestamps "
     "--no-ui --async-scheduling "
     "--disable-uvicorn-access-log --backend-sampling --enforce-eager --disable-log-requests "
     "--disable-log-stats",
     Value::kNone},
    {"-np --parallel -b --batch-size -ub --ubatch-size -tb --threads-batch --threads-http --keep "
     "--cache-reuse --ctx-checkpoints -fit --fit --max-num-seqs --max-num-batched-tokens "
     "--chunked-prefill-size --block-size --swap-space --dtype --tool-call-parser "
     "-lv --verbosity --log-verbosity --uvicorn-log-level --log-level --prio --poll --numa -to "
     "--timeout --tokenizer-mode --load-format --max-logprobs --reasoning-parser "
     "--reasoning-format --limit-mm-per-prompt"},
    {"-fa --flash-attn --log-colors", Value::kOnOrOff},

    refused("--gpu-memory-utilization --mem-fraction-static", "use --gpu-memory with a size"),
    refused("-ncmoe --n-cpu-moe -ot --override-tensor --cpu-offload-gb",
            "use --cpu-moe, or leave it out: experts that do not fit stay in main memory"),
    refused("-tp --tp --tensor-parallel-size -pp --pipeline-parallel-size -dp --data-parallel-size",
            "leave it out: only --engine llama spreads a model over several GPUs, and by itself",
            "1"),
    refused("-ts --tensor-split -sm --split-mode -mg --main-gpu -dev --device",
            "choose GPUs with CUDA_VISIBLE_DEVICES"),
    refused("-hff --hf-file -q --quantization", "name the weights as owner/repo:QUANT"),
    refused("--hf-token -hft", "set HF_TOKEN"),
    refused("--download-dir", "set HF_HUB_CACHE"),
    refused("--offline", "set HF_HUB_OFFLINE=1"),
    refused("--api-key-file", "use --keys-file, whose lines start with a tenant's name"),
    refused("--allowed-origins --cors-origins", "use --cors-origin, once for each"),
    refused("--override-generation-config --generation-config",
            "use --temperature, --top-p, --top-k and --max-tokens"),
    refused("--slot-save-path", "leave it out: the cache is kept on disk, in --cache-dir"),
    refused("-r --reverse-prompt", "send 'stop' in the request"),
    refused("--mirostat --dry-multiplier --xtc-probability --samplers --sampling-seq",
            "leave it out: the samplers are penalties, temperature, top-k, top-p and min-p",
            "0 0.0"),
    refused(
        "--rope-scaling --rope-scale --rope-freq-base --yarn-orig-ctx --override-kv --hf-overrides",
        "use a model file that has those settings"),
    refused("--no-prefill-assistant", "send add_generation_prompt: true"),
    refused("--log-file", "redirect standard error"),
    refused("--context-shift", "use --compact-at, since no prompt is truncated"),
    refused("--speculative-config --spec-type --speculative-algorithm",
            "leave it out to draft from earlier text, or use --draft-model"),
    refused("--lora --lora-scaled --enable-lora --lora-modules",
            "merge the adapter into the model"),
    refused("-mmu --mmproj-url", "download the file, and give it to --mmproj"),
    refused("--allowed-local-media-path --media-path", "send images in base64"),
    refused("--ssl-key-file --ssl-cert-file --ssl-keyfile --ssl-certfile",
            "put a proxy with TLS in front"),
});

bool is_among(std::string_view word, std::string_view words) {
  return !word.empty() && word.find(' ') == word.npos &&
         fmt::format(" {} ", words).find(fmt::format(" {} ", word)) != std::string::npos;
}

}  // namespace

std::vector<std::string> translate_peer_flags(const CLI::App& serve,
                                              std::span<const std::string> words) {
  std::vector<std::string> ours;
  std::set<std::string> translated;
  std::vector<std::string> idle;
  for (auto next = words.begin(); next != words.end();) {
    const std::string& word = *next++;
    if (!word.starts_with('-')) {
      ours.push_back(word);
      continue;
    }
    std::string name = word.substr(0, word.find('='));
    std::optional<std::string> value;
    if (name.size() < word.size()) value = word.substr(name.size() + 1);
    std::ranges::replace(name, '_', '-');

    const auto* flag = std::ranges::find_if(
        kPeerFlags, [&](const PeerFlag& each) { return is_among(name, each.names); });
    if (flag == kPeerFlags.end()) {
      const CLI::Option* own = serve.get_option_no_throw(name);
      // The library would read `-hx` as `-h` and `-x`.
      if (own == nullptr) throw CLI::ValidationError("'" + word + "' is no command or flag here");
      ours.push_back(name + word.substr(name.size()));
      if (!value && own->get_items_expected_max() > 0 && next != words.end())
        ours.push_back(*next++);
      continue;
    }
    if (!value && next != words.end() &&
        (flag->value == Value::kOne ||
         (flag->value == Value::kOnOrOff && is_among(*next, "on off auto 0 1"))))
      value = *next++;
    if (!value && flag->value == Value::kOne) throw CLI::ValidationError(name, "it needs a value");
    if (is_among(value.value_or(""), flag->neutral)) continue;
    if (!flag->advice.empty()) throw CLI::ValidationError(name, std::string(flag->advice));
    if (flag->ours.empty()) {
      idle.push_back(name);
    } else if (const std::string own = fmt::format(fmt::runtime(flag->ours), value.value_or(""));
               translated.insert(own).second) {
      ours.push_back(own);
    }
  }
  if (!idle.empty()) spdlog::info("not needed here, and ignored: {}", fmt::join(idle, " "));
  return ours;
}

}  // namespace reprise
