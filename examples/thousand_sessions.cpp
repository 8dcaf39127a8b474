// A thousand sessions at once. They name one group, so they share a few Codex processes, and the
// journal keeps their history, so Codex writes nothing to disk.

#include <drover/engine.hpp>

#include <iostream>

int main() try {
  constexpr std::size_t count = 1000;
  const drover::SessionSettings settings{.sandbox = drover::Sandbox::read_only,
                                         .group = "example",
                                         .history = drover::History::journal};
  drover::Engine engine;
  std::vector<drover::Session> sessions;
  std::vector<std::future<drover::TurnFinished>> turns;
  for (std::size_t number = 0; number < count; ++number) {
    auto& session = sessions.emplace_back(engine.open({}, settings));
    turns.push_back(session.submit("Is " + std::to_string(number) + " a prime?"));
  }

  std::size_t completed = 0;
  for (auto& turn : turns) {
    const auto outcome = turn.get();
    if (outcome.status == drover::TurnStatus::completed) ++completed;
    if (outcome.error) std::cerr << outcome.error->message << '\n';
  }
  std::cout << completed << " of " << count << " sessions completed\n";
  return completed == count ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
