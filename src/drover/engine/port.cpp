#include <drover/engine/actor_engine.hpp>
#include <drover/engine/client.hpp>
#include <drover/engine/loop_scheduler.hpp>
#include <drover/engine/port.hpp>
#include <drover/launch/environment.hpp>
#include <drover/messages/cluster_commands.hpp>

namespace drover {

struct Port::State {
  State(io::Loop& loop, Settings settings, Observer& observer, Gateway* gateway)
      : system((schedule_on(loop, config), config)),
        engine(system, std::move(settings), {.observer = &observer}, &loop, gateway) {}

  caf::actor_system_config config;
  caf::actor_system system;
  ActorEngine engine;
};

Port::Port(io::Loop& loop, Settings settings, Observer& observer, Gateway* gateway)
    : loop_(loop),
      settings_(launch::with_folders(std::move(settings), io::current_environment())),
      state_(std::make_unique<State>(loop, settings_, observer, gateway)) {}

Port::~Port() { stop(Unfinished::keep); }

const Settings& Port::settings() const { return settings_; }

void Port::prepare() const { state_->engine.services().provisioner.ready(); }

void Port::stop(Unfinished turns) {
  if (!state_) return;
  loop_.call([this] { stopped_ = true; });
  if (turns == Unfinished::keep) state_->engine.suspend();
  state_.reset();
}

/// Each has an actor of its own: CAF 0.17 searches an actor's open requests one by one.
template <class Command>
void Port::send(Command command, Then<Command> then) {
  if (stopped_)
    return loop_.post([then = std::move(then)] {
      then(Error{ErrorCode::closed, "the engine is shutting down"});
    });
  ask_from_outside(spawn_client(state_->system), state_->engine.actor(), std::move(command),
                   std::move(then));
}

template void Port::send(OpenSession, Then<OpenSession>);
template void Port::send(SubmitTurn, Then<SubmitTurn>);
template void Port::send(CompactSession, Then<CompactSession>);
template void Port::send(SteerTurn, Then<SteerTurn>);
template void Port::send(CancelTurn, Then<CancelTurn>);
template void Port::send(UpdateSession, Then<UpdateSession>);
template void Port::send(WakeSession, Then<WakeSession>);
template void Port::send(StopSession, Then<StopSession>);
template void Port::send(ReadEvents, Then<ReadEvents>);
template void Port::send(AnswerTool, Then<AnswerTool>);
template void Port::send(AnswerApproval, Then<AnswerApproval>);
template void Port::send(CloseSession, Then<CloseSession>);
template void Port::send(ListSessions, Then<ListSessions>);
template void Port::send(DescribeSession, Then<DescribeSession>);
template void Port::send(DescribeTurn, Then<DescribeTurn>);
template void Port::send(ExportSession, Then<ExportSession>);
template void Port::send(ImportSession, Then<ImportSession>);
template void Port::send(ForkSession, Then<ForkSession>);
template void Port::send(DestroySession, Then<DestroySession>);
template void Port::send(ListChildren, Then<ListChildren>);
template void Port::send(ListHosts, Then<ListHosts>);
template void Port::send(ListEndpoints, Then<ListEndpoints>);
template void Port::send(ListModels, Then<ListModels>);
template void Port::send(ListWorkers, Then<ListWorkers>);
template void Port::send(ReadPatch, Then<ReadPatch>);

}  // namespace drover
