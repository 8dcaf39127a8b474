#pragma once

#include <drover/io/loop.hpp>

#include <string>

namespace drover::io {

/// Lets another process on this machine wake this one. Anyone may ring, so a ring only says where
/// to look: what is asked stands in the journal.
class Doorbell {
 public:
  /// Calls `on_ring` on the loop's thread with each ring's text.
  Doorbell(Loop& loop, const std::string& name, std::function<void(std::string)> on_ring);
  Doorbell(const Doorbell&) = delete;
  Doorbell& operator=(const Doorbell&) = delete;
  ~Doorbell();

 private:
  struct State;
  std::shared_ptr<State> state_;
};

/// Never blocks. A ring that nobody hears is lost.
void ring(const std::string& name, std::string_view text);

}  // namespace drover::io
