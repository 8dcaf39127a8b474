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
  /// A lease that Codex is done with.
  struct Released {
    Lease lease = Lease::none;
    std::vector<std::string> threads;
    bool used_tools = false;  ///< If not, it has started no process.
  };

  /// What the owner must carry out, in this order.
  struct Effects {
    std::string output;
    std::optional<Result<RawJson>> initialized;
    std::map<Lease, std::vector<Message>> deliveries;
    std::map<Lease, Error> broken;  ///< These have missed a message, and are detached now.
    std::vector<Released> released;
    bool turn_ended = false;
    std::optional<Error> fatal;
  };

  /// Codex drops replies when a few hundred requests arrive at once.
  static constexpr std::size_t max_in_flight = 64;

  /// Begins with `initialize`, and holds other requests back until `open`.
  explicit Multiplexer(std::size_t max_line_bytes);

  /// See `codex::unloads_threads`.
  void open(bool unloads_threads = true);
  void attach(Lease lease);

  /// Refuses the lease's open server requests, interrupts its turns, and once they have ended, ends
  /// its commands and releases its threads. Nothing more is delivered to it.
  void detach(Lease lease);

  /// Releases a detached lease now, whatever Codex has yet to answer.
  void abandon(Lease lease);

  /// Drops a lease that has left nothing to release.
  void forget(Lease lease);

  /// Attaches `to` in place of `from`, with its threads and its requests.
  void hand_over(Lease from, Lease to);

  /// The threads of the leases that are not released.
  std::vector<std::string> threads() const;

  /// The lease's threads, if commands of theirs may run and its own turn does not.
  std::vector<std::string> threads_with_commands(Lease lease) const;

  /// The reply is delivered with `id` as its own.
  void call(Lease lease, std::string id, Request request);

  /// Does nothing unless the request is still open.
  void respond(Lease lease, const std::string& id, const Response& response);

  void receive(std::string_view bytes);
  Effects take_effects();

 private:
  struct Call {
    Lease lease = Lease::none;  ///< None if nobody waits for it.
    std::string id;             ///< Empty for one that we make on the lease's behalf.
    Request request;
    std::string thread{};
  };

  struct Route {
    Lease lease = Lease::none;
    bool subagent = false;
    bool on_disk = false;
    std::optional<std::string> running_turn{};
  };

  enum class Stage : std::uint8_t { attached, interrupting, releasing };

  struct Tenant {
    Stage stage = Stage::attached;
    bool used_tools = false;
    bool was_interrupted = false;
    std::int64_t open_commands = 0;
    std::size_t awaited = 0;  ///< Replies that its release waits for.
    std::vector<std::string> threads;
    std::map<std::string, std::string> open_requests;  ///< The method, by id.
  };

  void call_for(Lease lease, const std::string& thread, Request request);
  void advance_release(Lease lease);
  void release_threads(Lease lease, Tenant& tenant);
  void finish_release(Lease lease);
  void on_own_reply(const Call& call, const Message& reply);
  void send_waiting();
  void on_line(std::string_view line);
  void on_reply(Message reply);
  void route(Message message);
  void route_nowhere(const std::string& thread, Message message);
  void observe(const std::string& thread, Route& route, const std::string& method,
               const JsonView& params, std::vector<std::string>& subagents);
  void add_route(const std::string& thread, Route added);
  void on_oversized(std::string_view excerpt, bool is_head);
  Lease owner_of_oversized(std::string_view excerpt, bool is_head);

  std::size_t max_line_bytes_;
  LineFramer framer_;
  Effects effects_;
  bool open_ = false;
  bool unloads_threads_ = true;
  bool oversized_settled_ = false;
  std::uint64_t last_id_ = 0;
  std::deque<Call> waiting_;  ///< Bounded by the leases, which have a few calls each.
  std::map<std::string, Call> in_flight_;

  std::unordered_map<Lease, Tenant> tenants_;
  std::unordered_map<std::string, Route> routes_;
  /// Notifications that outran the news of their thread. The oldest go first when it is full.
  std::deque<std::pair<std::string, Message>> early_;
  std::size_t early_bytes_ = 0;
  std::set<std::string> warned_;
};

}  // namespace drover::codex
