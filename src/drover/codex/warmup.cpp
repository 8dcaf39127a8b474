#include <drover/codex/requests.hpp>
#include <drover/codex/warmup.hpp>

namespace drover::codex {
namespace {

// A session's own ids are numbers.
constexpr const char* start_id = "start";
constexpr const char* prime_id = "prime";
constexpr const char* turn_id = "turn";
constexpr const char* end_id = "end";

constexpr std::size_t max_early_messages = 64;

/// It has nothing of any session, and its URL fails before there is a socket.
Request start_rehearsal(bool on_disk) {
  JsonWriter params;
  params.add("cwd", "/").add("sandbox", "read-only").add("ephemeral", !on_disk);
  params.add("modelProvider", "nowhere");
  params.splice("config", R"({"projects":{"/":{"trust_level":"untrusted"}},)"
                          R"("model_providers":{"nowhere":{"name":"nowhere","base_url":"none:",)"
                          R"("request_max_retries":0,"stream_max_retries":0}}})");
  return {"thread/start", params.done()};
}

std::string thread_in(const Message& reply) {
  return JsonView(reply.body.text)["thread"]["id"].text();
}

}  // namespace

Warmup::Warmup(Multiplexer& wire, Plan plan, Lease keeping, Lease rehearsing)
    : wire_(wire), plan_(std::move(plan)), keeping_(keeping), rehearsing_(rehearsing) {
  wire_.attach(keeping_);
  if (plan_.thread) wire_.call(keeping_, start_id, {"thread/start", *plan_.thread});
}

void Warmup::rehearse() {
  if (handed_over_) return;
  if (started_ && plan_.on_disk) {
    // Before any item, Codex stores the thread with its context. This one it then drops.
    priming_ = true;
    return wire_.call(keeping_, prime_id,
                      inject_items(thread_in(*started_), {{R"({"type":"other"})"}}));
  }
  wire_.attach(rehearsing_);
  wire_.call(rehearsing_, start_id, start_rehearsal(plan_.on_disk));
}

void Warmup::go_on_rehearsing(const Message& message) {
  if (message.kind == Message::Kind::result && message.id == start_id) {
    rehearsal_ = thread_in(message);
    wire_.call(rehearsing_, turn_id,
               start_turn(rehearsal_, {input_items({"."})}, Sandbox::read_only));
  } else if (message.is_reply() && message.id == end_id) {
    wire_.forget(rehearsing_);
  } else if (message.method == "turn/completed" || message.kind == Message::Kind::error) {
    wire_.call(rehearsing_, end_id,
               plan_.on_disk ? delete_thread(rehearsal_) : release_thread(rehearsal_));
  }
}

void Warmup::hand_over(Lease lease) {
  wire_.hand_over(keeping_, lease);
  keeping_ = lease;
  handed_over_ = true;
}

bool Warmup::takes(Lease lease, const std::string& id, const Request& request) {
  if (lease != keeping_ || request.method != "thread/start" || plan_.thread != request.params)
    return false;
  plan_.thread.reset();
  asked_as_ = id;
  return true;
}

void Warmup::sift(Lease lease, std::vector<Message>& messages) {
  for (auto& message : std::exchange(messages, {})) {
    if (lease == rehearsing_) {
      go_on_rehearsing(message);
    } else if (message.is_reply() && message.id == start_id) {
      started_ = std::move(message);
    } else if (message.is_reply() && message.id == prime_id) {
      priming_ = false;
    } else if (handed_over_) {
      messages.push_back(std::move(message));
    } else if (early_.size() < max_early_messages) {
      early_.push_back(std::move(message));
    }
  }
}

std::vector<Message> Warmup::take_messages() {
  if (!handed_over_) return {};
  if (started_ && !priming_ && !asked_as_.empty()) {
    started_->id = std::exchange(asked_as_, {});
    early_.push_back(std::move(*started_));
    started_.reset();
  }
  return std::exchange(early_, {});
}

}  // namespace drover::codex
