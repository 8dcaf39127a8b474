#pragma once

#include <drover/messages/json.hpp>

#include <chrono>
#include <map>
#include <set>

namespace drover::scripted {

/// The answer to an ordinary prompt, in `deltas` pieces. `number` counts the conversation's
/// answers, so a right answer proves that the history was kept.
std::vector<std::string> answer_pieces(std::size_t number, std::string_view prompt,
                                       std::size_t deltas);

/// The steps of a prompt of the form `script: [STEP, ...]`. They point into `prompt`.
std::vector<JsonView> steps_of(std::string_view prompt);

struct HttpReply {
  enum class Ending : std::uint8_t { whole, cut, stalled, never };

  int status = 200;
  std::string body{};
  Ending ending = Ending::whole;
};

/// A model that answers Responses API requests from their own prompts: see docs/testing.md.
class Model {
 public:
  explicit Model(std::size_t deltas) : deltas_(deltas) {}

  HttpReply answer(std::string_view request_body);

 private:
  std::size_t deltas_;
  std::size_t responses_ = 0;
  std::map<std::string, std::size_t> next_step_;  ///< By turn, for scripted prompts.
  std::set<std::string> hung_;                    ///< The steps that hang once, and have.
};

}  // namespace drover::scripted
