// The smallest embedding: one session and one turn, streamed as it is written.

#include <drover/engine.hpp>

#include <iostream>

int main() try {
  drover::Engine engine;
  auto session = engine.open();
  auto turn = session.submit("What does this project do?", [](const drover::Event& event) {
    if (const auto* delta = event.as<drover::TextDelta>()) std::cout << delta->text << std::flush;
  });
  const auto outcome = turn.get();
  std::cout << '\n';
  if (outcome.error) std::cerr << outcome.error->message << '\n';
  return outcome.status == drover::TurnStatus::completed ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
