// The engine in your own actor system, with an actor of your own in each session: it reads the
// session's events and reports what each turn has cost.

#include <drover/actors.hpp>

#include <iostream>

struct TurnCost {
  std::string session;
  std::int64_t tokens = 0;
};
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(TurnCost)

namespace {

class Accountant {
 public:
  Accountant(drover::Self& self, drover::SessionHandle session, caf::actor listener)
      : self_(self), session_(std::move(session)), listener_(std::move(listener)) {}

  caf::behavior make_behavior() {
    read_after(0);
    return {[](drover::Done) {}};
  }

 private:
  void read_after(std::uint64_t seq) {
    self_.ask(session_->stream, drover::ReadEvents{.after = seq},
              [this](drover::Result<drover::EventBatch> batch) {
                if (!batch.ok()) return self_.quit();
                const auto& events = *batch.value().events;
                for (const auto& event : events) report(event);
                read_after(events.back().seq);
              });
  }

  void report(const drover::Event& event) {
    const auto* finished = event.as<drover::TurnFinished>();
    if (finished == nullptr) return;
    const auto usage = finished->usage.value_or(drover::Usage{});
    drover::tell(listener_,
                 TurnCost{event.session.value, usage.input_tokens + usage.output_tokens});
  }

  drover::Self& self_;
  drover::SessionHandle session_;
  caf::actor listener_;
};

/// Sends the engine a command and waits for the reply. Throws `drover::Failure`.
template <class Command>
typename Command::Reply ask(caf::scoped_actor& self, const drover::ActorEngine& engine,
                            Command command) {
  drover::Result<typename Command::Reply> reply;
  self->request(engine.actor(), std::chrono::minutes(1), std::move(command))
      .receive([&](decltype(reply)& answer) { reply = std::move(answer); },
               [](const caf::error&) {});
  return reply.value();
}

}  // namespace

int main() try {
  caf::actor_system_config config;
  // CAF's default scheduler polls while it is idle.
  config.set("scheduler.policy", caf::atom("sharing"));
  caf::actor_system system(config);
  caf::scoped_actor self(system);

  drover::Extensions extensions;
  extensions.session.emplace_back(
      [listener = caf::actor(self)](const drover::SessionHandle& session) {
        return drover::ChildSpec{.name = "accountant", .start = [=](caf::actor_system& home) {
                                   return drover::spawn<Accountant>(home, session, listener);
                                 }};
      });
  const drover::ActorEngine engine(system, drover::load_settings(), extensions);

  const auto session = ask(self, engine, drover::OpenSession{}).session;
  ask(self, engine, drover::SubmitTurn{session, {"What does this project do?"}});
  self->receive([](const TurnCost& cost) {
    std::cout << cost.session << " used " << cost.tokens << " tokens\n";
  });
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
