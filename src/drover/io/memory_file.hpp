#pragma once

#include <drover/io/files.hpp>

namespace drover::io {

/// A file on no disk, which a program is to read by name: see `Command::lent`.
class MemoryFile {
 public:
  MemoryFile(fs::path link, std::string_view content);

  const fs::path& link() const { return link_; }
  int descriptor() const { return file_.get(); }

  /// Empties it for all who hold it. It does not block.
  void wipe() const;

 private:
  fs::path link_;
  File file_;
};

}  // namespace drover::io
