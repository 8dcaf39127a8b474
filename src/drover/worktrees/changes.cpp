#include <drover/worktrees/changes.hpp>
#include <drover/worktrees/listing.hpp>

#include <algorithm>

namespace drover::worktrees {
namespace {

constexpr std::size_t max_listed_files = 1000;
constexpr std::size_t max_listed_uncommitted = 100;

RawJson lines(const std::optional<std::int64_t>& count) {
  return count ? RawJson{std::to_string(*count)} : RawJson{};
}

}  // namespace

std::vector<ChangedFile> parse_diff(std::string_view output) {
  const auto words = split(output);
  std::vector<ChangedFile> files(words.size() / 3);
  for (std::size_t i = 0; i < files.size(); ++i) {
    auto& file = files[i];
    file.path = words[2 * i + 1];
    if (words[2 * i].ends_with('A')) file.change = Change::create;
    if (words[2 * i].ends_with('D')) file.change = Change::remove;
    const auto& counts = words[2 * files.size() + i];
    if (counts.starts_with('-')) continue;
    file.added = std::stoll(counts);
    file.removed = std::stoll(counts.substr(counts.find('\t') + 1));
  }
  return files;
}

RawJson to_json(const Changes& changes) {
  std::int64_t added = 0;
  std::int64_t removed = 0;
  std::vector<RawJson> files;
  for (const auto& file : changes.files) {
    added += file.added.value_or(0);
    removed += file.removed.value_or(0);
    if (files.size() == max_listed_files) continue;
    JsonWriter entry;
    entry.add("path", file.path).add("change", file.change);
    files.push_back(
        entry.add("added", lines(file.added)).add("removed", lines(file.removed)).done());
  }
  auto uncommitted = changes.uncommitted;
  uncommitted.resize(std::min(uncommitted.size(), max_listed_uncommitted));
  JsonWriter out;
  out.add("files_changed", changes.files.size()).add("added", added).add("removed", removed);
  out.add("files", json_array(files)).add("uncommitted", json_strings(uncommitted));
  out.add("base", changes.base).add("commit", changes.commit);
  return out.add("patch", changes.patch).add("truncated", changes.truncated).done();
}

}  // namespace drover::worktrees
