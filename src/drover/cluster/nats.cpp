#include <drover/cluster/nats.hpp>
#include <drover/io/log.hpp>
#include <drover/io/workers.hpp>
#include <drover/messages/text.hpp>

#include <fmt/core.h>
#include <nats/nats.h>

#include <algorithm>
#include <ranges>
#include <regex>

namespace drover::cluster {
namespace {

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

constexpr std::size_t header_bytes = 1024;
constexpr int max_pending_messages = 1 << 20;
constexpr int max_pending_bytes = 1 << 29;

std::string without_passwords(const std::string& urls) {
  return std::regex_replace(urls, std::regex("(^|//|,)[^,/]*@"), "$1");
}

std::string last_error(natsStatus status) {
  const std::string text = nats_GetLastError(nullptr) != nullptr ? nats_GetLastError(nullptr) : "";
  // It begins with a place in the library's source.
  const auto start = text.find("): ");
  return start == std::string::npos ? natsStatus_GetText(status) : text.substr(start + 3);
}

void check(natsStatus status, std::string_view key) {
  if (status != NATS_OK)
    throw Failure(ErrorCode::invalid_input,
                  fmt::format("`cluster.{}`: {}", key, without_passwords(last_error(status))));
}

const char* secret_in(const std::string& variable, std::string_view key) {
  const char* value = secure_getenv(variable.c_str());
  if (value != nullptr) return value;
  throw Failure(ErrorCode::invalid_input,
                fmt::format("`cluster.{}` must name a variable that is set", key));
}

void set_servers(natsOptions* options, const std::string& list) {
  std::vector<std::string> urls;
  for (const auto url : std::views::split(list, ','))
    urls.emplace_back(trim(std::string_view(url)));
  std::vector<const char*> pointers;
  pointers.reserve(urls.size());
  for (const auto& url : urls) pointers.push_back(url.c_str());
  check(natsOptions_SetServers(options, pointers.data(), static_cast<int>(urls.size())), "url");
}

void set_identity(natsOptions* options, const ClusterSettings& settings) {
  if (const auto& file = settings.credentials; !file.empty()) {
    read_file(file, 1U << 20U);
    check(natsOptions_SetUserCredentialsFromFiles(options, file.c_str(), nullptr), "credentials");
  }
  if (!settings.user.empty()) {
    check(natsOptions_SetUserInfo(options, settings.user.c_str(),
                                  secret_in(settings.password_env, "password_env")),
          "user");
  }
  if (!settings.token_env.empty())
    check(natsOptions_SetToken(options, secret_in(settings.token_env, "token_env")), "token_env");
}

void set_tls(natsOptions* options, const ClusterSettings& settings) {
  if (!settings.url.contains("tls://") && settings.tls_ca.empty() &&
      settings.tls_certificate.empty())
    return;
  check(natsOptions_SetSecure(options, true), "url");
  if (!settings.tls_ca.empty())
    check(natsOptions_LoadCATrustedCertificates(options, settings.tls_ca.c_str()), "tls_ca");
  if (!settings.tls_certificate.empty()) {
    check(natsOptions_LoadCertificatesChain(options, settings.tls_certificate.c_str(),
                                            settings.tls_key.c_str()),
          "tls_certificate");
  }
}

void set_behaviour(natsOptions* options) {
  natsOptions_SetName(options, "drover");
  natsOptions_SetSendAsap(options, true);
  natsOptions_UseGlobalMessageDelivery(options, true);
  natsOptions_SetTimeout(options, 5000);
  natsOptions_SetMaxReconnect(options, -1);
  natsOptions_SetReconnectWait(options, 100);
  // A server that falls silent is left well within a lease.
  natsOptions_SetPingInterval(options, 1500);
  natsOptions_SetMaxPingsOut(options, 2);
  natsOptions_SetWriteDeadline(options, 5000);
  natsOptions_SetErrorHandler(
      options,
      [](natsConnection* connection, natsSubscription*, natsStatus status, void*) {
        std::array<char, 256> text{};
        const char* said = nullptr;
        natsConnection_GetLastError(connection, &said);
        if (said != nullptr) std::string_view(said).copy(text.data(), text.size() - 1);
        io::log_error(fmt::format("NATS: {}: {}", natsStatus_GetText(status), text.data()));
      },
      nullptr);
}

Nats::Message taken(natsMsg* raw) {
  const Owned<natsMsg> message(raw, natsMsg_Destroy);
  const auto text = [](const char* given) { return given != nullptr ? given : ""; };
  const char* status = nullptr;
  natsMsgHeader_Get(raw, "Status", &status);
  return {natsMsg_GetSubject(raw),
          {text(natsMsg_GetData(raw)), static_cast<std::size_t>(natsMsg_GetDataLength(raw))},
          text(natsMsg_GetReply(raw)),
          text(status)};
}

/// The library may call a handler once more after it has been unsubscribed, and says when it is
/// done with it.
struct Listener {
  std::recursive_mutex mutex;
  std::function<void(Nats::Message)> handler;
};

}  // namespace

struct Nats::State {
  /// The replies to one call of `request`.
  struct Replies {
    std::vector<std::optional<Nats::Message>> all;
    std::size_t missing = 0;
    std::condition_variable complete{};
  };

  void on_reply(Message reply) {
    const std::lock_guard lock(mutex);
    const auto entry = awaited.extract(reply.subject);
    if (!entry) return;
    const auto [replies, place] = entry.mapped();
    replies->all[place] = std::move(reply);
    if (--replies->missing == 0) replies->complete.notify_one();
  }

