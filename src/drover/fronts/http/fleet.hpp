#pragma once

#include <drover/messages/session_info.hpp>

#include <deque>
#include <map>
#include <ranges>
#include <unordered_map>

namespace drover::http {

enum class SessionState : std::uint8_t { running, queued, waiting, failed, idle };
constexpr auto names_of(SessionState /*tag*/) {
  return std::to_array<std::string_view>({"running", "queued", "waiting", "failed", "idle"});
}

/// What an open session is doing, by its events.
struct LiveSession {
  std::map<TurnId, Event::Time>
      unanswered;  ///< The unfinished turns, and when each came if that is known.
  TurnId running;
  bool last_failed = false;
  /// The events that wait for the caller, as JSON, by their id.
  std::map<std::string, std::string> approvals;
  std::map<std::string, std::string> tool_calls;
  std::size_t restarts = 0;
  std::chrono::steady_clock::time_point last_used;

  SessionState state() const;
  std::size_t queued_turns() const { return unanswered.size() - (running.empty() ? 0 : 1); }
};

/// What one tenant's sessions have done since the server started.
struct Tally {
  struct Interval {
    Event::Time start;
    std::size_t turns = 0;
    std::int64_t input_tokens = 0;
    std::int64_t output_tokens = 0;
  };
  static constexpr std::chrono::seconds interval{5};
  static constexpr std::size_t kept_intervals = 60;

  std::array<std::size_t, 3> turns{};  ///< By `TurnStatus`.
  std::optional<Usage> usage = Usage{};
  std::size_t restarts = 0;
  std::deque<Interval> recent;  ///< Those in which something happened.

  Interval& at(Event::Time time);
};

struct Census {
  std::array<std::size_t, names_of(SessionState{}).size()> sessions{};  ///< By state.
  std::size_t queued_turns = 0;
};

/// The open sessions. It is told of all that they do.
class Fleet {
 public:
  using Sessions = std::map<SessionId, LiveSession>;

  void opened(const SessionId& id, const std::vector<TurnInfo>& turns,
              const std::vector<Event>& approvals);

  /// If the event is its turn's first delta, gives the time since the turn was accepted.
  std::optional<std::chrono::milliseconds> add(const SessionId& id, const Event& event);

  void closed(const SessionId& id);
  void crashed(const std::vector<SessionId>& ids);

  /// Null unless it is open.
  LiveSession* find(const SessionId& id);
  const Sessions& sessions() const { return sessions_; }

  /// One tenant's, from the id `first` on.
  auto sessions_of(std::string_view tenant, const SessionId& first = {}) const {
    return std::ranges::subrange(sessions_.lower_bound(first), sessions_.end()) |
           std::views::filter(
               [tenant](const auto& entry) { return tenant_of(entry.first) == tenant; });
  }

  /// Of one tenant, or of all.
  Census census(std::optional<std::string_view> tenant = {}) const;

  std::size_t unfinished_turns() const { return unfinished_turns_; }
  Tally& tally(std::string_view tenant) { return tallies_[std::string(tenant)]; }
  const std::map<std::string, Tally>& tallies() const { return tallies_; }

 private:
  Sessions sessions_;
  /// When the running turn came, while it has had no delta. So no delta need find its session.
  std::unordered_map<std::string, Event::Time> silent_;
  std::map<std::string, Tally> tallies_;
  std::size_t unfinished_turns_ = 0;
};

/// Appends an event's JSON as its tenant sees it: with the session's own name.
void append_event(std::string& out, std::string_view json, std::string_view tenant);

}  // namespace drover::http
