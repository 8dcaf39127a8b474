#include <drover/codex/usage_meter.hpp>

#include <algorithm>

namespace drover::codex {
namespace {

Usage breakdown(const JsonView& json) {
  const auto count = [&](std::string_view key) {
    return std::max<std::int64_t>(json[key].integer().value_or(0), 0);
  };
  return {count("inputTokens"), count("cachedInputTokens"), count("outputTokens"),
          count("reasoningOutputTokens")};
}

}  // namespace

std::optional<Usage> UsageMeter::read(const JsonView& token_usage) {
  if (!token_usage["total"].is_object()) return std::nullopt;
  const auto now = breakdown(token_usage["total"]);
  const auto before = std::exchange(total_, now);
  // The first total may include turns from before a resume.
  auto added = token_usage["last"].is_object() ? breakdown(token_usage["last"]) : now;
  if (before) {
    const auto growth = [&](std::int64_t Usage::* field) {
      return std::max<std::int64_t>(now.*field - (*before).*field, 0);
    };
    added = {growth(&Usage::input_tokens), growth(&Usage::cached_input_tokens),
             growth(&Usage::output_tokens), growth(&Usage::reasoning_tokens)};
  }
  if (added == Usage{}) return std::nullopt;
  return added;
}

}  // namespace drover::codex
