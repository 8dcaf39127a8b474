#include <drover/actors/protocol.hpp>

#include <drover/actors/shell_runs.hpp>
#include <drover/messages/cluster_commands.hpp>
#include <drover/supervisors/admission.hpp>
#include <drover/supervisors/tree.hpp>

#include <fmt/core.h>

namespace drover {
namespace {

/// Owns the open sessions, and hands each command to the child that it is for.
class Sessions {
 public:
  Sessions(Self& self, const Services* services, Extensions extensions)
      : self_(self), services_(*services), extensions_(std::move(extensions)) {}
  Sessions(const Sessions&) = delete;
  Sessions& operator=(const Sessions&) = delete;

  ~Sessions() {
    for (const auto& entry : open_) {
      if (entry.second.supervisor)
        caf::anon_send_exit(entry.second.supervisor, caf::exit_reason::kill);
    }
  }

  caf::behavior make_behavior() {
    return {
        [this](OpenSession& request) { on_open(std::move(request)); },
        [this](SubmitTurn& command) { forward(std::move(command), &SessionContext::turn); },
        [this](CompactSession& command) { forward(std::move(command), &SessionContext::turn); },
        [this](SteerTurn& command) { forward(std::move(command), &SessionContext::turn); },
        [this](WakeSession& command) { forward(std::move(command), &SessionContext::turn); },
        [this](StopSession& command) { stop_all(std::move(command)); },
        [this](RunCommand& command) { on_run(std::move(command)); },
        [this](CancelTurn& command) {
          if (!command.turn.empty()) return forward(std::move(command), &SessionContext::turn);
          if (find(command.session) == nullptr) return to_records(std::move(command));
          stop_all(std::move(command));
        },
        [this](UpdateSession& command) { on_update(std::move(command)); },
        [this](ListSessions& command) { to_records(std::move(command)); },
        [this](DescribeSession& command) { to_records(std::move(command)); },
        [this](DescribeTurn& command) { to_records(std::move(command)); },
        [this](ListModels command) { to_records(command); },
        [this](ListHosts command) { self_.delegate(services_.pool.get(), command); },
        [this](ListEndpoints command) { self_.delegate(services_.dispatcher.get(), command); },
        [](ListWorkers) { return Result(std::vector<WorkerInfo>{}); },
        [](const ReadPatch&) {
          return Result<RawJson>(Error{ErrorCode::not_found, "the session has no `repository`"});
        },
        [this](ListChildren& command) {
          if (command.session.empty())
            return static_cast<void>(
                self_.delegate(services_.supervisor.get(), std::move(command)));
          const auto* session = find(command.session);
          if (session == nullptr)
            return self_.promise<ListChildren>().deliver(not_open(command.session));
          self_.delegate(session->supervisor, std::move(command));
        },
        [this](ExportSession& command) { to_records(std::move(command)); },
        [this](ImportSession& command) { to_records(std::move(command)); },
        [this](ForkSession& command) { to_records(std::move(command)); },
        [this](DestroySession& command) { to_records(std::move(command)); },
        [this](PruneSessions& command) { to_records(command); },
        [this](AnswerTool& command) { forward(std::move(command), &SessionContext::receipts); },
        [this](AnswerApproval& command) { forward(std::move(command), &SessionContext::receipts); },
        [this](ReadEvents& command) {
          if (command.wait) return forward(std::move(command), &SessionContext::stream);
          read_stored_events(self_, services_, command, self_.promise<ReadEvents>());
        },
        [this](const CloseSession& command) {
          auto promise = self_.promise<CloseSession>();
          auto* session = find(command.session);
          if (session == nullptr) return promise.deliver(not_open(command.session));
          session->closers.push_back(std::move(promise));
          ask_to_stop(session->supervisor);
        },
    };
  }

  void stop() {
    stopping_ = true;
    for (const auto& entry : open_) {
      if (entry.second.supervisor) ask_to_stop(entry.second.supervisor);
    }
    if (open_.empty()) self_.quit();
  }

 private:
  /// Without a supervisor while it is being admitted.
  struct Session {
    SessionHandle context;
    caf::actor supervisor;
    std::vector<Promise<Done>> closers;
    /// With every update so far. For the journal's thread alone, which takes them in order.
    std::shared_ptr<SharedChoices> latest;
  };

  void on_open(OpenSession request) {
    auto promise = self_.promise<OpenSession>();
    if (stopping_) return;
    auto named = attempt([&] { return given_or_new(request.session); });
    if (!named.ok()) return promise.deliver(named.error());
    const auto id = request.session = named.value();
    if (!open_.try_emplace(id).second) {
      return promise.deliver(
          Error{ErrorCode::session_busy, fmt::format("session `{}` is open already", id.value)});
    }
    services_.journal.submit(
        [services = &services_, request = std::move(request)](io::Store& store) {
          return admit(store, *services, request);
        },
        self_.callback([this, id, promise = std::move(promise)](Result<Admitted> admitted) mutable {
          auto opened = attempt([&] { return start(id, std::move(admitted.value())); });
          if (!opened.ok()) forget(id);
          promise.deliver(std::move(opened));
        }));
  }

