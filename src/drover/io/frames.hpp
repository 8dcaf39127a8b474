#pragma once

// What Drover and its outpost say to each other: see `passage.hpp`. The two are always of one
// build, and so of one byte order.

#include <cstdint>
#include <cstring>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

namespace drover::io {

/// The outpost's first bytes. Whatever a login prints comes before them, and only frames behind.
inline constexpr std::string_view outpost_greeting =
    "\n\x01"
    "drover outpost\n";

inline constexpr std::size_t max_frame_bytes = 256U << 10U;

/// A carried connection may send so much ahead of what the other side has passed on.
inline constexpr std::size_t window_bytes = 256U << 10U;
inline constexpr std::size_t max_connections = 256;

/// Either side that has not heard from the other in so many beats takes it for lost.
inline constexpr int beats_of_silence = 4;

struct Frame {
  enum class Kind : std::uint8_t {
    // To the outpost, first. Each is a text.
    argument,
    variable,
    cwd,
    keeper,
    setup,
    on_first_output,
    lock_file,
    // To the outpost.
    lock,    ///< The byte `number` of the lock file.
    listen,  ///< On one more port.
    start,   ///< With a beat every `number` milliseconds.
    input,
    close_input,
    signal,
    mark,  ///< One of `Marks::ours`, for the next `sweep`.
    sweep,
    // From the outpost.
    port,  ///< One for each `listen`, before `started`.
    started,
    output,
    output_closed,
    errors,
    ended,   ///< With a wait status, once all that the program started has ended too.
    opened,  ///< The connection `number`, on the port whose index is the one byte.
    // Both ways.
    beat,    ///< From the outpost, with the program's private memory in KiB.
    data,    ///< For the connection `number`.
    passed,  ///< So much of its data has been passed on as the text says, in decimal.
    closed,
  };

  Kind kind{};
  std::uint32_t number = 0;
  std::string_view bytes{};

  static constexpr std::size_t head_bytes = 9;

  void append_to(std::string& out) const {
    const auto size = static_cast<std::uint32_t>(bytes.size());
    const auto at = out.size();
    out.append(head_bytes, static_cast<char>(kind));
    std::memcpy(&out[at + 1], &number, sizeof number);
    std::memcpy(&out[at + 1 + sizeof number], &size, sizeof size);
    out += bytes;
  }
};

class FrameReader {
 public:
  /// Ends the life of the frames that were given so far.
  void feed(std::string_view bytes) {
    buffer_.erase(0, taken_);
    taken_ = 0;
    buffer_ += bytes;
  }

  /// Throws `std::length_error` for a frame that is too long.
  std::optional<Frame> next() {
    const auto rest = std::string_view(buffer_).substr(taken_);
    if (rest.size() < Frame::head_bytes) return std::nullopt;
    Frame frame{static_cast<Frame::Kind>(rest[0])};
    std::uint32_t size = 0;
    std::memcpy(&frame.number, &rest[1], sizeof frame.number);
    std::memcpy(&size, &rest[1 + sizeof frame.number], sizeof size);
    if (size > max_frame_bytes) throw std::length_error("a frame is too long");
    if (rest.size() < Frame::head_bytes + size) return std::nullopt;
    frame.bytes = rest.substr(Frame::head_bytes, size);
    taken_ += Frame::head_bytes + size;
    return frame;
  }

 private:
  std::string buffer_;
  std::size_t taken_ = 0;
};

}  // namespace drover::io
