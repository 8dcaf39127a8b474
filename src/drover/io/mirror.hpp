#pragma once

#include <drover/io/owner_locks.hpp>
#include <drover/messages/budget.hpp>
#include <drover/messages/ids.hpp>

#include <vector>

namespace drover::io {

/// One write to a session, in a form that another journal can repeat: see `Store::replay`.
struct Write {
  /// Other machines keep these numbers.
  enum class Kind : std::uint8_t {
    settings = 1,
    turn = 2,
    event = 3,
    input = 4,
    attempt = 5,
    history = 6,
    no_history = 7,
    cancellation = 8,
    issuer = 9,
    spending = 10,
    message = 11,
    thread = 12,
    no_thread = 13,
    workspace = 14,  ///< The mirror's own. It is nothing to a journal.
  };

  Kind kind = Kind::event;
  std::vector<std::string> fields;

  bool operator==(const Write&) const = default;
};

/// Keeps what a `Store` writes somewhere else too. It is called inside the store's transactions.
class Mirror {
 public:
  virtual ~Mirror() = default;

  virtual void created(SessionKey key, const SessionId& session) = 0;
  virtual void written(SessionKey session, Write write) = 0;

  /// Gives the total of an account that sessions share, of which this journal has spent `here`.
  virtual Spend spent(const std::string& account, const Spend& here) = 0;

  /// The last step before a commit, so that no reader sees what is not kept. If it throws, the
  /// commit fails.
  virtual void keep() = 0;
  virtual void committed() = 0;
  virtual void rolled_back() = 0;
};

}  // namespace drover::io
