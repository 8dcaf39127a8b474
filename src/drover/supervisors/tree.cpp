#include <drover/actors/protocol.hpp>
#include <drover/supervisors/tree.hpp>

namespace drover {
namespace {

using namespace std::chrono_literals;

/// The stream waits for the journal, which may wait this long for another process.
constexpr Duration journal_deadline = 35s;
constexpr Duration usual_deadline = 5s;

/// For Codex to confirm an interrupt, and then for its processes to end.
Duration release_deadline(const Settings& settings) {
  return settings.timeouts.interrupt + 2 * usual_deadline;
}

}  // namespace

caf::actor spawn_session(caf::actor_system& system, const SessionHandle& session,
                         io::ClaimedSession claim, const Extensions& extensions) {
  const auto child = [&](const char* name, const Address& address, auto spawn_child,
                         Duration deadline = usual_deadline) {
    return ChildSpec{name,
                     [session, spawn_child](auto& home) { return spawn_child(home, session); },
                     Restart::essential, deadline, address};
  };
  const auto thread = [is_new = claim.is_new](auto& home, const SessionHandle& context) {
    return spawn_thread(home, context, is_new);
  };
  const auto turn = [unfinished = claim.unfinished](auto& home, const SessionHandle& context) {
    return spawn_turn(home, context, unfinished);
  };
  const auto receipts = [approvals = claim.approvals](auto& home, const SessionHandle& context) {
    return spawn_receipts(home, context, approvals);
  };
  // The stream alone holds the ownership, and it stops last.
  const auto stream = [claim = std::make_shared<io::ClaimedSession>(std::move(claim))](
                          caf::actor_system& home, const SessionHandle& context) {
    return spawn_stream(home, context, std::move(*claim));
  };
  const auto release = release_deadline(session->services.settings);
  std::vector children{
      child("stream", session->stream, stream, journal_deadline),
      child("process", session->process, spawn_process, release),
      child("rpc", session->rpc, spawn_rpc),
      child("thread", session->thread, thread),
      child("receipts", session->receipts, receipts),
      child("turn", session->turn, turn, 2 * release),
  };
  for (const auto& extension : extensions.session) children.push_back(extension(session));
  return spawn_supervisor(system, std::move(children));
}

EngineActors spawn_engine(caf::actor_system& system, const Services& services,
                          const Extensions& extensions) {
  const Address commands;
  const auto sessions_deadline = 3 * release_deadline(services.settings) + 2 * journal_deadline;
  std::vector<ChildSpec> children{
      {"pool", [&services](auto& home) { return spawn_pool(home, services); }, Restart::essential,
       2 * usual_deadline, services.pool},
      {"dispatcher", [&services](auto& home) { return spawn_dispatcher(home, services); },
       Restart::essential, usual_deadline, services.dispatcher},
      {"treasurer", [&services](auto& home) { return spawn_treasurer(home, services); },
       Restart::essential, usual_deadline, services.treasurer},
      {"records",
       [&services, commands](auto& home) { return spawn_records(home, services, commands); },
       Restart::essential, journal_deadline, services.records},
      {"sessions",
       [&services, extensions](auto& home) { return spawn_sessions(home, services, extensions); },
       Restart::essential, sessions_deadline, commands},
  };
  for (const auto& extension : extensions.engine) children.push_back(extension(commands));
  auto supervisor = spawn_supervisor(system, std::move(children));
  services.supervisor.set(supervisor);
  return {std::move(supervisor), commands.get()};
}

}  // namespace drover
