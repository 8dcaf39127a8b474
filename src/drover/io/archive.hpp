#pragma once

#include <drover/io/files.hpp>

namespace drover::io {

/// The SHA-512 of a whole file, in Base64.
std::string sha512(const File& file);

/// The same as `sha512sum` prints it.
std::string hex_sha512(const File& file);

/// Unpacks a gzipped tar file into `folder`, and nowhere else. Throws `install_failed`.
void unpack(const File& tarball, const fs::path& folder);

}  // namespace drover::io
