#include <drover/engine/client.hpp>
#include <drover/io/log.hpp>

namespace drover {
namespace {

struct Client {
  explicit Client(Self& /*self*/) {}

  static caf::behavior make_behavior() {
    return {[](Done) {}};
  }
};

bool is_wanted(const Reading& reading, const Event& event) {
  return reading.on_event && (reading.turn.empty() || event.turn == reading.turn) &&
         (reading.types.empty() || std::ranges::count(reading.types, event.type()) > 0);
}

/// Tells whether there is more to read.
bool consume(Reading& reading, const EventBatch& batch) {
  for (const auto& event : *batch.events) {
    reading.after = event.seq;
    if (is_wanted(reading, event)) {
      const auto shown = attempt([&] { return reading.on_event(event), Done{}; });
      if (!shown.ok()) io::log_error("an event callback failed: " + shown.error().message);
    }
    if (const auto* outcome = event.as<TurnFinished>();
        outcome != nullptr && event.turn == reading.turn) {
      reading.on_end(*outcome);
      return false;
    }
  }
  return true;
}

}  // namespace

caf::actor spawn_client(caf::actor_system& system) { return spawn<Client>(system); }

void read_events(Self& client, const std::shared_ptr<Reading>& reading, bool live) {
  client.ask(
      reading->engine, ReadEvents{reading->session, reading->after, live},
      [&client, reading, live](Result<EventBatch> batch) {
        // What a closed session still had to say is in the journal.
        if (live && !batch.ok() && batch.error().code != ErrorCode::storage_error) {
          return read_events(client, reading, false);
        }
        if (!batch.ok()) return reading->on_end(failed_turn(batch.error()));
        if (batch.value().events->empty()) {
          return reading->on_end(failed_turn({ErrorCode::closed, "the session is closed"}));
        }
        auto work = [reading, events = batch.value()] { return consume(*reading, events); };
        const auto go_on = [&client, reading, live](Result<bool> more) {
          if (more.value()) read_events(client, reading, live);
        };
        const bool calls_back = std::ranges::any_of(
            *batch.value().events, [&](const Event& event) { return is_wanted(*reading, event); });
        calls_back ? client.offload(reading->callbacks, std::move(work), go_on) : go_on(work());
      });
}

}  // namespace drover
