#include <drover/cluster/node.hpp>
#include <drover/cluster/wire.hpp>

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>

namespace drover::cluster {

namespace fs = std::filesystem;

Scratch::Scratch(const fs::path& parent) {
  constexpr std::string_view prefix = "node-";
  io::make_private_dir(parent);
  const io::File making(parent, O_RDONLY | O_DIRECTORY);
  flock(making.get(), LOCK_EX);
  for (const auto& entry : fs::directory_iterator(parent)) {
    if (!entry.path().filename().native().starts_with(prefix)) continue;
    // Its process may be removing it.
    attempt([&] {
      const io::File folder(entry.path(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
      return flock(folder.get(), LOCK_EX | LOCK_NB) == 0 ? fs::remove_all(entry.path()) : 0;
    });
  }
  folder_.emplace(parent, prefix);
  lock_ = io::File(folder_->path(), O_RDONLY | O_DIRECTORY);
  if (flock(lock_.get(), LOCK_EX) != 0) io::throw_errno(folder_->path());
}

Settings with_scratch_state(Settings settings, std::optional<Scratch>& scratch) {
  io::make_private_dir(settings.state_dir);
  const auto local = settings.sqlite_dir.empty() ? settings.state_dir : settings.sqlite_dir;
  settings.hidden.insert(settings.hidden.end(), {settings.state_dir, local});
  settings.state_dir = scratch.emplace(local / "cluster").path();
  settings.sqlite_dir.clear();
  settings.retention_days.reset();
  return settings;
}

std::vector<Report> read_reports(JetStream& streams) {
  auto names = streams.leases().keys({});
  std::ranges::sort(names);
  std::vector<Report> reports;
  for (const auto& name : names) {
    if (const auto lease = streams.leases().last(name))
      reports.push_back(decode<Report>(lease->data));
  }
  return reports;
}

void mark_inactive(JetStream& streams, const SessionId& session) {
  if (const auto mark = streams.active().last(key_of(session)))
    streams.active().erase(key_of(session), mark->seq + 1);
}

std::string orders_subject(const JetStream& streams, const std::string& worker) {
  return streams.subject("orders." + worker);
}

std::string news_subject(const JetStream& streams, const std::string& key) {
  return streams.subject("news." + key);
}

}  // namespace drover::cluster
