// Repeats what another journal has told its `Mirror`.

#include <drover/io/database.hpp>
#include <drover/io/store.hpp>

namespace drover::io {

void Store::replay(SessionKey session, const Write& write) {
  const auto& field = write.fields;
  const auto number = [&](std::size_t place) { return std::stoll(field.at(place)); };
  switch (write.kind) {
    using enum Write::Kind;
    case settings:
      return set_settings(session, {field.at(0)});
    case turn:
      return add_turn(session, {{field.at(0)}, static_cast<std::uint64_t>(number(1))},
                      {field.at(2)});
    case event:
      return add_event(session, parse_event(field.at(0)));
    case input:
      return add_input(session, {field.at(0), {field.at(1)}, {field.at(2)}});
    case attempt:
      return add_note(session, Attempt{{field.at(0)}, field.at(1), field.at(2)});
    case history:
      return add_note(session, HistoryItem{{field.at(0)}, {field.at(1)}});
    case no_history:
      return set_history(session, {field.at(0)}, {});
    case cancellation:
      return add_note(session, Cancellation{{field.at(0)}});
    case issuer:
      return set_issuer(session, field.at(0));
    case spending:
      add_spending(session, field.at(0), {number(1), number(2), Duration(number(3)), number(4)});
      return;
    case message:
      return add_message(session, {field.at(0)});
    case thread:
      return put_thread(session,
                        {field.at(0), field.at(1), field.at(2), field.at(3), number(4) != 0});
    case no_thread:
      return forget_thread(session, field.at(0));
    case workspace:
      return;
  }
  throw Failure(ErrorCode::storage_error, "the session was written by a newer Drover");
}

void Store::set_owner(SessionKey session, const std::string& owner) {
  database_->run("UPDATE sessions SET owner = ? WHERE key = ?", owner, session);
}

}  // namespace drover::io
