#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>

namespace drover::scripted {

struct ModelRequest {
  std::string target;
  std::map<std::string, std::string> headers;  ///< Names in lower case.
  std::string body;
};

/// What an endpoint's limits add to the model's answer, or put in its place.
struct Interception {
  int status = 0;  ///< With a `body`, if the model is not to see the request.
  std::string body{};
  std::map<std::string, std::string> headers{};
  std::chrono::milliseconds delay{};
};

struct ModelServerOptions {
  std::string host = "127.0.0.1";
  unsigned short port = 0;  ///< 0 picks one.
  std::size_t deltas = 1;
  std::filesystem::path tls_certificate{};  ///< A PEM chain. With it, the server speaks HTTPS.
  std::filesystem::path tls_key{};
  /// Sees each model request, on the server's thread.
  std::function<void(const ModelRequest&)> on_request{};
  /// JSON bodies for other targets, such as a token service's.
  std::map<std::string, std::string> documents{};
  /// Called for each model request, on the server's thread.
  std::function<Interception(const ModelRequest&)> intercept{};
};

/// Serves the scripted model on a thread of its own, from construction to destruction.
class ModelServer {
 public:
  /// Throws `invalid_input` if it cannot listen.
  explicit ModelServer(ModelServerOptions options = {});
  ModelServer(const ModelServer&) = delete;
  ModelServer& operator=(const ModelServer&) = delete;
  ~ModelServer();

  /// Such as `http://127.0.0.1:41234/v1`.
  std::string url() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace drover::scripted