  Owned<natsConnection> connection{nullptr, natsConnection_Destroy};
  std::size_t max_bytes = 0;
  std::string inbox;
  std::mutex mutex;
  std::uint64_t requests = 0;
  std::map<std::string, std::pair<Replies*, std::size_t>> awaited;
  Subscription subscription;
};

Nats::Nats(const ClusterSettings& settings) : state_(std::make_unique<State>()) {
  // The library's threads inherit this one's blocked signals.
  Result<Done> connected;
  io::start_thread([&] {
    connected = attempt([&] {
      natsOptions* made = nullptr;
      check(natsOptions_Create(&made), "url");
      const Owned<natsOptions> options(made, natsOptions_Destroy);
      set_servers(made, settings.url);
      set_identity(made, settings);
      set_tls(made, settings);
      set_behaviour(made);
      natsConnection* connection = nullptr;
      auto status = natsConnection_Connect(&connection, made);
      // With libnats 3.4.1, about one in 250 logins with good credentials is refused.
      for (int repeats = settings.credentials.empty() ? 0 : 3;
           repeats > 0 && status == NATS_CONNECTION_AUTH_FAILED; --repeats)
        status = natsConnection_Connect(&connection, made);
      if (status != NATS_OK) {
        throw Failure(
            status == NATS_CONNECTION_AUTH_FAILED ? ErrorCode::unauthorized
                                                  : ErrorCode::connection_failed,
            without_passwords(fmt::format("cannot connect to NATS at {}: {}",
                                          without_passwords(settings.url), last_error(status))));
      }
      state_->connection.reset(connection);
      state_->max_bytes = static_cast<std::size_t>(std::min<std::int64_t>(
                              natsConnection_GetMaxPayload(connection), 1 << 20)) -
                          header_bytes;
      state_->inbox = new_inbox();
      state_->subscription = subscribe(
          state_->inbox + ".*", [this](Message reply) { state_->on_reply(std::move(reply)); });
      return Done{};
    });
  }).join();
  connected.value();
}

Nats::~Nats() { state_->subscription.reset(); }

void Nats::publish(const Message& message) {
  natsMsg* made = nullptr;
  if (natsMsg_Create(&made, message.subject.c_str(),
                     message.reply.empty() ? nullptr : message.reply.c_str(), message.data.data(),
                     static_cast<int>(message.data.size())) != NATS_OK)
    return;
  const Owned<natsMsg> owned(made, natsMsg_Destroy);
  if (message.after && natsMsgHeader_Set(made, "Nats-Expected-Last-Subject-Sequence",
                                         std::to_string(*message.after).c_str()) != NATS_OK)
    return;
  natsConnection_PublishMsg(state_->connection.get(), made);
}

std::vector<std::optional<Nats::Message>> Nats::request(std::vector<Message> messages,
                                                        Duration time) {
  State::Replies replies{std::vector<std::optional<Message>>(messages.size()), messages.size()};
  std::unique_lock lock(state_->mutex);
  for (std::size_t i = 0; i < messages.size(); ++i) {
    messages[i].reply = fmt::format("{}.{}", state_->inbox, ++state_->requests);
    state_->awaited[messages[i].reply] = {&replies, i};
  }
  lock.unlock();
  // The library would keep them, and send a heap of stale ones when it is back.
  if (natsConnection_Status(state_->connection.get()) == NATS_CONN_STATUS_CONNECTED) {
    for (const auto& message : messages) publish(message);
  } else {
    time = std::min(time, Duration(50));
  }
  lock.lock();
  replies.complete.wait_for(lock, time, [&] { return replies.missing == 0; });
  for (const auto& message : messages) state_->awaited.erase(message.reply);
  return std::move(replies.all);
}

Nats::Subscription Nats::subscribe(const std::string& subject,
                                   std::function<void(Message)> handler) {
  using Shared = std::shared_ptr<Listener>;
  const auto listener = std::make_shared<Listener>();
  listener->handler = std::move(handler);
  auto kept = std::make_unique<Shared>(listener);
  const auto on_message = [](natsConnection*, natsSubscription*, natsMsg* raw, void* closure) {
    auto& to = **static_cast<Shared*>(closure);
    auto message = taken(raw);
    const std::lock_guard lock(to.mutex);
    if (!to.handler) return;
    const auto handled = attempt([&] { return to.handler(std::move(message)), Done{}; });
    if (!handled.ok()) io::log_error(handled.error().message);
  };
  natsSubscription* made = nullptr;
  if (const auto status = natsConnection_Subscribe(&made, state_->connection.get(), subject.c_str(),
                                                   on_message, kept.get());
      status != NATS_OK)
    throw Failure(ErrorCode::storage_error, "NATS: " + last_error(status));
  natsSubscription_SetPendingLimits(made, max_pending_messages, max_pending_bytes);
  natsSubscription_SetOnCompleteCB(
      made,
      [](void* closure) { const std::unique_ptr<Shared> done(static_cast<Shared*>(closure)); },
      kept.release());
  return {made, [listener](natsSubscription* subscription) {
            natsSubscription_Destroy(subscription);
            const std::lock_guard lock(listener->mutex);
            listener->handler = nullptr;
          }};
}

std::string Nats::new_inbox() { return "_INBOX." + random_name(); }

std::size_t Nats::max_bytes() const { return state_->max_bytes; }

}  // namespace drover::cluster
