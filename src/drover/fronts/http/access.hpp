#pragma once

#include <drover/io/http.hpp>
#include <drover/messages/error.hpp>
#include <drover/messages/ids.hpp>
#include <drover/messages/settings.hpp>

namespace drover::http {

/// Whom a token stands for. The operator's own has no name.
struct Caller {
  std::string tenant;
  std::string token;
  std::vector<std::filesystem::path> roots;  ///< Canonical, and one at least.

  /// The engine's id for the session that it calls `name`.
  SessionId session(std::string_view name) const;
};

/// Decides who may talk to the server at all.
class Access {
 public:
  /// Takes the tokens from the environment, and stores a new one if the operator has none.
  explicit Access(const Settings& settings);

  /// Empty unless the operator's token is the stored one.
  const std::filesystem::path& token_file() const { return token_file_; }

  /// Throws `forbidden` for a host name or an origin that is not ours.
  void check_address(const io::HttpRequest& request) const;

  /// The header lines that let a page from one of `server.origins` read the answer.
  std::string cross_origin_headers(const io::HttpRequest& request) const;

  /// Throws `unauthorized`.
  const Caller& identify(const io::HttpRequest& request) const;

  /// Throws `forbidden` if its tenant is no longer one.
  const Caller& owner_of(const SessionId& session) const;

 private:
  std::string operators_token(const Settings& settings);

  const ServerSettings& server_;
  std::vector<Caller> callers_;
  std::filesystem::path token_file_;
};

}  // namespace drover::http
