#include <drover/io/owner_locks.hpp>

#include <fcntl.h>

namespace drover::io {
namespace {

struct flock byte_of(SessionKey key, short type) {
  struct flock range{};
  range.l_type = type;
  range.l_start = static_cast<off_t>(key);
  range.l_len = 1;
  return range;
}

}  // namespace

OwnerLocks::OwnerLocks(const fs::path& file) : file_(file, O_RDWR | O_CREAT) {}

Ownership OwnerLocks::take(SessionKey key) {
  const std::lock_guard lock(mutex_);
  if (held_.contains(key)) return nullptr;
  if (auto range = byte_of(key, F_WRLCK); fcntl(file_.get(), F_OFD_SETLK, &range) != 0) {
    if (errno != EAGAIN && errno != EACCES) throw_errno(file_.path());
    return nullptr;
  }
  held_.insert(key);
  return {this, [self = shared_from_this(), key](const void*) {
            const std::lock_guard releasing(self->mutex_);
            auto range = byte_of(key, F_UNLCK);
            fcntl(self->file_.get(), F_OFD_SETLK, &range);
            self->held_.erase(key);
          }};
}

bool OwnerLocks::is_held(SessionKey key) {
  const std::lock_guard lock(mutex_);
  auto range = byte_of(key, F_WRLCK);
  return held_.contains(key) ||
         (fcntl(file_.get(), F_OFD_GETLK, &range) == 0 && range.l_type != F_UNLCK);
}

}  // namespace drover::io
