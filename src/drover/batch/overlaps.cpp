#include <drover/batch/overlaps.hpp>
#include <drover/io/files.hpp>

#include <algorithm>

namespace drover::batch {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t max_tasks_named = 20;
constexpr std::size_t max_call_bytes = 64U << 10U;

bool names_file(std::string_view text, std::string_view name) {
  const auto continues_name = [&](std::size_t at) {
    return at < text.size() && (std::isalnum(static_cast<unsigned char>(text[at])) != 0 ||
                                std::string_view("._-").find(text[at]) != std::string_view::npos);
  };
  for (auto at = text.find(name); at != std::string_view::npos; at = text.find(name, at + 1)) {
    if (!continues_name(at - 1) && !continues_name(at + name.size())) return true;
  }
  return false;
}

}  // namespace

void Overlaps::begin(const std::string& task) {
  const std::lock_guard lock(mutex_);
  if (running_.empty()) compare();
  running_[task];
}

bool Overlaps::observe(const std::string& task, const Event& event) {
  const std::lock_guard lock(mutex_);
  auto& running = running_[task];
  if (const auto* call = event.as<ToolCall>()) {
    const auto command = JsonView(call->input.text)["command"].text();
    running.calls[call->id].text =
        (command.empty() ? call->input.text : command).substr(0, max_call_bytes);
    running.has_called = true;
    return !is_too_large_ || command.empty();
  }
  if (const auto* result = event.as<ToolResult>()) {
    running.calls[result->id].ended = true;
    compare();
  } else if (const auto* changed = event.as<FileChanged>()) {
    const auto path = (folder_ / changed->path).lexically_normal();
    const std::string name = io::is_within(path, folder_) ? path.lexically_relative(folder_) : path;
    credit(task, name, true);
    if (!listing_ || !io::is_within(path, folder_)) ++files_[name].signs;
    const auto is_certain = [](const auto& entry) { return entry.second; };
    if (std::ranges::count_if(files_[name].tasks, is_certain) > 1) ++files_[name].signs;
  }
  return true;
}

void Overlaps::compare() {
  auto now = is_too_large_ ? std::nullopt : worktrees::Listing::of(folder_, ".git", max_entries);
  is_too_large_ = !now;
  if (now && listing_) {
    for (const auto& path : now->changed_since(*listing_)) attribute(path);
  }
  listing_ = std::move(now);
  for (auto& entry : running_)
    std::erase_if(entry.second.calls, [](const auto& call) { return call.second.ended; });
}

void Overlaps::attribute(const std::string& path) {
  const std::string name = fs::path(path).filename();
  std::vector<std::string> naming;
  std::vector<std::string> calling;
  std::vector<std::string> lingering;  // What they started may still run.
  for (const auto& [task, running] : running_) {
    if (running.has_called) lingering.push_back(task);
    if (!running.calls.empty()) calling.push_back(task);
    if (std::ranges::any_of(running.calls,
                            [&](const auto& x) { return names_file(x.second.text, name); }))
      naming.push_back(task);
  }
  const auto& active = calling.empty() ? lingering : calling;
  const auto& suspects = naming.empty() ? active : naming;
  if (suspects.empty()) return;
  for (const auto& task : suspects) credit(task, path, active.size() == 1);
  files_[path].signs += std::max<std::size_t>(naming.size(), 1);
}

void Overlaps::credit(const std::string& task, const std::string& path, bool certain) {
  running_[task].files[path] |= certain;
  if (auto& tasks = files_[path].tasks; tasks.size() < max_tasks_named || tasks.contains(task))
    tasks[task] |= certain;
}

std::vector<Overlap> Overlaps::end(const std::string& task) {
  const std::lock_guard lock(mutex_);
  if (running_[task].has_called) compare();
  std::vector<Overlap> found;
  for (const auto& [path, certain] : running_[task].files) {
    const auto& file = files_[path];
    Overlap overlap{path};
    for (const auto& [other, certain_too] : file.tasks) {
      if (other == task) continue;
      overlap.others.push_back(other);
      overlap.certain |= certain && certain_too;
    }
    if (!overlap.others.empty() && file.signs > 1) found.push_back(std::move(overlap));
  }
  running_.erase(task);
  if (running_.empty()) listing_.reset();
  return found;
}

}  // namespace drover::batch
