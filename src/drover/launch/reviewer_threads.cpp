#include <drover/io/files.hpp>
#include <drover/launch/reviewer_threads.hpp>
#include <drover/messages/json.hpp>

#include <fstream>

namespace drover::launch {

std::vector<std::string> reviewer_threads(const std::filesystem::path& home,
                                          const std::set<std::string>& reviewed) {
  std::vector<std::string> ids;
  std::error_code absent;
  for (const auto& file : io::fs::recursive_directory_iterator(home / "sessions", absent)) {
    std::string line;
    if (file.path().extension() != ".jsonl" || !std::getline(std::ifstream(file.path()), line))
      continue;
    const auto about = JsonView(line)["payload"];
    if (about["thread_source"].text() == "guardian_review" &&
        reviewed.contains(about["parent_thread_id"].text()))
      ids.push_back(about["id"].text());
  }
  return ids;
}

}  // namespace drover::launch
