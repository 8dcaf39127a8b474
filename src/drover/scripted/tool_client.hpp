#pragma once

#include <drover/io/files.hpp>
#include <drover/messages/json.hpp>

namespace drover::scripted {

/// The scripted app-server's connection to Drover's MCP relay. Calls block.
class RelayClient {
 public:
  /// `server` is the relay's entry in a thread's settings.
  explicit RelayClient(const JsonView& server);

  /// Gives the JSON-RPC reply.
  std::string call(const std::string& id, const std::string& tool, const RawJson& arguments) const;

 private:
  io::File socket_;
  std::string authorization_;
};

}  // namespace drover::scripted
