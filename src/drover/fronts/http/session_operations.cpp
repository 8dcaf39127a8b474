#include <drover/fronts/http/api.hpp>
#include <drover/fronts/http/memo.hpp>
#include <drover/messages/cluster_commands.hpp>

#include <fmt/format.h>

#include <algorithm>

namespace drover::http {
namespace {

using Hold = Openings::Hold;

JsonWriter basics(const SessionInfo& session) {
  JsonWriter out;
  out.add("id", name_of_session(session.id))
      .add("created", format_time(session.created))
      .add("settings", session.settings);
  return out;
}

RawJson view(Call& call, const SessionInfo& session) {
  const auto* live = call.api.fleet.find(session.id);
  auto out = basics(session);
  out.add("state", live != nullptr ? name_of(live->state()) : state_of(session))
      .add("updated", format_time(session.updated));
  out.add("turn_count", session.turn_count)
      .add("unfinished_turns", session.unfinished_turns)
      .add("last_seq", session.last_seq);
  return out.add("restarts", live != nullptr ? live->restarts : 0).done();
}

void reply_with_basics(Call& call, const SessionId& session, const Hold& hold = {}) {
  call.ask(DescribeSession{session},
           [&call, hold](const SessionInfo& stored) { call.reply(basics(stored).done()); });
}

void reply_with_page(Call& call, std::vector<SessionInfo> sessions) {
  const bool has_more = sessions.size() > call.page_size();
  if (has_more) sessions.pop_back();
  std::vector<RawJson> items;
  items.reserve(sessions.size());
  for (const auto& session : sessions) items.push_back(view(call, session));
  call.reply(page("sessions", items, has_more ? name_of_session(sessions.back().id) : ""));
}

/// Only open sessions have these states, so the fleet has their ids.
void list_by_state(Call& call, const ListSessions& range) {
  const auto state = from_name<SessionState>(call.parameter("state"));
  if (!state)
    throw Failure(ErrorCode::invalid_input, fmt::format("`state` must be one of {}",
                                                        fmt::join(names_of(SessionState{}), ", ")));
  const std::shared_ptr<std::map<SessionId, SessionInfo>> found(
      new std::map<SessionId, SessionInfo>, [kept = call.shared_from_this()](auto* all) {
        const std::unique_ptr<std::map<SessionId, SessionInfo>> owned(all);
        const auto sessions = std::views::values(*owned);
        kept->guard([&] { reply_with_page(*kept, {sessions.begin(), sessions.end()}); });
      });
  std::size_t count = 0;
  for (const auto& [id, live] : call.api.fleet.sessions_of(call.caller.tenant, range.after)) {
    const bool fits =
        state == SessionState::queued ? live.queued_turns() > 0 : live.state() == state;
    if (!fits || id == range.after || !id.value.starts_with(range.prefix)) continue;
    call.api.port.send(DescribeSession{id}, [found](Result<SessionInfo> stored) {
      if (stored.ok()) found->emplace(stored.value().id, std::move(stored.value()));
    });
    if (++count == range.limit) break;
  }
}

void reply_to_repeat(Call& call, const SessionInfo& stored) {
  if (!was_created_by(stored, call.body))
    throw Failure(ErrorCode::conflict,
                  "the session was created with another body; PATCH changes its settings");
  call.reply(basics(stored).done());
}

/// If another server has come first, this request is a repeat of that one's.
void reply_to_failed_creation(Call& call, const Error& error, const Hold& hold) {
  if (error.code != ErrorCode::session_busy && error.code != ErrorCode::conflict)
    throw Failure(error);
  call.api.port.send(DescribeSession{call.session},
                     [kept = call.shared_from_this(), error, hold](Result<SessionInfo> stored) {
                       kept->guard([&] {
                         if (!stored.ok()) throw Failure(error);
                         reply_to_repeat(*kept, stored.value());
                       });
                     });
}

void create(Call& call, const Hold& hold) {
  call.api.refuse_if_draining();
  auto settings =
      requested_settings(call.api.port.settings(), call.caller, call.session, nullptr, call.body);
  const auto created = [kept = call.shared_from_this(), hold](const Result<Done>& made) {
    kept->guard([&] {
      made.ok() ? reply_with_basics(*kept, kept->session, hold)
                : reply_to_failed_creation(*kept, made.error(), hold);
    });
  };
  const auto messages = JsonView(call.body.text)["messages"];
  if (!messages.exists())
    return call.api.openings.configure(call.session, std::move(settings), created);
  if (!messages.raw().starts_with('['))
    throw Failure(ErrorCode::invalid_input, "`messages` must be a list");

  call.api.port.send(
      ImportSession{call.session, parse_transcript(messages.raw()), settings},
      [&call, settings, created](Result<SessionId> imported) {
        if (!imported.ok()) return created(imported.error());
        const auto& session = imported.value();
        call.api.openings.configure(
            session, settings, [&port = call.api.port, session, created](Result<Done> opened) {
              // An import does not check the settings, and a request that is refused must
              // leave nothing.
              opened.ok() ? created(opened)
                          : port.send(DestroySession{session},
                                      [created, opened](const auto&) { created(opened); });
            });
      });
}

}  // namespace

void list_sessions(Call& call) {
  const ListSessions range{.after = call.caller.session(call.parameter("after")),
                           .limit = call.page_size() + 1,
                           .prefix = call.caller.session(call.parameter("prefix")).value,
                           .without_tenants = call.caller.tenant.empty()};
  if (!call.parameter("state").empty()) return list_by_state(call, range);
  call.ask(range, [&call](std::vector<SessionInfo>& sessions) {
    reply_with_page(call, std::move(sessions));
  });
}

void put_session(Call& call) {
  call.exclusively([&call](const Hold& hold) {
    call.api.port.send(DescribeSession{call.session},
                       [kept = call.shared_from_this(), &call, hold](Result<SessionInfo> stored) {
                         call.guard([&] {
                           if (!stored.ok() && stored.error().code == ErrorCode::not_found)
                             return create(call, hold);
                           reply_to_repeat(call, stored.value());
                         });
                       });
  });
}

void get_session(Call& call) {
  call.ask_in_order(DescribeSession{call.session},
                    [&call](const SessionInfo& session) { call.reply(view(call, session)); });
}

void patch_session(Call& call) {
  call.exclusively([&call](const Hold& hold) {
    call.ask(DescribeSession{call.session}, [&call, hold](const SessionInfo& stored) {
      call.api.openings.configure(
          call.session,
          requested_settings(call.api.port.settings(), call.caller, call.session, &stored,
                             call.body),
          call.next([&call, hold](Done) { reply_with_basics(call, call.session, hold); }));
    });
  });
}

void delete_session(Call& call) {
  call.exclusively([&call](const Hold& hold) {
    call.ask(DestroySession{call.session}, [&call, hold](Done) {
      call.api.feeds.end(call.session);
      call.reply(RawJson{"{}"});
    });
  });
}

void fork_session(Call& call) {
  call.api.refuse_if_draining();
  const auto body = call.fields({"id", "turn"});
  const auto name = given_or_new({checked_name(text_in(body, "id"), "a session")});
  call.ask_in_order(
      ForkSession{call.session, call.caller.session(name.value), {text_in(body, "turn")}},
      [&call](const SessionId& fork) { reply_with_basics(call, fork); });
}

/// It needs no open session, so it also ends the turns of one that cannot be opened.
void stop_session(Call& call) {
  call.fields({});
  call.ask_in_order(CancelTurn{call.session}, [&call](Done) { get_session(call); });
}

void wake_session(Call& call) {
  call.fields({});
  call.ask_open(WakeSession{call.session}, [&call](Done) { get_session(call); });
}

void get_messages(Call& call) {
  const auto first = call.number("after", 0, 0, std::numeric_limits<std::uint32_t>::max());
  const auto end = first + call.page_size(10'000);
  call.ask_in_order(ExportSession{call.session}, [&call, first, end](const Transcript& messages) {
    std::vector<RawJson> items;
    for (auto i = first; i < std::min(end, messages.size()); ++i)
      items.push_back(to_json(messages[i]));
    call.reply(page("messages", items, end < messages.size() ? std::to_string(end) : ""));
  });
}

void get_patch(Call& call) {
  call.ask_in_order(ReadPatch{call.session}, [&call](const RawJson& diff) { call.reply(diff); });
}

void get_events(Call& call) {
  const auto after = call.number("after", 0, 0, std::numeric_limits<std::int64_t>::max());
  const auto follow = call.parameter("follow");
  if (!follow.empty() && follow != "true" && follow != "false")
    throw Failure(ErrorCode::invalid_input, "`follow` must be true or false");
  call.ask_in_order(DescribeSession{call.session}, [&call, after, follows = follow != "false"](
                                                       const SessionInfo& session) {
    // Such a cursor is of another session that had this id, and would skip events unseen.
    if (after > session.last_seq)
      throw Failure(ErrorCode::invalid_input,
                    fmt::format("the cursor {} is past the session's last event, {}", after,
                                session.last_seq));
    call.reply_with_events(call.session, after, follows);
  });
}

}  // namespace drover::http
