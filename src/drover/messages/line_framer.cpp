#include <drover/messages/line_framer.hpp>

#include <utility>

namespace drover {

void LineFramer::feed(std::string_view bytes, const Sink& sink) {
  for (auto end = bytes.find('\n'); end != std::string_view::npos; end = bytes.find('\n')) {
    const auto part = bytes.substr(0, end);
    bytes.remove_prefix(end + 1);
    if (partial_.empty() && part.size() <= max_bytes_) {
      sink(Piece::line, part);
      continue;
    }
    keep(part, sink);
    // Taking the buffer frees what a long line made it grow to.
    const auto line = std::exchange(partial_, {});
    sink(std::exchange(oversized_, false) ? Piece::oversized_tail : Piece::line, line);
  }
  keep(bytes, sink);
}

void LineFramer::keep(std::string_view part, const Sink& sink) {
  partial_ += part;
  if (!oversized_ && partial_.size() > max_bytes_) {
    oversized_ = true;
    sink(Piece::oversized_head, std::string_view(partial_).substr(0, excerpt_bytes));
  }
  if (oversized_ && partial_.size() > excerpt_bytes) {
    partial_.erase(0, partial_.size() - excerpt_bytes);
    partial_.shrink_to_fit();
  }
}

}  // namespace drover
