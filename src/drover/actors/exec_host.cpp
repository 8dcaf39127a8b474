#include <drover/actors/protocol.hpp>
#include <drover/codex/exec_reader.hpp>
#include <drover/codex/releases.hpp>
#include <drover/codex/requests.hpp>
#include <drover/io/memory_file.hpp>
#include <drover/launch/exec_home.hpp>
#include <drover/messages/text.hpp>

#include <csignal>
#include <functional>
#include <utility>

namespace drover {
namespace {

using namespace std::chrono_literals;
using launch::ExecHome;

constexpr Duration ending_grace = 10s;    // From the end of its turn to SIGINT.
constexpr Duration interrupt_grace = 2s;  // From SIGINT to SIGKILL.
constexpr Duration reaping_grace = 2s;    // From that to giving up.

/// Holds one lease with one thread, and runs a `codex exec` for each of its turns. A turn is
/// completed only behind its process and all that this started.
class ExecHost {
 public:
  ExecHost(Self& self, const Services* services, launch::HostSpec spec)
      : self_(self), services_(*services), spec_(std::move(spec)) {}

  caf::behavior make_behavior() {
    return {
        [this](const Attach& attach) { on_attach(attach); },
        [this](const Detach& detach) { end_lease(detach.reason); },
        [this](const SendRequest& send) {
          if (!loss_) on_request(send);
        },
        [](const SendResponse&) {},
    };
  }

  void stop() { end_lease({ErrorCode::closed, "the engine is shutting down"}); }

 private:
  struct Run {
    codex::ExecReader reader;
    std::unique_ptr<io::Process> process{};
    std::shared_ptr<const io::MemoryFile> settings{};  ///< Until Codex has read them.
    std::stop_source over{};                           ///< It is to get no prompt any more.
    bool interrupted = false;
    bool output_closed = false;
    bool given_up = false;
    std::optional<io::Exit> exit{};
    Timer deadline{};
  };

  void on_attach(const Attach& attach) {
    lease_ = attach.lease;
    holder_ = attach.holder;
    session_ = attach.session;
    self_.watch(holder_,
                [this](const auto&) { end_lease({ErrorCode::closed, "the session has ended"}); });
  }

  void on_request(const SendRequest& send) {
    const auto& method = send.request.method;
    if (method == "thread/start" || method == "thread/resume") return open_thread(send);
    if (method == "turn/start" && home_ && !run_) return start_turn(send);
    if (method == "thread/inject_items") {
      for (const auto& item : JsonView(send.request.params.text)["items"].items())
        missing_.push_back(item.copy());
    } else if (method == "turn/interrupt") {
      interrupt();
    } else {
      return refuse(send.id, "`codex exec` has no such request");
    }
    reply(send.id, {"{}"});
  }

  void open_thread(const SendRequest& send) {
    const JsonView params(send.request.params.text);
    const bool resumes = params["threadId"].exists();
    thread_ = resumes ? params["threadId"].text() : codex::new_exec_thread();
    cwd_ = params["cwd"].text();
    work(
        [&provisioner = services_.provisioner, spec = spec_, params = send.request.params,
         thread = thread_] {
          auto home = provisioner.prepare_exec(spec);
          home->configure(JsonView(params.text));
          return std::pair(home, home->find_thread(thread));
        },
        [this, resumes, id = send.id](auto& found) {
          std::tie(home_, codex_thread_) = std::move(found);
          const auto& version = home_->version();
          if (const auto mismatch = launch::version_mismatch(services_.settings.codex, version))
            return end_lease(*mismatch);
          if (resumes && codex_thread_.empty()) return refuse(id, "no rollout found");
          if (!codex::is_tested(version)) deliver({codex::untested_warning(version)});
          reply(id, named("thread", thread_));
        });
  }

  void start_turn(const SendRequest& send) {
    if (std::exchange(used_, true) && codex_thread_.empty()) {
      return end_lease({ErrorCode::history_lost,
                        "this `codex exec` has named no thread, so it cannot resume one"});
    }
    // Each of Drover's turns gets a new lease, and so a new look at what the thread holds.
    tell(holder_, HostRetiring{});
    work([home = home_, params = send.request.params, missing = std::exchange(missing_, {}),
          resume = codex_thread_] { return home->prepare(JsonView(params.text), missing, resume); },
         [this, id = send.id](ExecHome::Run& prepared) {
           if (!loss_) launch(id, prepared);
         });
  }

  void launch(const std::string& request, ExecHome::Run& prepared) {
    const auto turn = random_name();
    const auto run = std::make_shared<Run>(Run{codex::ExecReader(
        {turn, codex_thread_, prepared.before, cwd_, services_.settings.limits.line_bytes})});
    const auto during = [this, weak = std::weak_ptr(run)](auto handler) {
      return self_.callback([this, weak, handler](auto... arguments) {
        if (!run_ || weak.lock() != run_) return;
        handler(std::move(arguments)...);
        advance();
      });
    };
    try {
      run->process = services_.launcher(
          prepared.command, {during([this](const std::string& bytes) { on_output(bytes); }),
                             during([this] { on_output_closed(); }),
                             during([this](io::Exit exit) { on_exit(std::move(exit)); })});
    } catch (...) {
      return end_lease(current_error());
    }
    run_ = run;
    run->settings = prepared.command.lent;
    read_more_ = during([this] { run_->process->read(); });
    tell(services_.pool, HostStarted{caf::actor(&self_), run->process->id()});
    reply(request, named("turn", turn));
    deliver(run->reader.take_messages());
    run->process->read();
    work([home = home_, over = run->over.get_token()] { return home->await_sandbox(over), Done{}; },
         [this, prompt = std::move(prepared.prompt)](Done) {
           if (run_->over.stop_requested()) return;
           run_->process->write(prompt);
           run_->process->close_input();
         });
  }

