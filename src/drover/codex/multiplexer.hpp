#pragma once

#include <drover/codex/wire.hpp>
#include <drover/messages/line_framer.hpp>

#include <deque>
#include <map>
#include <set>
#include <unordered_map>

namespace drover::codex {

/// One session's use of one process. It is never reused, so it marks late messages as stale.
enum class Lease : std::uint64_t { none };  // NOLINT(performance-enum-size): it is a counter

/// Shares one app-server connection between leases: numbers their requests, caps those in flight,
/// routes what comes back by thread, and sees that each server request gets exactly one reply.
class Multiplexer {
 public:
  /// What the owner must carry out, in this order.
  struct Effects {
    std::string output;
    std::optional<Result<RawJson>> initialized;
    std::map<Lease, std::vector<Message>> deliveries;
    std::map<Lease, Error> broken;  ///< These leases are detached now.
    std::optional<Error> fatal;
  };

  /// Codex drops replies when a few hundred requests arrive at once.
  static constexpr std::size_t max_in_flight = 64;

  /// Begins with `initialize`, and holds other requests back until `open`.
  explicit Multiplexer(std::size_t max_line_bytes);

  void open();
  void attach(Lease lease);

  /// Refuses the lease's open server requests, ends its turns and commands, releases its threads.
  void detach(Lease lease);

  /// The reply is delivered with `id` as its own.
  void call(Lease lease, std::string id, Request request);

  /// Does nothing unless the request is still open.
  void respond(Lease lease, const std::string& id, const Response& response);

  void receive(std::string_view bytes);
  Effects take_effects();

 private:
  struct Call {
    Lease lease = Lease::none;  ///< None for our own requests.
    std::string id;
    Request request;
  };

  struct Route {
    Lease lease = Lease::none;
    bool subagent = false;
    bool ran_commands = false;
    std::optional<std::string> running_turn{};
  };

  struct Tenant {
    std::vector<std::string> threads;
    std::map<std::string, std::string> open_requests;  ///< The method, by id.
  };

  void send_waiting();
  void on_line(std::string_view line);
  void on_reply(Message reply);
  void route(Message message);
  void route_nowhere(const std::string& thread, Message message);
  void observe(Route& route, const std::string& method, const JsonView& params,
               std::vector<std::string>& subagents);
  void add_route(const std::string& thread, Lease lease, bool subagent);
  void on_oversized(std::string_view excerpt, bool is_head);
  Lease owner_of_oversized(std::string_view excerpt, bool is_head);

  std::size_t max_line_bytes_;
  LineFramer framer_;
  Effects effects_;
  bool open_ = false;
  bool oversized_settled_ = false;
  std::uint64_t last_id_ = 0;
  std::deque<Call> waiting_;  ///< Bounded by the leases, which have a few calls each.
  std::map<std::string, Call> in_flight_;
  std::set<std::string> abandoned_opens_;  ///< Ids whose late reply brings a thread to release.
  std::map<Lease, Tenant> tenants_;
  std::unordered_map<std::string, Route> routes_;
  /// Notifications that outran the news of their thread. The oldest go first when it is full.
  std::deque<std::pair<std::string, Message>> early_;
  std::size_t early_bytes_ = 0;
  std::set<std::string> warned_;
};

}  // namespace drover::codex
