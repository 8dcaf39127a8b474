#pragma once

#include <drover/io/mirror.hpp>
#include <drover/io/owner_locks.hpp>
#include <drover/messages/commands.hpp>

#include <functional>
#include <map>

namespace drover::io {

class Database;
class EventLog;

/// The layout of the state folder and its journal. A newer one is refused untouched.
inline constexpr int state_format = 4;

/// The engine that claims a session.
struct Claimant {
  std::string owner{};     ///< See `Settings::owner`.
  std::string doorbell{};  ///< How other processes reach it.
};

/// A turn that its owner did not live to finish.
struct UnfinishedTurn {
  TurnInfo info;
  RawJson prompt;
  bool cancelled = false;
  bool goes_on = false;  ///< For the claimant to decide. If not, it fails.
};

struct ClaimedSession {
  SessionKey key{};
  Ownership ownership;
  bool is_new = false;
  std::uint64_t last_seq = 0;
  std::vector<TurnInfo> turns;
  std::vector<UnfinishedTurn> unfinished;
  std::vector<Event> loose_ends{};  ///< Of those turns; for the claimant to fill in.
  std::vector<Event> approvals{};   ///< Likewise: what the gate needs of the one that goes on.
  bool inherits = false;            ///< Whether the claimant is the one to take those up.
};

/// A session's thread on Codex's disk.
struct StoredThread {
  std::string id;
  std::string home;
  std::string rollout;  ///< Its file, from the home.
  std::string shape;    ///< A digest of the settings that it cannot change.
  bool live = false;    ///< Others only wait to be deleted. A session has at most one that is.
};

/// One of Codex's turns. Each recovery adds one to the turn that Drover was given.
struct Attempt {
  TurnId turn;
  std::string thread;
  std::string id;
};

/// An item of the model's input, exactly as Codex had it. Imported ones are in no turn.
struct HistoryItem {
  TurnId turn;
  RawJson item;
};

/// A cancel that must hold even if its turn never gets to finish.
struct Cancellation {
  TurnId turn;
};

/// What is stored along with events, and shown to no reader.
using Note = std::variant<Attempt, HistoryItem, Cancellation>;

struct StoredInput {
  std::string id;
  TurnId turn;
  RawJson input;
  std::optional<InputStatus> status{};
};

/// A cancel that one process asks of another. `asked` is cleared by the answer.
struct CancelRequest {
  bool asked = false;
  std::string failure{};
  std::string doorbell{};
};

/// The journal's tables. Calls block, and come from one thread at a time. Other processes may use
/// the same folder.
class Store {
 public:
  /// Creates the folder and the journal if need be. Throws `storage_error`. A journal that is once
  /// opened `on_mount` does without a write-ahead log from then on.
  explicit Store(const fs::path& state_dir, bool on_mount = false);
  Store(const Store&) = delete;
  Store& operator=(const Store&) = delete;
  ~Store();

  enum class Access : std::uint8_t { read, write };

  /// Keeps all that `work` writes, or nothing and throws `storage_error`.
  void transact(const std::function<void()>& work, Access access = Access::write);

  /// Copies what it can of the write-ahead log into the journal, and holds up no commit.
  void checkpoint();

  /// Empties the write-ahead log if a commit has erased a session. No `checkpoint` may run
  /// meanwhile.
  void wipe_traces();
  bool has_traces() const { return erased_; }

  // -- Sessions --

  std::optional<SessionKey> find(const SessionId& session);

  /// Throws `not_found`.
  SessionKey key_of(const SessionId& session);

  /// Throws `conflict` if the session exists.
  SessionKey create(const SessionId& session, const RawJson& settings);

  /// Throws `session_busy`.
  Ownership own(const SessionId& session);

  /// Creates the session or takes it over, and stores its settings. Throws `session_busy`, also
  /// while it has unfinished turns that wait for another owner.
  ClaimedSession claim(const SessionId& session, const RawJson& settings,
                       const Claimant& claimant = {});

