#include <drover/io/url.hpp>
#include <drover/scripted/tool_client.hpp>

#include <fmt/core.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

namespace drover::scripted {

RelayClient::RelayClient(const JsonView& server)
    : socket_(socket(AF_INET, SOCK_STREAM, 0)),
      authorization_(server["http_headers"]["Authorization"].text()) {
  const auto port =
      static_cast<std::uint16_t>(std::stoi(io::parse_url(server["url"].text(), "the relay").port));
  const sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
  if (connect(socket_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0)
    io::throw_errno("the relay");
}

std::string RelayClient::call(const std::string& id, const std::string& tool,
                              const RawJson& arguments) const {
  const auto params = JsonWriter()
                          .add("name", tool)
                          .add("arguments", arguments)
                          .add("_meta", JsonWriter().add("callId", id).done())
                          .done();
  const auto body = JsonWriter()
                        .add("jsonrpc", "2.0")
                        .add("id", 1)
                        .add("method", "tools/call")
                        .add("params", params)
                        .done()
                        .text;
  socket_.write(
      fmt::format("POST /mcp HTTP/1.1\r\nAuthorization: {}\r\nContent-Length: {}\r\n\r\n{}",
                  authorization_, body.size(), body));

  // The relay writes its header in one piece, with the length last.
  std::string start(4096, '\0');
  const auto size = read(socket_.get(), start.data(), start.size());
  if (size <= 0) io::throw_errno("the relay");
  start.resize(static_cast<std::size_t>(size));
  const auto end = start.find("\r\n\r\n");
  const auto length = std::stoul(start.substr(start.rfind(' ', end)));
  start.erase(0, end + 4);
  return start + socket_.read(length - start.size());
}

}  // namespace drover::scripted
