#include "protocol/llama_server.h"

#include <utility>

#include "protocol/errors.h"
#include "protocol/openai_request.h"
#include "protocol/settings.h"

namespace reprise::llama_server {
namespace {

const char* stop_type(Finish finish) {
  if (finish == Finish::kStopString) return "word";
  return is_cut_off(finish) ? "limit" : "eos";
}

Json timings(const Usage& usage) {
  Json json = {{"cache_n", usage.cached_tokens}};
  const auto add = [&](const std::string& part, size_t count, double ms) {
    const auto tokens = static_cast<double>(count);
    json.update({{part + "_n", count},
                 {part + "_ms", ms},
                 {part + "_per_token_ms", count > 0 ? ms / tokens : 0},
                 {part + "_per_second", ms > 0 ? 1000 * tokens / ms : 0}});
  };
  add("prompt", usage.prompt_tokens - usage.cached_tokens, usage.prefill_ms);
  add("predicted", usage.completion_tokens, usage.decode_ms);
  return json;
}

class Writer final : public ReplyWriter {
 public:
  explicit Writer(ReplyHead head) : head_(std::move(head)) {}

  Json whole(std::span<const Delta> replies, const Usage& usage) override {
    Json all = Json::array();
    for (const Delta& reply : replies) all.push_back(result(reply, usage));
    return all.size() == 1 ? all.front() : all;
  }

  // The last event has no text.
  std::string stream_delta(const Delta& delta, const Usage& usage) override {
    std::string events;
    if (!delta.parts.empty()) events = data_event(result({delta.choice, delta.parts}, usage));
    if (delta.finish)
      events += data_event(result({delta.choice, {}, {}, delta.finish, delta.stop_string}, usage));
    return events;
  }

  std::string stream_progress(const PrefillProgress& progress) override {
    return data_event(
        {{"index", 0}, {"content", ""}, {"stop", false}, {"prompt_progress", progress.json()}});
  }

  std::string keep_alive(const std::optional<Usage>& /*usage*/) override {
    return kKeepAliveComment;
  }
  std::string stream_end(const Usage& /*usage*/) override { return ""; }
  std::string stream_error(const RequestError& error) override {
    return data_event(openai_error(error));
  }

 private:
  Json result(const Delta& delta, const Usage& usage) const {
    Json json = {{"index", delta.choice},
                 {"content", delta.message().content},
                 {"stop", delta.finish.has_value()},
                 {"tokens_predicted", usage.completion_tokens},
                 {"tokens_evaluated", usage.prompt_tokens}};
    if (!delta.finish) return json;
    json.update({{"model", head_.model},
                 {"stop_type", stop_type(*delta.finish)},
                 {"stopping_word", delta.stop_string},
                 {"truncated", delta.finish == Finish::kContextFull},
                 {"tokens_cached", usage.cached_tokens},
                 {"timings", timings(usage)}});
    return json;
  }

  ReplyHead head_;
};

}  // namespace

Request read_request(const Json& json, bool is_infill, const RequestDefaults& defaults) {
  constexpr size_t kMaxFiles = 1000;
  const Field body(json);
  Request request =
      openai::read_raw_request(body, is_infill ? "infill" : "llama-server's completion", defaults);
  request.max_tokens = read_token_limit(body, "max_tokens", defaults);
  if (!is_infill) return request;
  request.prompts = {body["input_prefix"].text() + body["prompt"].text_or_empty()};
  Infill& infill = request.infill.emplace(Infill{body["input_suffix"].text()});
  for (const Field& file : body["input_extra"].items(kMaxFiles))
    infill.files.push_back({file["filename"].text_or_empty(), file["text"].text()});
  return request;
}

std::unique_ptr<ReplyWriter> make_writer(ReplyHead head) {
  return std::make_unique<Writer>(std::move(head));
}

}  // namespace reprise::llama_server