  void on_output(const std::string& bytes) {
    // Codex first writes when its thread is open, and then calls the model.
    if (const auto settings = std::exchange(run_->settings, nullptr)) settings->wipe();
    const bool had_ending = run_->reader.has_ending();
    run_->reader.receive(bytes);
    on_read();
    if (!had_ending && run_->reader.has_ending() && !run_->over.stop_requested())
      run_->deadline = self_.after(ending_grace, [this] { interrupt(); });
    services_.journal.when_ready(read_more_);
  }

  void on_output_closed() {
    run_->output_closed = true;
    run_->reader.end_output();
    on_read();
  }

  void on_read() {
    auto& reader = run_->reader;
    deliver(reader.take_messages());
    if (const auto& failure = reader.failure()) return end_lease(*failure);
    if (!codex_thread_.empty() || reader.thread().empty()) return;
    codex_thread_ = reader.thread();
    work([home = home_, name = thread_,
          id = codex_thread_] { return home->remember_thread(name, id), Done{}; },
         [](Done) {});
  }

  void on_exit(io::Exit exit) {
    run_->exit = std::move(exit);
    run_->over.request_stop();
  }

  /// Codex stores the turn as aborted on SIGINT. Whatever it leaves, the keeper ends.
  void interrupt() {
    if (!run_ || std::exchange(run_->interrupted, true)) return;
    run_->over.request_stop();
    run_->process->signal(SIGINT);
    run_->deadline = self_.after(interrupt_grace, [this] {
      run_->process->signal(SIGKILL);
      run_->deadline = self_.after(reaping_grace, [this] {
        run_->given_up = true;
        end_lease({ErrorCode::request_timeout, "`codex exec` did not end"});
      });
    });
  }

  /// Decides what comes next, whenever anything has ended.
  void advance() {
    if (working_ > 0) return;
    if (run_ && (run_->given_up || (run_->exit && run_->output_closed))) end_run();
    if (!run_ && working_ == 0 && loss_) leave();
  }

  void end_run() {
    const auto run = std::exchange(run_, nullptr);
    run->deadline = {};
    if (loss_) {
      loss_->unconfirmed = !run->exit;
      return;
    }
    work([home = home_, id = codex_thread_] { return home->read_thread(id); },
         [this, run](codex::RolloutEnd& rollout) {
           const auto exit = run->exit.value_or(io::Exit{});
           run->reader.finish({run->interrupted, exit.signal != 0, exit.code, exit.describe(),
                               std::move(rollout)});
           deliver(run->reader.take_messages());
           if (const auto& failure = run->reader.failure())
             end_lease(*failure, failure->code == ErrorCode::process_exited);
         });
  }

  void end_lease(const Error& reason, bool crashed = false) {
    if (!loss_) loss_ = LeaseLost{reason, lease_, crashed};
    interrupt();
    // Behind the handler that called this, which may still use the run.
    advance_later_();
  }

  void leave() {
    ++working_;
    self_.offload(
        services_.blocking,
        [home = home_] {
          if (home) home->leave();
          return Done{};
        },
        [this](const auto&) {
          auto lost = loss_.value_or(LeaseLost{});
          if (lost.crashed && services_.observer != nullptr)
            services_.observer->crashed({session_});
          tell(holder_, std::move(lost));
          self_.quit();
        });
  }

  /// Blocking work in the home. A run is not closed, nor the home left, while any is under way.
  template <class Work, class Then>
  void work(Work blocking, Then then) {
    ++working_;
    self_.offload(services_.blocking, std::move(blocking),
                  [this, then = std::move(then)](auto result) {
                    --working_;
                    result.ok() ? then(result.value()) : end_lease(result.error());
                    advance();
                  });
  }

  static RawJson named(std::string_view what, const std::string& id) {
    return JsonWriter().add(what, JsonWriter().add("id", id).done()).done();
  }

  void reply(const std::string& id, RawJson result) {
    deliver({{codex::Message::Kind::result, id, {}, std::move(result)}});
  }

  void refuse(const std::string& id, std::string_view why) {
    deliver({{codex::Message::Kind::error, id, {}, JsonWriter().add("message", why).done()}});
  }

  void deliver(std::vector<codex::Message> messages) {
    if (!loss_ && !messages.empty()) tell(holder_, Inbound{std::move(messages), lease_});
  }

  Self& self_;
  const Services& services_;
  launch::HostSpec spec_;
  codex::Lease lease_{};
  caf::actor holder_;
  SessionId session_;
  std::shared_ptr<ExecHome> home_;
  std::string thread_;        ///< Drover's name.
  std::string codex_thread_;  ///< Empty until a run has said it.
  std::string cwd_;
  bool used_ = false;
  codex::Items missing_;  ///< To go with the next prompt.
  std::shared_ptr<Run> run_;
  std::size_t working_ = 0;
  std::optional<LeaseLost> loss_;  ///< Set once the host is on its way out.
  io::Job read_more_;
  io::Job advance_later_ = self_.callback([this] { advance(); });
};

}  // namespace

caf::actor spawn_exec_host(caf::actor_system& system, const Services& services,
                           launch::HostSpec spec) {
  return spawn<ExecHost>(system, &services, std::move(spec));
}

}  // namespace drover
