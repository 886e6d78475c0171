#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "protocol/conversation_builder.h"
#include "protocol/reported_usage.h"
#include "protocol/upstream/splicer.h"

namespace reprise {
namespace {

class MessagesSplicer final : public Splicer {
 public:
  explicit MessagesSplicer(Calls calls) : calls_(std::move(calls)) {}

  void take_whole(Json reply) override {
    last_ = std::move(reply);
    stop_ = member(last_, "stop_reason");
    for (const Json& block : last_.at("content")) blocks_.emplace(blocks_.size(), Block{block});
  }

  std::string take_event(const Event& event) override {
    const Json& type = member(event.data, "type");
    if (type == "message_start") counts_ = nullptr;
    gather_usage(event.data, counts_);
    if (type == "message_delta") {
      last_ = event.data;
      stop_ = member(last_, "delta", "stop_reason");
    }
    if (type == "message_delta" || type == "message_stop") return "";
    if (type == "message_start") return std::exchange(has_started_, true) ? "" : event.text;
    if (!event.data.contains("index")) return event.text;

    Block& block = blocks_[event.data.at("index")];
    if (type == "content_block_start") {
      block.json = event.data.at("content_block");
      if (!is_own(block.json)) block.shown_as = shown_++;
    }
    if (type == "content_block_delta") add_delta(event.data.at("delta"), block);
    if (!block.shown_as) return kKeepAliveComment;
    Json shown = event.data;
    shown["index"] = *block.shown_as;
    return typed_event(shown);
  }

  Json end_round() override {
    Json content = Json::array();
    for (auto& [index, block] : std::exchange(blocks_, {})) {
      if (!block.input.empty()) {
        Json input = parse_arguments(block.input);
        block.json["input"] = input.is_object() ? std::move(input) : Json::object();
      }
      if (!is_own(block.json)) visible_.push_back(block.json);
      // A request may not have an empty text.
      if (member(block.json, "text") != Json("")) content.push_back(std::move(block.json));
    }
    if (content.empty()) return content;
    return Json::array({{{"role", "assistant"}, {"content", std::move(content)}}});
  }

  bool awaits_results() const override { return stop_ == "tool_use"; }

  void cut_off() override { stop_ = "max_tokens"; }

  Json visible_items() const override {
    return Json::array({{{"role", "assistant"}, {"content", visible_}}});
  }

  Json whole() const override {
    Json reply = last_;
    reply.update({{"content", visible_}, {"stop_reason", stop()}});
    return reply;
  }

  // The client has had the first round's usage, and this overwrites it.
  std::string stream_end() override {
    last_.update({{"type", "message_delta"}, {"usage", member(counts_, "usage")}});
    last_["delta"]["stop_reason"] = stop();
    return typed_event(last_) + typed_event({{"type", "message_stop"}});
  }

 private:
  struct Block {
    Json json;
    std::string input;
    std::optional<size_t> shown_as;
  };

  static bool is_call(const Json& block) { return member(block, "type") == "tool_use"; }
  bool is_own(const Json& block) const {
    return is_call(block) && calls_.is_own(member(block, "name"));
  }

  static void add_delta(const Json& delta, Block& block) {
    for (const auto& [key, value] : delta.items()) {
      if (key == "partial_json") {
        block.input += value.get_ref<const std::string&>();
      } else if (key == "citation") {
        block.json["citations"].push_back(value);
      } else if (key != "type" && value.is_string()) {
        append_member(block.json, key, value);
      }
    }
  }

  Json stop() const {
    return awaits_results() && std::ranges::none_of(visible_, is_call) ? Json("end_turn") : stop_;
  }

  Calls calls_;
  std::map<size_t, Block> blocks_;  // Of this round.
  Json counts_;
  Json stop_;
  Json last_;  // The last whole reply, or `message_delta`.
  Json visible_ = Json::array();
  size_t shown_ = 0;
  bool has_started_ = false;
};

}  // namespace

std::unique_ptr<Splicer> messages_splicer(Splicer::Calls calls) {
  return std::make_unique<MessagesSplicer>(std::move(calls));
}

}  // namespace reprise
