#pragma once

// A `codex login`: its file, and the one refresh that all its users share.

#include <drover/codex/thread_config.hpp>
#include <drover/io/process.hpp>

namespace drover::launch {

enum class Renewal : std::uint8_t {
  done,         ///< The file has other tokens now.
  refused,      ///< Only `codex login` can help.
  unavailable,  ///< It may work later.
};

/// Readies a home for a Codex that does nothing but refresh, and gives the command that starts it.
using Refresher = std::function<io::Command(const std::filesystem::path& home)>;

/// Spends `refresh_token`, unless the file has another by now. It waits for other processes that do
/// the same. Codex works on a copy in `home`, so that no failure damages `login`. Throws if
/// `login` could not be written to, before anything is spent.
Renewal renew_login(const std::filesystem::path& login, const std::string& refresh_token,
                    const std::filesystem::path& home, const Refresher& refresher);

/// Keeps up with a login's tokens, so that none is stored or shown.
class LoginSecrets {
 public:
  using Choices = std::shared_ptr<const codex::Choices>;

  /// Adds all tokens that the login has had at any call. With a login, it costs one `stat`.
  Choices added_to(const Choices& choices);

 private:
  std::string identity_;
  std::set<std::string> tokens_;
  Choices given_;
  Choices guarded_;
};

}  // namespace drover::launch
