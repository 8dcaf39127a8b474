#pragma once

#include <drover/io/files.hpp>
#include <drover/messages/event.hpp>

#include <functional>
#include <memory>

namespace drover::io {

class Database;

/// The layout of the state folder and its journal. A newer one is refused untouched.
inline constexpr int state_format = 1;

enum class SessionKey : std::int64_t {};

/// The right to write one session. It ends with the last copy, or with the process.
using Ownership = std::shared_ptr<const void>;

/// A session's thread on Codex's disk.
struct StoredThread {
  std::string id;
  std::string instructions;  ///< A digest of those that it has been given.
};

struct ClaimedSession {
  SessionKey key{};
  Ownership ownership;
  std::uint64_t last_seq = 0;
  std::uint64_t turn_count = 0;
  std::vector<TurnId> unfinished_turns;
};

/// The journal's tables. Calls block, and come from one thread at a time. Other processes may use
/// the same folder.
class Store {
 public:
  /// Creates the folder and the journal if need be. Throws `storage_error`.
  explicit Store(const fs::path& state_dir);
  Store(const Store&) = delete;
  Store& operator=(const Store&) = delete;
  ~Store();

  /// Keeps all that `work` writes, or nothing and throws `storage_error`.
  void transact(const std::function<void()>& work);

  std::optional<RawJson> settings(const SessionId& session);

  /// Creates the session or takes it over, and stores its settings. Throws `session_busy`.
  ClaimedSession claim(const SessionId& session, const RawJson& settings);

  void add_turn(SessionKey session, const TurnId& turn, const RawJson& prompt);
  bool has_completed_turn(SessionKey session);

  /// A `turn.finished` also ends its turn.
  void add_event(SessionKey session, const Event& event);

  /// The first event behind `after`, and further ones up to about `max_bytes`.
  std::vector<Event> events(const SessionId& session, std::uint64_t after, std::size_t max_bytes);

  void set_thread(SessionKey session, const StoredThread& thread);
  StoredThread thread(SessionKey session);

  void add_history(SessionKey session, const RawJson& item);
  std::vector<RawJson> history(SessionKey session);

 private:
  Ownership own(const SessionId& session, SessionKey key);

  fs::path file_;
  std::unique_ptr<Database> database_;
  std::shared_ptr<File> owners_;
};

}  // namespace drover::io
