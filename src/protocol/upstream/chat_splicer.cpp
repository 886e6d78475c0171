#include <map>
#include <utility>

#include "protocol/upstream/splicer.h"

namespace reprise {
namespace {

// A call's name may come in any of its chunks, so all calls wait for the end of their round.
class ChatSplicer final : public Splicer {
 public:
  explicit ChatSplicer(Calls calls) : calls_(std::move(calls)) {}

  void take_whole(Json reply) override {
    last_ = std::move(reply);
    const Json& choice = last_.at("choices").at(0);
    round_ = choice.at("message");
    finish_ = member(choice, "finish_reason");
  }

  std::string take_event(const Event& event) override {
    if (event.data == "[DONE]") return "";
    if (!member(event.data, "choices").is_array()) return event.text;
    Json chunk = event.data;
    if (id_.is_null()) id_ = member(chunk, "id");
    chunk["id"] = id_;
    if (chunk["choices"].empty()) {
      usage_chunk_ = std::move(chunk);
      return "";
    }
    Json& choice = chunk["choices"].front();
    if (Json finish = std::exchange(choice["finish_reason"], {}); !finish.is_null())
      finish_ = std::move(finish);
    Json& delta = choice["delta"] = member_or(choice, "delta", Json::object());
    for (const Json& piece : member(delta, "tool_calls")) add_call_piece(piece);
    delta.erase("tool_calls");
    if (delta.contains("role") && std::exchange(has_role_, true)) delta.erase("role");
    for (const auto& [key, value] : delta.items()) {
      if (value.is_string() && key != "role") append_member(round_, key, value);
    }
    if (needs_gap_ && !member_or<std::string>(delta, "content", "").empty()) {
      delta["content"] = "\n\n" + delta["content"].get<std::string>();
      needs_gap_ = false;
    }
    last_ = chunk;
    if (delta.empty()) return kKeepAliveComment;
    chunk.erase("usage");
    return data_event(chunk);
  }

  Json end_round() override {
    Json message = std::exchange(round_, Json::object());
    for (auto& [index, call] : std::exchange(pieces_, {})) message["tool_calls"].push_back(call);
    message["role"] = "assistant";
    has_calls_ = !member(message, "tool_calls").empty();
    if (has_calls_) {
      for (Json& call : message["tool_calls"]) calls_.unwrap(call);
    }
    for (const auto& [key, value] : message.items()) show(key, value);
    needs_gap_ = !member_or<std::string>(visible_, "content", "").empty();
    // Providers refuse some of their own fields in a request.
    Json item = {{"role", "assistant"}, {"content", member(message, "content")}};
    for (const char* key : {"tool_calls", "reasoning_content", "reasoning_details"}) {
      if (!member(message, key).empty()) item[key] = message[key];
    }
    return Json::array({std::move(item)});
  }

  // A call that was forced ends with "stop".
  bool awaits_results() const override {
    return has_calls_ && (finish_ == "tool_calls" || finish_ == "stop");
  }

  void cut_off() override { finish_ = "length"; }

  Json visible_items() const override { return Json::array({visible_}); }

  Json whole() const override {
    Json reply = last_;
    reply["choices"][0].update({{"message", visible_}, {"finish_reason", finish()}});
    return reply;
  }

  std::string stream_end() override {
    Json delta = Json::object();
    for (const Json& call : member(visible_, "tool_calls")) {
      Json& list = delta["tool_calls"];
      list.push_back(call);
      list.back()["index"] = list.size() - 1;
    }
    last_["choices"] = Json::array({{{"index", 0}, {"delta", delta}, {"finish_reason", finish()}}});
    return data_event(last_) + (usage_chunk_.is_null() ? "" : data_event(usage_chunk_)) +
           "data: [DONE]\n\n";
  }

 private:
  void add_call_piece(const Json& piece) {
    Json& call = pieces_[member_or(piece, "index", pieces_.size())];
    for (const auto& [key, value] : piece.items()) {
      if (key != "index" && key != "function" && !value.is_null() && !call.contains(key))
        call[key] = value;
    }
    for (const auto& [key, value] : member(piece, "function").items()) {
      if (value.is_string()) append_member(call["function"], key, value);
    }
  }

  void show(const std::string& key, const Json& value) {
    if (key == "tool_calls") {
      for (const Json& call : value) {
        if (!calls_.is_own(member(call, "function", "name"))) visible_[key].push_back(call);
      }
    } else if (key == "role" || !member(visible_, key).is_string()) {
      visible_[key] = value;
    } else if (!string_in(value).empty()) {
      const bool is_first = visible_[key].get_ref<const std::string&>().empty();
      append_member(visible_, key, (is_first ? "" : "\n\n") + value.get<std::string>());
    }
  }

  Json finish() const {
    return finish_ == "tool_calls" && !visible_.contains("tool_calls") ? Json("stop") : finish_;
  }

  Calls calls_;
  Json id_;  // Of the first round.
  Json round_ = Json::object();
  std::map<size_t, Json> pieces_;
  Json finish_;
  bool has_calls_ = false;
  Json last_;  // The last whole reply, or chunk with a choice.
  Json usage_chunk_;
  Json visible_ = {{"role", "assistant"}, {"content", nullptr}};
  bool has_role_ = false;
  bool needs_gap_ = false;  // Between two rounds' text.
};

}  // namespace

std::unique_ptr<Splicer> chat_splicer(Splicer::Calls calls) {
  return std::make_unique<ChatSplicer>(std::move(calls));
}

}  // namespace reprise
