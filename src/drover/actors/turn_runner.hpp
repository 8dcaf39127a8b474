#pragma once

#include <drover/actors/clearance.hpp>
#include <drover/actors/fence_rounds.hpp>
#include <drover/actors/meter.hpp>
#include <drover/actors/server_requests.hpp>
#include <drover/actors/steering.hpp>
#include <drover/actors/thread_link.hpp>
#include <drover/actors/watchdog.hpp>
#include <drover/codex/requests.hpp>
#include <drover/codex/translator.hpp>

#include <list>

namespace drover {

struct Turn {
  codex::Work work;
  TurnId id{};  ///< Empty until the journal holds it.
  bool cancelled = false;
  bool cut_off = false;  ///< Codex may have done a part of it.
  TurnId asked_id{};     ///< What its caller has named it, and may cancel it by at once.
};

/// Takes one turn at a time to its end, through as many Codex processes as that needs.
class TurnRunner {
 public:
  /// `on_change` is called when a turn has ended, and when the link opens or closes with none: then
  /// with the reason if it failed to open.
  TurnRunner(Self& self, SessionHandle session,
             std::function<void(const std::optional<Error>&)> on_change);

  bool busy() const { return phase_ != Phase::idle; }
  const TurnId& turn() const { return turn_.id; }
  ThreadLink& link() { return link_; }
  Steering& steering() { return steering_; }

  /// The link must be open or closed.
  void run(Turn turn);
  void open_link();
  void cancel();

  /// Gives up the process, if all that runs is waiting for an approval.
  void park(std::size_t waiting_calls);

  void receive(Inbound inbound);
  void receive(LeaseLost lost);
  void receive(const Dispatched& answer);
  void receive(const OverBudget& news);

 private:
  enum class Phase : std::uint8_t {
    idle,
    queued,      ///< Waits for its budget to be checked, and for the dispatcher.
    recovering,  ///< Waits for decisions, and a while, before it opens the thread again.
    opening,     ///< Waits for the thread.
    recording,   ///< Waits for the journal to hold all that came before.
    starting,    ///< Waits for the reply to `turn/start`.
    accepted,    ///< Codex refuses an interrupt until it has said `turn/started`.
    running,
    calling,    ///< Waits for the answers to fenced calls, with which Codex gets another turn.
    releasing,  ///< It was interrupted, and waits for its commands to end.
    finishing,  ///< The outcome is known.
  };

  /// What is kept from one attempt to the next.
  struct Progress {
    bool has_started = false;
    std::size_t failures = 0;
    std::optional<Usage> usage;
    std::vector<std::string> text_ids;
  };

  void on_opened(OpenedThread opened);
  void go_on(history::Continuation continuation);
  void start();
  void send_work();
  void on_accepted(const Result<RawJson>& reply, const std::string& codex_turn);
  void on_started();
  void read_inbox();
  void on_notification(const codex::Message& message);
  void on_request(const codex::Message& request);
  void look_for_lost_ending();
  void read_lost_ending();
  void on_ended();
  void call_fenced(const std::vector<codex::Fence>& fences);

  io::Job hold_inbox();
  void on_lease_lost(const LeaseLost& lost);
  void recover(Duration delay);
  void interrupt();
  void abandon(const Error& reason);

  // The waits for a place, an endpoint and a budget are in `turn_admission.cpp`.
  void queue();
  void let_go();
  bool try_again(const Error& error);
  void enforce_budget();
  void refuse(const Error& error);

  // The end of a turn is in `turn_ending.cpp`.
  void end_with_lease(TurnFinished outcome);
  void finish(TurnFinished outcome);
  void complete_outcome();
  void conclude();

  void notify(codex::Request request);
  void publish_translated();

  /// A handler that does nothing once the phase has moved on.
  template <class Handler>
  auto in_this_phase(Handler handler) {
    return [this, handler, count = phase_count_](auto... arguments) {
      if (count == phase_count_) handler(std::move(arguments)...);
    };
  }

  void enter(Phase phase);

  Self& self_;
  SessionHandle session_;
  std::function<void(const std::optional<Error>&)> on_change_;
  Phase phase_ = Phase::idle;
  std::uint64_t phase_count_ = 0;
  Turn turn_;
  Progress progress_;
  codex::Work work_;  ///< What Codex is given next, or was given last.
  std::optional<Error> exceeded_;
  TurnFinished outcome_;
  std::string codex_turn_;
  std::size_t crashes_ = 0;  ///< Since the last turn that had none.

  codex::Lease lease_{};
  std::list<std::variant<codex::Message, LeaseLost>> inbox_;
  bool awaiting_receipt_ = false;
  bool parking_ = false;
  bool letting_go_ = false;

  codex::Translator translator_;
  ThreadLink link_;
  ServerRequests requests_;
  Steering steering_;
  FenceRounds fences_;
  Watchdog watchdog_;
  Clearance clearance_;
  Meter meter_;
  Timer cancel_deadline_;
  Timer backoff_;
};

/// Why a cancel is not confirmed.
Error cancel_unconfirmed();

}  // namespace drover
