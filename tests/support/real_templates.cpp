#include "support/real_templates.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>

namespace reprise::testing {

std::vector<std::string> real_template_names() {
  std::vector<std::string> names;
  for (const auto& file : std::filesystem::directory_iterator(REPRISE_TEMPLATES)) {
    if (file.path().extension() == ".jinja") names.push_back(file.path().stem());
  }
  std::ranges::sort(names);
  return names;
}

const TemplateTraits& traits_of_template(const std::string& name) {
  static std::map<std::string, TemplateTraits> known;
  if (const auto found = known.find(name); found != known.end()) return found->second;
  std::ostringstream text;
  text << std::ifstream(std::filesystem::path(REPRISE_TEMPLATES) / (name + ".jinja")).rdbuf();
  const ChatTemplate source(text.str());
  return known[name] = TemplateTraits(source, {{"add_generation_prompt", true},
                                               {"bos_token", "<s>"},
                                               {"eos_token", "</s>"},
                                               {"tools", nullptr}});
}

const std::vector<std::string>& varied_template_names() {
  static const std::vector<std::string> names = {"Qwen-Qwen3-0.6B",
                                                 "Qwen3.5-4B",
                                                 "meta-llama-Llama-3.3-70B-Instruct",
                                                 "mistralai-Mistral-Nemo-Instruct-2407",
                                                 "Mistral-Small-3.2-24B-Instruct-2506",
                                                 "GLM-4.7-Flash",
                                                 "google-gemma-4-31B-it",
                                                 "LFM2.5-8B-A1B",
                                                 "openai-gpt-oss-120b",
                                                 "deepseek-ai-DeepSeek-V3.1",
                                                 "deepseek-ai-DeepSeek-V4",
                                                 "Kimi-K2-Thinking",
                                                 "Kimi-K3",
                                                 "MiniMax-M3",
                                                 "muse-glimmer",
                                                 "Cohere2MoE"};
  return names;
}

}  // namespace reprise::testing
