// The first two bytes choose the limit and the size of each read. However the rest is cut, the
// lines are those of a plain split, and the multiplexer behind the framer survives them.

#include <drover/codex/multiplexer.hpp>

#include <cstdlib>

using drover::LineFramer;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  if (size < 2) return 0;
  const std::size_t limit = 8 * (data[0] + 1UL);
  const std::size_t read_size = data[1] + 1UL;
  const auto text = std::string(data + 2, data + size) + '\n';

  std::vector<std::string> lines;
  LineFramer framer(limit);
  drover::codex::Multiplexer wire(limit);
  wire.open();
  wire.attach(drover::codex::Lease{1});
  wire.call(drover::codex::Lease{1}, "1", {"thread/start", {"{}"}});
  for (std::size_t at = 0; at < text.size(); at += read_size) {
    const auto bytes = std::string_view(text).substr(at, read_size);
    framer.feed(bytes, [&](LineFramer::Piece piece, std::string_view line) {
      if (piece != LineFramer::Piece::oversized_tail)
        lines.emplace_back(piece == LineFramer::Piece::line ? line : "\n");
    });
    if (wire.take_effects().fatal) continue;
    wire.receive(bytes);
    if (bytes.starts_with('\r')) wire.detach(drover::codex::Lease{1});
  }

  std::vector<std::string> expected;
  for (std::size_t at = 0, end = 0; (end = text.find('\n', at)) != std::string::npos;
       at = end + 1) {
    expected.push_back(end - at > limit ? "\n" : text.substr(at, end - at));
  }
  if (lines != expected) std::abort();
  return 0;
}
