#pragma once

#include <drover/launch/login.hpp>

namespace drover::launch {

/// Stands in for the token service, on loopback, for each Codex that runs on a login. A refresh
/// token works once, so one Codex of the broker's spends it for them all. They get no tokens here,
/// since each would write them to the login: they are told to try again, and then read the file.
class TokenBroker {
 public:
  /// Where Codex takes the token service's address from.
  static constexpr const char* variable = "CODEX_REFRESH_TOKEN_URL_OVERRIDE";

  /// Its Codex has its homes in `folder`.
  explicit TokenBroker(std::filesystem::path folder);
  TokenBroker(const TokenBroker&) = delete;
  TokenBroker& operator=(const TokenBroker&) = delete;

  /// Waits for a refresh that is under way, since its tokens would be lost.
  ~TokenBroker();

  /// The value for `variable`. Any thread may call it; the first `refresher` for a login stays.
  std::string url_for(const std::filesystem::path& login, Refresher refresher);

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace drover::launch
