#include <drover/engine/actor_engine.hpp>
#include <drover/engine/gateway_actor.hpp>
#include <drover/io/doorbell.hpp>
#include <drover/io/free_memory.hpp>
#include <drover/io/passage.hpp>
#include <drover/io/workers.hpp>
#include <drover/launch/choices.hpp>
#include <drover/launch/environment.hpp>
#include <drover/launch/local_provisioner.hpp>
#include <drover/messages/text.hpp>

namespace drover {
namespace {

constexpr std::size_t blocking_threads = 16;
constexpr std::size_t user_code_threads = 256;

constexpr io::Journal::Pace commit_pace{.urgent = std::chrono::milliseconds(2),
                                        .relaxed = std::chrono::milliseconds(10)};

/// For a front whose readers watch each delta arrive.
constexpr io::Journal::Pace live_pace{.urgent = commit_pace.urgent,
                                      .relaxed = std::chrono::milliseconds(4)};

void stop_and_wait(caf::actor_system& system, const caf::actor& actor) {
  ask_to_stop(actor);
  caf::scoped_actor(system)->wait_for(actor);
}

}  // namespace

/// Threads are declared behind what their jobs use, so that they finish first.
struct ActorEngine::State {
  State(caf::actor_system& actor_system, Settings given, io::Loop* shared_loop, bool is_observed)
      : system(actor_system),
        settings(launch::with_folders(std::move(given), environment)),
        journal(
            settings.state_dir, [this](io::Job job) { writer.post(std::move(job)); },
            is_observed ? live_pace : commit_pace, !settings.sqlite_dir.empty(),
            [this](io::Job job) { tidier.post(std::move(job)); }),
        provisioner(launch::local_provisioner(settings, environment, closing.get_token())),
        own_loop(shared_loop != nullptr ? nullptr : std::make_unique<io::Loop>()),
        loop(own_loop ? *own_loop : *shared_loop),
        relay(loop),
        services{settings,
                 environment,
                 launch::find_secrets(settings, environment),
                 journal,
                 *provisioner,
                 io::passage_launcher(loop, [this](io::Job job) { blocking.post(std::move(job)); }),
                 [this](io::Job job) { blocking.post(std::move(job)); },
                 [this](io::Job job) { user_code.post(std::move(job)); },
                 {settings.owner.value_or(program_invocation_short_name), random_name()},
                 &relay},
        doorbell(loop, services.claimant.doorbell,
                 [records = services.records](std::string session) {
                   tell(records, DoorbellRang{{std::move(session)}});
                 }) {
    if (settings.sqlite_dir.empty()) return;
    // Made now, so that it can be hidden from commands; and noted, for those who do not set it.
    io::make_private_dir(settings.sqlite_dir);
    io::replace_file(settings.state_dir / "sqlite_dir", settings.sqlite_dir.string());
  }

  caf::actor_system& system;
  Environment environment = io::current_environment();
  Settings settings;
  io::Journal journal;
  std::stop_source closing;
  std::unique_ptr<launch::Provisioner> provisioner;
  std::unique_ptr<io::Loop> own_loop;
  io::Loop& loop;
  io::Relay relay;
  Services services;
  io::Doorbell doorbell;
  io::Workers tidier{1};
  io::Workers writer{1};
  io::Workers blocking{blocking_threads};
  io::Workers user_code{user_code_threads};
  EngineActors actors;
  Gateway* gateway = nullptr;
};

ActorEngine::ActorEngine(caf::actor_system& system, Settings settings, const Extensions& extensions,
                         io::Loop* loop, Gateway* gateway) {
  io::raise_descriptor_limit();
  state_ = std::move(attempt([&] {
                       if (gateway != nullptr) {
                         settings = gateway->local_settings(
                             launch::with_folders(std::move(settings), io::current_environment()));
                       }
                       return std::make_unique<State>(
                           system, std::move(settings), loop,
                           extensions.observer != nullptr || gateway != nullptr);
                     }).value());
  state_->services.observer = gateway == nullptr ? extensions.observer : gateway->local_observer();
  state_->services.is_in_cluster = gateway != nullptr;
  state_->services.free_memory = [] { return io::free_memory(); };
  state_->actors = spawn_engine(system, state_->services, extensions);
  if (gateway == nullptr) return;
  try {
    state_->actors.commands = start_gateway(system, *gateway, state_->services, state_->loop,
                                            state_->actors.commands, extensions.observer);
  } catch (...) {
    stop_and_wait(system, state_->actors.supervisor);
    gateway->stop();
    throw;
  }
  state_->gateway = gateway;
}

ActorEngine::~ActorEngine() {
  stop_and_wait(state_->system, state_->actors.supervisor);
  // No actor is left to hear what a launcher answers.
  state_->closing.request_stop();
  if (state_->gateway == nullptr) return;
  state_->gateway->stop();
  stop_and_wait(state_->system, state_->actors.commands);
}

void ActorEngine::suspend() { state_->services.suspending = true; }

const caf::actor& ActorEngine::actor() const { return state_->actors.commands; }

const Services& ActorEngine::services() const { return state_->services; }

}  // namespace drover
