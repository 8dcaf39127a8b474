// JetStream's API is JSON over requests. The library's wrappers cannot send appends side by side
// and tell which were refused, so all of it goes through `Nats::request`.

#include <drover/cluster/jetstream.hpp>
#include <drover/messages/text.hpp>

#include <fmt/core.h>
#include <nats/nats.h>

#include <algorithm>
#include <thread>

namespace drover::cluster {
namespace {

using namespace std::chrono_literals;

constexpr Duration first_wait = 1s;
constexpr Duration longest_wait = 3s;
constexpr Duration retry_pause = 100ms;
constexpr std::size_t bytes_per_millisecond = 10'000;
constexpr std::string_view consumer = "workers";

std::int64_t in_nanoseconds(Duration time) { return std::chrono::nanoseconds(time).count(); }

std::int64_t error_in(const std::string& reply) {
  const JsonView error = JsonView(reply)["error"];
  return error.exists() ? error["err_code"].integer().value_or(-1) : 0;
}

std::string reason_in(const std::optional<Nats::Message>& reply) {
  if (!reply) return "no answer";
  if (!reply->status.empty()) return "no server answers for JetStream; was it started with -js?";
  return JsonView(reply->data)["error"]["description"].text();
}

/// As while servers start, or elect a leader.
bool will_pass(std::int64_t error) {
  return error == JSClusterNotAvailErr || error == JSClusterNoPeersErr ||
         error == JSClusterNotLeaderErr || error == JSInsufficientResourcesErr ||
         error == JSStreamOfflineErr || error == JSConsumerOfflineErr;
}

ClusterSettings checked(ClusterSettings settings) {
  const auto allowed = [](unsigned char c) { return std::isalnum(c) != 0 || c == '-' || c == '_'; };
  if (settings.name.empty() || settings.name.size() > 64 ||
      !std::ranges::all_of(settings.name, allowed))
    throw Failure(ErrorCode::invalid_input, "`cluster.name` has up to 64 letters, digits, _ and -");
  return settings;
}

}  // namespace

struct JetStream::Shape {
  std::string_view kind;
  bool keeps_all = false;  ///< Or only the last message of each key.
  Duration age{};
  bool is_queue = false;
};

class JetStream::Named final : public Stream {
 public:
  Named(JetStream& owner, std::string_view kind)
      : owner_(owner), name_(owner.stream_name(kind)), prefix_(owner.subject(kind) + '.') {}

  std::vector<Receipt> append(std::span<const Append> messages) override {
    std::vector<Nats::Message> requests;
    std::size_t bytes = 0;
    for (const auto& [key, data, after] : messages) {
      requests.push_back({.subject = prefix_ + key, .data = data, .after = after});
      bytes += data.size() + bytes_per_millisecond;
    }
    std::vector<Receipt> receipts;
    for (const auto& reply : owner_.nats_.request(
             std::move(requests), first_wait + Duration(bytes / bytes_per_millisecond)))
      receipts.push_back(receipt_in(reply));
    if (std::ranges::contains(receipts, Outcome::unknown, &Receipt::outcome))
      std::this_thread::sleep_for(retry_pause);
    return receipts;
  }

  std::optional<Message> last(const std::string& key) override {
    return get(JsonWriter().add("last_by_subj", prefix_ + key).done());
  }

  std::optional<Message> at(std::uint64_t seq) override {
    return get(JsonWriter().add("seq", seq).done());
  }

  std::vector<std::string> keys(const std::string& prefix) override {
    std::vector<std::string> all;
    for (;;) {
      JsonWriter query;
      query.add("subjects_filter", prefix_ + prefix + '>').add("offset", all.size());
      const auto reply = owner_.call("STREAM.INFO." + name_, query.done().text).value_or("");
      const auto page = JsonView(reply)["state"]["subjects"];
      for (const auto& member : page.members())
        all.emplace_back(member.first.substr(prefix_.size()));
      if (page.members().empty() ||
          std::cmp_greater_equal(all.size(), JsonView(reply)["total"].integer().value_or(0)))
        return all;
    }
  }

  void erase(const std::string& key, std::uint64_t seq) override {
    // To the server, these two stand for no bound.
    if (seq <= 1) return;
    const auto query = JsonWriter().add("filter", prefix_ + key).add("seq", seq).done();
    while (JsonView(owner_.call("STREAM.PURGE." + name_, query.text).value_or(""))["purged"]
               .integer() > 0) {
    }
  }

  std::size_t max_bytes() const override { return owner_.nats_.max_bytes(); }

 private:
  static Receipt receipt_in(const std::optional<Nats::Message>& reply) {
    if (reply && error_in(reply->data) == JSStreamWrongLastSequenceErr) return {Outcome::refused};
    const auto seq = reply ? JsonView(reply->data)["seq"].integer().value_or(0) : 0;
    if (seq == 0) return {.reason = reason_in(reply)};
    return {Outcome::stored, static_cast<std::uint64_t>(seq)};
  }

