#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace drover {

/// Cuts a byte stream into lines. Only a line feed ends one.
class LineFramer {
 public:
  enum class Piece : unsigned char {
    line,
    oversized_head,  ///< The first bytes of a line, as it passes the limit.
    oversized_tail,  ///< Its last bytes, as it ends. What lay between is not kept.
  };
  using Sink = std::function<void(Piece, std::string_view)>;

  static constexpr std::size_t excerpt_bytes = 1024;

  explicit LineFramer(std::size_t max_bytes) : max_bytes_(max_bytes) {}

  void feed(std::string_view bytes, const Sink& sink);

 private:
  void keep(std::string_view part, const Sink& sink);

  std::size_t max_bytes_;
  std::string partial_;
  bool oversized_ = false;
};

}  // namespace drover
