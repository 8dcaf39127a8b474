#include <drover/batch/overlaps.hpp>
#include <drover/io/files.hpp>

#include <algorithm>

namespace drover::batch {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t max_tasks_named = 20;
constexpr std::size_t max_call_bytes = 64U << 10U;

/// A short command can be over before its call is heard of.
constexpr std::chrono::seconds call_delay{1};
constexpr std::chrono::seconds longest_delay{10};

bool names_file(std::string_view text, const std::string& path) {
  const auto name = std::string_view(path).substr(path.rfind('/') + 1);
  const auto continues_name = [&](std::size_t at) {
    return at < text.size() && (std::isalnum(static_cast<unsigned char>(text[at])) != 0 ||
                                std::string_view("._-").contains(text[at]));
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
    const auto text = (command.empty() ? call->input.text : command).substr(0, max_call_bytes);
    running.calls[call->id] = text;
    running.has_called = true;
    on_call(task, text, event.time);
    return !is_too_large_ || command.empty();
  }
  if (const auto* result = event.as<ToolResult>()) {
    // Tools that end while a listing is awaited share it.
    if (event.time >= listed_) compare();
    running.calls.erase(result->id);
  } else if (const auto* changed = event.as<FileChanged>()) {
    on_patch(task, (folder_ / changed->path).lexically_normal());
  }
  return true;
}

void Overlaps::File::settle() {
  if (!suspects.empty()) signs += is_named ? suspects.size() : 1;
  for (const auto& [task, certain] : std::exchange(suspects, {})) authors[task] |= certain;
  is_named = false;
}

void Overlaps::on_call(const std::string& task, const std::string& text, Event::Time time) {
  for (const auto& [seen, path] : recent_) {
    if (seen + call_delay < time || !names_file(text, path)) continue;
    auto& file = files_[path];
    if (!std::exchange(file.is_named, true)) file.suspects.clear();
    file.suspects.try_emplace(task, false);
    running_[task].files.insert(path);
  }
}

void Overlaps::on_patch(const std::string& task, const fs::path& path) {
  const std::string name = io::is_within(path, folder_) ? path.lexically_relative(folder_) : path;
  auto& file = files_[name];
  file.authors[task] = true;
  running_[task].files.insert(name);
  const auto is_certain = [](const auto& author) { return author.second; };
  if (std::ranges::count_if(file.authors, is_certain) > 1) file.signs += 2;
}

void Overlaps::compare() {
  listed_ = std::chrono::floor<Event::Time::duration>(std::chrono::system_clock::now());
  while (!recent_.empty() && recent_.front().first + longest_delay < listed_) recent_.pop_front();
  auto now = is_too_large_ ? std::nullopt : worktrees::Listing::of(folder_, ".git", max_entries);
  is_too_large_ = !now;
  if (now && listing_) {
    for (const auto& path : now->changed_since(*listing_)) attribute(path);
  }
  listing_ = std::move(now);
}

void Overlaps::attribute(const std::string& path) {
  std::vector<std::string> naming;
  std::vector<std::string> calling;
  std::vector<std::string> lingering;  // What they started may still run.
  for (const auto& [task, running] : running_) {
    if (running.has_called) lingering.push_back(task);
    if (!running.calls.empty()) calling.push_back(task);
    if (std::ranges::any_of(running.calls,
                            [&](const auto& x) { return names_file(x.second, path); }))
      naming.push_back(task);
  }
  auto& file = files_[path];
  file.settle();
  file.is_named = !naming.empty();
  const auto& active = calling.empty() ? lingering : calling;
  for (const auto& task : file.is_named ? naming : active) {
    file.suspects[task] = running_.size() == 1 || (file.is_named && active.size() == 1);
    running_[task].files.insert(path);
  }
  recent_.emplace_back(listed_, path);
}

std::vector<Overlap> Overlaps::end(const std::string& task) {
  const std::lock_guard lock(mutex_);
  if (!running_[task].calls.empty()) compare();
  std::vector<Overlap> found;
  for (const auto& path : running_[task].files) {
    auto file = files_[path];
    file.settle();
    const auto own = file.authors.extract(task);
    if (!own || file.authors.empty() || file.signs < 2) continue;
    auto& overlap = found.emplace_back(Overlap{path, {}});
    for (const auto& [other, certain] : file.authors) {
      if (overlap.others.size() < max_tasks_named) overlap.others.push_back(other);
      overlap.certain |= own.mapped() && certain;
    }
  }
  running_.erase(task);
  if (running_.empty()) listing_.reset();
  return found;
}

}  // namespace drover::batch