  /// Only the stream's leader answers this, so it is never behind an append.
  std::optional<Message> get(const RawJson& query) {
    const auto reply = owner_.call("STREAM.MSG.GET." + name_, query.text, JSNoMessageFoundErr);
    if (!reply) return std::nullopt;
    const auto message = JsonView(*reply)["message"];
    return Message{static_cast<std::uint64_t>(message["seq"].integer().value_or(0)),
                   from_base64(message["data"].text(), "a message from NATS")};
  }

  JetStream& owner_;
  std::string name_;
  std::string prefix_;
};

JetStream::JetStream(const ClusterSettings& settings)
    : settings_(checked(settings)),
      nats_(settings),
      records_(open({"log", true})),
      leases_(open({"leases", false, settings.lease})),
      active_(open({"active"})),
      spending_(open({"spending"})),
      queue_(open({"queue", true, 1min, true})) {
  const auto names = fmt::format("{}.{}", stream_name("queue"), consumer);
  if (call("CONSUMER.INFO." + names, {}, JSConsumerNotFoundErr)) return;
  JsonWriter reader;
  reader.add("durable_name", consumer).add("ack_policy", "explicit").add("max_waiting", 100'000);
  reader.add("ack_wait", in_nanoseconds(3s)).add("max_deliver", 20);
  JsonWriter body;
  body.add("stream_name", stream_name("queue")).add("config", reader.done());
  call("CONSUMER.DURABLE.CREATE." + names, body.done().text, JSConsumerWQMultipleUnfilteredErr);
}

std::string JetStream::subject(std::string_view rest) const {
  return fmt::format("{}.{}", settings_.name, rest);
}

std::string JetStream::stream_name(std::string_view kind) const {
  return fmt::format("{}-{}", settings_.name, kind);
}

std::string JetStream::ask(const std::string& subject, const std::string& body) {
  const auto deadline = Clock::now() + patience;
  for (auto wait = first_wait;; wait = std::min(2 * wait, longest_wait)) {
    auto reply = nats_.request({{"$JS.API." + subject, body}}, wait).front();
    if (reply && reply->status.empty() && !will_pass(error_in(reply->data))) {
      is_down_ = false;
      return std::move(reply->data);
    }
    if (Clock::now() >= deadline) is_down_ = true;
    if (is_down_ || !is_patient_)
      throw Failure(ErrorCode::storage_error, "NATS: " + reason_in(reply));
    std::this_thread::sleep_for(retry_pause);
  }
}

std::optional<std::string> JetStream::call(const std::string& subject, const std::string& body,
                                           std::int64_t tolerated) {
  auto reply = ask(subject, body);
  const auto error = error_in(reply);
  if (error == 0) return reply;
  if (error == tolerated) return std::nullopt;
  throw Failure(ErrorCode::storage_error, fmt::format("NATS refuses {}: {}", subject,
                                                      reason_in(Nats::Message{.data = reply})));
}

RawJson JetStream::config(const Shape& shape, std::size_t replicas) const {
  JsonWriter out;
  out.add("name", stream_name(shape.kind)).add("storage", "file").add("num_replicas", replicas);
  out.add("subjects", json_strings({subject(shape.kind) + ".>"}));
  out.add("retention", shape.is_queue ? "workqueue" : "limits");
  out.add("max_age", in_nanoseconds(shape.age)).add("duplicate_window", in_nanoseconds(100ms));
  return out.add("max_msgs_per_subject", shape.keeps_all ? -1 : 1).done();
}

std::unique_ptr<Stream> JetStream::open(const Shape& shape) {
  const auto name = stream_name(shape.kind);
  if (!call("STREAM.INFO." + name, {}, JSStreamNotFoundErr)) {
    const auto subject = "STREAM.CREATE." + name;
    const bool is_alone = !settings_.replicas && error_in(ask(subject, config(shape, 3).text)) ==
                                                     JSStreamReplicasNotSupportedErr;
    call(subject, config(shape, settings_.replicas.value_or(is_alone ? 1 : 3)).text,
         JSStreamNameExistErr);
  }
  return std::make_unique<Named>(*this, shape.kind);
}

void JetStream::set_lease(Duration length) {
  if (length < 1s) throw Failure(ErrorCode::invalid_input, "`cluster.lease` must be 1 s or more");
  const auto name = stream_name("leases");
  const auto info = call("STREAM.INFO." + name, {}).value_or("");
  const auto current = JsonView(info)["config"];
  const auto age = current["max_age"].integer().value_or(0);
  if (age == in_nanoseconds(length)) return;
  if (JsonView(info)["state"]["messages"].integer() > 0) {
    throw Failure(ErrorCode::invalid_input,
                  fmt::format("`cluster.lease` must be {} s, as on the workers that are running",
                              static_cast<double>(age) / 1e9));
  }
  const auto replicas = static_cast<std::size_t>(current["num_replicas"].integer().value_or(1));
  call("STREAM.UPDATE." + name, config({"leases", false, length}, replicas).text);
}

void JetStream::pull(const std::string& inbox, Duration time) {
  nats_.publish({fmt::format("$JS.API.CONSUMER.MSG.NEXT.{}.{}", stream_name("queue"), consumer),
                 JsonWriter().add("batch", 1).add("expires", in_nanoseconds(time)).done().text,
                 inbox});
}

}  // namespace drover::cluster
