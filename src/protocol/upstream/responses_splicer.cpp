#include <map>
#include <utility>

#include "protocol/upstream/splicer.h"

namespace reprise {
namespace {

// The provider has stored all rounds under the last one's id, but a stream keeps its first.
class ResponsesSplicer final : public Splicer {
 public:
  ResponsesSplicer(Calls calls, bool stores) : calls_(std::move(calls)), stores_(stores) {}

  void take_whole(Json reply) override {
    last_ = std::move(reply);
    if (!member(last_, "output").empty()) items_ = last_["output"];
  }

  std::string take_event(const Event& event) override {
    const Json& type = member(event.data, "type");
    if (!type.is_string()) return event.data.is_null() ? event.text : "";
    if (event.data.contains("response") && event.ends_stream()) {
      last_type_ = type;
      take_whole(event.data.at("response"));
      return "";
    }
    if (event.data.contains("response") && rounds_ > 0) return kKeepAliveComment;
    Json shown = event.data;
    if (shown.contains("response")) stream_id_ = member(shown["response"], "id");
    if (type == "response.output_item.done") items_.push_back(shown.at("item"));
    if (shown.contains("output_index")) {
      const size_t index = shown["output_index"];
      if (type == "response.output_item.added" && !is_own(shown.at("item")))
        shown_as_[index] = shown_++;
      if (!shown_as_.contains(index)) return kKeepAliveComment;
      shown["output_index"] = shown_as_[index];
    }
    return numbered(std::move(shown));
  }

  Json end_round() override {
    ++rounds_;
    shown_as_.clear();
    Json items = Json::array();
    for (Json& item : std::exchange(items_, Json::array())) {
      if (!is_own(item)) visible_.push_back(item);
      const bool is_reasoning = member(item, "type") == "reasoning";
      if (!stores_ && !is_reasoning) item.erase("id");
      if (stores_ || !is_reasoning || !member(item, "encrypted_content").is_null() ||
          !member(item, "content").empty())
        items.push_back(std::move(item));
    }
    return items;
  }

  bool awaits_results() const override { return member(last_, "status") == "completed"; }

  void cut_off() override {
    last_.update(
        {{"status", "incomplete"}, {"incomplete_details", {{"reason", "max_output_tokens"}}}});
    last_type_ = "response.incomplete";
  }

  Json last_id() const override { return member(last_, "id"); }

  Json visible_items() const override { return visible_; }

  Json whole() const override {
    Json reply = last_;
    reply["output"] = visible_;
    if (!stream_id_.is_null()) reply["id"] = stream_id_;
    return reply;
  }

  std::string stream_end() override {
    return numbered({{"type", last_type_}, {"response", whole()}});
  }

 private:
  bool is_own(const Json& item) const {
    return member(item, "type") == "function_call" && calls_.is_own(member(item, "name"));
  }

  std::string numbered(Json event) {
    event["sequence_number"] = sequence_++;
    return typed_event(event);
  }

  Calls calls_;
  bool stores_;
  size_t rounds_ = 0;
  // Of this round.
  Json items_ = Json::array();
  std::map<size_t, size_t> shown_as_;

  Json last_;
  Json last_type_;
  Json stream_id_;
  Json visible_ = Json::array();
  size_t shown_ = 0;
  size_t sequence_ = 0;
};

}  // namespace

std::unique_ptr<Splicer> responses_splicer(Splicer::Calls calls, bool stores) {
  return std::make_unique<ResponsesSplicer>(std::move(calls), stores);
}

}  // namespace reprise
