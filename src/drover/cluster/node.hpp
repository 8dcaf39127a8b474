#pragma once

// What fronts and workers have in common.

#include <drover/cluster/jetstream.hpp>
#include <drover/cluster/protocol.hpp>
#include <drover/cluster/session_log.hpp>
#include <drover/io/files.hpp>

namespace drover::cluster {

/// A folder that goes with this object. One whose process was killed goes when the next is made.
class Scratch {
 public:
  explicit Scratch(const std::filesystem::path& parent);

  const std::filesystem::path& path() const { return folder_->path(); }

 private:
  io::File lock_;
  std::optional<io::TempDir> folder_;
};

/// Gives `settings` a state folder of their own in `scratch`, since NATS has all that must last.
/// The usual one stays hidden from commands.
Settings with_scratch_state(Settings settings, std::optional<Scratch>& scratch);

/// Of the workers whose lease holds, by name.
std::vector<Report> read_reports(JetStream& streams);

/// Takes the session off `JetStream::active`.
void mark_inactive(JetStream& streams, const SessionId& session);

std::string orders_subject(const JetStream& streams, const std::string& worker);

/// `key` is a session's, or `*`.
std::string news_subject(const JetStream& streams, const std::string& key);

}  // namespace drover::cluster
