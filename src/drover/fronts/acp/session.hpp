#pragma once

#include <drover/fronts/acp/choices.hpp>
#include <drover/fronts/acp/link.hpp>
#include <drover/fronts/acp/tool_calls.hpp>

#include <set>

namespace drover::acp {

/// One open session, as its client sees it. Its events go out in order, and only as fast as the
/// client reads: those that it is not ready for are read from the journal later.
class Session : public std::enable_shared_from_this<Session> {
 public:
  /// Its events begin behind `seq`, and wait for `announce`.
  Session(Link& link, SessionId id, Choices choices, std::uint64_t seq);

  const Choices& choices() const { return choices_; }
  bool is_working() const { return !turns_.empty(); }

  /// Answers the request that opened it.
  void announce(const RequestHandle& request);

  /// The same, behind its history.
  void replay(const RequestHandle& request);

  /// Calls `then` once the engine has taken `next`. If it does not, `request` fails.
  void change(const RequestHandle& request, Choices next, io::Job then);

  void prompt(const RequestHandle& request);
  void steer(const RequestHandle& request);
  void cancel(const RequestHandle& request);
  void set_mode(const RequestHandle& request);
  void set_model(const RequestHandle& request);
  void set_option(const RequestHandle& request);
  void set_title(const RequestHandle& request);

  /// Cancels the prompt with this request id, if it is one of this session's.
  void cancel_request(std::string_view id);

  void stored(const std::vector<Event>& events);
  void stored_through(std::uint64_t seq);

  /// No more events will come. Prompts that those so far leave open fail with `error`.
  void end(const Error& error);

  /// Calls `job` once every event so far has gone out.
  void when_caught_up(io::Job job);

 private:
  struct Turn {
    RequestHandle request;  ///< Null if steering began it.
    bool cancelled = false;
  };

  void update(const RawJson& update);
  void notify(const Notice& notice);
  void replay_from(const RequestHandle& request, const std::shared_ptr<Transcript>& history,
                   std::size_t index);
  void choose(const RequestHandle& request, std::string_view option, const std::string& value);
  bool has_lost_thread() const;
  void submit(const RequestHandle& request, Prompt prompt);
  void steer_idle(const RequestHandle& request, Prompt prompt);
  void catch_up();
  void deliver(const std::vector<Event>& events);
  void deliver(const Event& event);
  void finish(const TurnId& id, const TurnFinished& outcome);
  void ask(const ApprovalRequested& approval);
  void decide(const ApprovalRequested& approval, Decision decision);

  Link& link_;
  SessionId id_;
  Choices choices_;
  std::int64_t context_window_ = choices_.context_window();
  ToolCalls tools_;
  std::map<TurnId, Turn> turns_;
  std::set<std::string> always_allowed_;
  std::size_t cancels_ = 0;
  bool was_interrupted_ = false;
  std::chrono::steady_clock::time_point last_turn_ = std::chrono::steady_clock::now();

  std::uint64_t sent_;
  std::uint64_t stored_;
  bool held_ = true;  ///< Events wait for the announcement, the client or the journal.
  bool announced_ = false;
  std::vector<io::Job> on_caught_up_;
};

}  // namespace drover::acp