  SessionOpened start(const SessionId& id, Admitted admitted) {
    if (stopping_) throw Failure(ErrorCode::closed, "the engine is shutting down");
    SessionOpened opened{id, admitted.claim.last_seq, admitted.claim.turns};
    auto& session = open_.at(id);
    session.context =
        std::make_shared<const SessionContext>(SessionContext{services_, id, admitted.claim.key});
    session.context->choices.set(admitted.choices);
    session.latest = std::make_shared<SharedChoices>(admitted.choices);
    session.supervisor =
        spawn_session(self_.system(), session.context, std::move(admitted.claim), extensions_);
    self_.watch(session.supervisor, [this, id](const auto&) { forget(id); });
    if (admitted.warning) publish(*session.context, {}, *admitted.warning);
    // Not before, or the session that the program came for could be pruned under it.
    if (!std::exchange(has_opened_, true)) tell(services_.records, BeginRetention{});
    return opened;
  }

  void on_update(UpdateSession request) {
    auto promise = self_.promise<UpdateSession>();
    const auto* session = find(request.session);
    if (session == nullptr) return promise.deliver(not_open(request.session));
    services_.journal.submit(
        [context = session->context, latest = session->latest,
         request = std::move(request)](io::Store& store) {
          return *latest = readmit(store, *context, (*latest)->given, request);
        },
        self_.callback([context = session->context,
                        promise = std::move(promise)](Result<SharedChoices> choices) mutable {
          if (!choices.ok()) return promise.deliver(choices.error());
          tell(context->turn, Reconfigure{choices.value()});
          promise.deliver(Done{});
        }));
  }

  void on_run(RunCommand request) {
    auto promise = self_.promise<RunCommand>();
    const auto* session = find(request.session);
    if (session == nullptr || !session->context->turn.get())
      return promise.deliver(not_open(request.session));
    shells_.start(session->context, std::move(request.command), std::move(promise));
  }

  /// Ends the session's turns and the caller's own commands, and answers once both are gone.
  template <class Command>
  void stop_all(Command command) {
    const auto id = command.session;
    if (!shells_.has(id)) return forward(std::move(command), &SessionContext::turn);
    const auto answer = answering(self_.promise<Command>());
    const auto turn = open_.at(id).context->turn.get();
    const auto first = std::make_shared<std::optional<Result<Done>>>();
    const auto on_part = [answer, first](Result<Done> part) {
      if (*first) return answer(part.ok() ? **first : part);
      *first = std::move(part);
    };
    turn ? self_.ask(turn, std::move(command), on_part) : on_part(Done{});
    shells_.cancel(id, [on_part] { on_part(Done{}); });
  }

  template <class Command>
  void to_records(Command command) {
    self_.delegate(services_.records.get(), std::move(command));
  }

  void forget(const SessionId& id) {
    if (shells_.has(id)) return shells_.cancel(id, [this, id] { forget(id); });
    auto entry = open_.extract(id);
    if (services_.observer != nullptr && entry.mapped().supervisor) services_.observer->closed(id);
    for (auto& closer : entry.mapped().closers) closer.deliver(Done{});
    if (stopping_ && open_.empty()) self_.quit();
  }

  template <class Command>
  void forward(Command command, Address SessionContext::* child) {
    const auto* session = find(command.session);
    if constexpr (std::same_as<Command, SubmitTurn> || std::same_as<Command, AnswerTool> ||
                  std::same_as<Command, AnswerApproval>) {
      if (session == nullptr) return to_records(std::move(command));
    }
    if (session == nullptr) return self_.promise<Command>().deliver(not_open(command.session));
    if (const auto actor = ((*session->context).*child).get()) {
      self_.delegate(actor, std::move(command));
    } else {
      self_.promise<Command>().deliver(Error{ErrorCode::closed, "the session is closing"});
    }
  }

  Session* find(const SessionId& id) {
    const auto found = open_.find(id);
    return found == open_.end() || !found->second.supervisor ? nullptr : &found->second;
  }

  static Error not_open(const SessionId& id) {
    return {ErrorCode::not_found, fmt::format("session `{}` is not open", id.value)};
  }

  Self& self_;
  const Services& services_;
  Extensions extensions_;
  std::map<SessionId, Session> open_;
  ShellRuns shells_{self_};
  bool has_opened_ = false;
  bool stopping_ = false;
};

}  // namespace

caf::actor spawn_sessions(caf::actor_system& system, const Services& services,
                          Extensions extensions) {
  return spawn<Sessions>(system, &services, std::move(extensions));
}

}  // namespace drover
