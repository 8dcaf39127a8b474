#pragma once

#include <drover/io/files.hpp>

#include <memory>
#include <mutex>
#include <set>

namespace drover::io {

enum class SessionKey : std::int64_t {};

/// The right to write one session. It ends with the last copy, or with the process.
using Ownership = std::shared_ptr<const void>;

/// One lock for each session, as a byte of one file. The kernel frees those of a process that dies.
class OwnerLocks : public std::enable_shared_from_this<OwnerLocks> {
 public:
  explicit OwnerLocks(const fs::path& file);

  /// Null if it is held, here or elsewhere.
  Ownership take(SessionKey key);
  bool is_held(SessionKey key);

 private:
  File file_;
  std::mutex mutex_;
  std::set<SessionKey> held_;  ///< The kernel lets one descriptor take a lock twice.
};

}  // namespace drover::io
