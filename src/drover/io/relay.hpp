#pragma once

#include <drover/io/loop.hpp>
#include <drover/messages/tools.hpp>

namespace drover::io {

struct RelayCall {
  std::string id;  ///< The client's `_meta.callId`.
  std::string tool;
  RawJson arguments;
  std::function<void(ToolAnswer)> reply;  ///< Any thread may call it, once.
};

/// Called on the loop's thread.
struct RelayHandlers {
  std::function<RawJson()> list_tools;
  std::function<void(RelayCall)> call_tool;
};

/// One session's way in. Its token works for as long as this lives.
struct RelayAccess {
  std::string url;
  std::string token;
};

/// An MCP server on loopback, over Streamable HTTP, for any number of sessions. It listens from
/// the first `open` on.
class Relay {
 public:
  /// A call that takes longer than `progress_interval` reports progress so often.
  explicit Relay(Loop& loop, Duration progress_interval = std::chrono::seconds(10));
  Relay(const Relay&) = delete;
  Relay& operator=(const Relay&) = delete;
  ~Relay();

  /// Any thread may call it.
  std::shared_ptr<const RelayAccess> open(RelayHandlers handlers);

 private:
  class State;
  std::shared_ptr<State> state_;
};

}  // namespace drover::io
