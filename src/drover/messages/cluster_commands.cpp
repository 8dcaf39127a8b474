#include <drover/messages/cluster_commands.hpp>

namespace drover {

void check_git_source(std::string_view repository, std::string_view revision) {
  const auto scheme = repository.find("://");
  const bool is_path = scheme == std::string_view::npos && !repository.contains(':');
  if (repository.starts_with('-') || repository.find("::") < scheme ||
      (is_path && !repository.starts_with('/'))) {
    throw Failure(ErrorCode::invalid_input, "`repository` must be a git URL or an absolute path");
  }
  if (scheme != std::string_view::npos) {
    const auto rest = repository.substr(scheme + 3);
    const auto host = rest.substr(0, rest.find('/'));
    if (host.contains('@') && (repository.starts_with("http") || host.find(':') < host.find('@'))) {
      throw Failure(ErrorCode::invalid_input,
                    "`repository` holds a password; give that to git on the workers");
    }
  }
  if (revision.empty() || revision.starts_with('-') || revision.starts_with('+') ||
      revision.find_first_of(":* \n") != std::string_view::npos)
    throw Failure(ErrorCode::invalid_input, "`revision` must name a branch, a tag or a commit");
}

}  // namespace drover
