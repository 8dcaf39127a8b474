#pragma once

#include <drover/io/url.hpp>
#include <drover/messages/settings.hpp>

#include <mutex>
#include <set>

namespace drover::launch {

/// Codex parses its whole CA bundle for every model request, which costs as much as the rest of a
/// turn. This gives it a file with only the root that the system's bundle offers for the endpoint.
/// Codex still verifies each connection, against a subset of what the system trusts.
class TrustRoots {
 public:
  TrustRoots(std::filesystem::path folder, std::filesystem::path bundle)
      : folder_(std::move(folder)), bundle_(std::move(bundle)) {}

  /// The file for `url`; nothing if the bundle does not vouch for it now. May block.
  std::optional<std::filesystem::path> narrow(const io::Url& url);

  /// Makes that file the whole bundle, in case the endpoint has moved to another authority. Codex
  /// reads it again for its next attempt.
  void widen(const io::Url& url) const;

 private:
  std::filesystem::path file_for(const io::Url& url) const;
  std::optional<std::string> find_root(const io::Url& url) const;

  std::filesystem::path folder_;
  std::filesystem::path bundle_;
  std::mutex mutex_;
  std::set<std::filesystem::path> unverified_;
};

}  // namespace drover::launch