  RawJson settings(SessionKey session);
  void set_settings(SessionKey session, const RawJson& settings);

  /// `owner` counts for `own_unfinished`.
  std::vector<SessionInfo> list(const ListSessions& request, const std::string& owner = {});
  SessionInfo describe(const SessionId& session);

  /// Sessions with no unfinished turn that were last used before `time`.
  std::vector<SessionId> unused_since(Event::Time time);

  CancelRequest cancel_request(SessionKey session);
  void set_cancel_request(SessionKey session, bool asked, const std::string& failure = {});

  /// Removes and overwrites every row of the session. See `wipe_traces`.
  void erase(SessionKey session);

  // -- Turns and events --

  void add_turn(SessionKey session, const TurnInfo& turn, const RawJson& prompt);
  std::vector<TurnInfo> turns(SessionKey session);
  /// Throws `not_found`.
  TurnInfo turn(SessionKey session, const TurnId& turn);
  RawJson prompt(SessionKey session, const TurnId& turn);

  /// Also keeps the status of its turn or input.
  void add_event(SessionKey session, const Event& event);
  std::uint64_t last_seq(SessionKey session);

  /// The first event behind `after`, and further ones up to about `max_bytes`.
  std::vector<Event> events(const SessionId& session, std::uint64_t after, std::size_t max_bytes,
                            bool as_text = false);

  /// Gives `visit` the events behind `after` for as long as it returns true.
  void scan(SessionKey session, std::uint64_t after, const std::function<bool(Event)>& visit);

  /// The same for one type, which must not be a piece of text.
  void scan(SessionKey session, std::uint64_t after, std::string_view type,
            const std::function<bool(Event)>& visit);

  void add_input(SessionKey session, const StoredInput& input);
  std::vector<StoredInput> inputs(SessionKey session, const TurnId& turn);
  std::optional<StoredInput> input(SessionKey session, const std::string& id);

  /// Adds to a budget's account, and gives its total. One that has no session has the key 0.
  Spend add_spending(SessionKey session, const std::string& account, const Spend& spend);

  // -- What rebuilds a thread --

  void add_note(SessionKey session, const Note& note);
  std::vector<Attempt> attempts(SessionKey session);
  std::vector<RawJson> history(SessionKey session, const TurnId& turn);
  void set_history(SessionKey session, const TurnId& turn, const std::vector<RawJson>& items);

  /// The provider whose private state its history may hold.
  std::string issuer(SessionKey session);
  void set_issuer(SessionKey session, const std::string& issuer);

  /// The portable messages that the session began with.
  void add_message(SessionKey session, const RawJson& message);
  std::vector<RawJson> messages(SessionKey session);

  void put_thread(SessionKey session, const StoredThread& thread);
  void forget_thread(SessionKey session, const std::string& id);
  std::vector<StoredThread> threads(SessionKey session);

  // -- Copies on other machines --

  /// It hears of all that is written from now on. Gives the one before; either may be null.
  Mirror* set_mirror(Mirror* mirror) { return std::exchange(mirror_, mirror); }

  void replay(SessionKey session, const Write& write);
  void set_owner(SessionKey session, const std::string& owner);

 private:
  template <class... Fields>
  void mirror(SessionKey session, Write::Kind kind, const Fields&... fields) {
    if (mirror_ == nullptr) return;
    const auto text = [](const auto& field) {
      if constexpr (requires { std::to_string(field); }) {
        return std::to_string(field);
      } else {
        return field;
      }
    };
    mirror_->written(session, {kind, {text(fields)...}});
  }

  fs::path file_;
  std::unique_ptr<Database> database_;
  std::unique_ptr<EventLog> log_;
  std::shared_ptr<OwnerLocks> owners_;
  Mirror* mirror_ = nullptr;
  bool erased_ = false;
};

}  // namespace drover::io
