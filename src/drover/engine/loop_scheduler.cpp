#include <drover/engine/loop_scheduler.hpp>
#include <drover/io/workers.hpp>

#include <caf/all.hpp>
#include <caf/detail/thread_safe_actor_clock.hpp>

namespace drover {
namespace {

/// A busy actor yields after so many messages.
constexpr std::size_t max_messages = 64;

/// One of thousands of actors is in no cache when its message comes. Asking for all of it at once
/// costs little more than its first miss would.
void prefetch(const caf::resumable* actor) {
  constexpr std::size_t usual_bytes = 2048;
  constexpr std::size_t line_bytes = 64;
  const auto* start = reinterpret_cast<const char*>(actor);
  for (std::size_t at = 0; at < usual_bytes; at += line_bytes) __builtin_prefetch(start + at);
}

class LoopScheduler final : public caf::scheduler::abstract_coordinator {
 public:
  LoopScheduler(caf::actor_system& home, io::Loop& loop)
      : abstract_coordinator(home), loop_(loop), unit_(*this) {}

  void enqueue(caf::resumable* job) override {
    const std::lock_guard lock(mutex_);
    ready_.push_back(job);
    if (ready_.size() == 1) loop_.post([this] { run_ready(); });
  }

  caf::actor_clock& clock() noexcept override { return clock_; }
  bool detaches_utility_actors() const override { return false; }

  void start() override {
    clock_thread_ = io::start_thread([this] { clock_.run_dispatch_loop(); });
    abstract_coordinator::start();
  }

  void stop() override {
    stop_actors();
    clock_.cancel_dispatch_loop();
    clock_thread_.join();
    // The last actor's job may still be returning.
    loop_.call([] {});
  }

 private:
  /// Actors that become ready meanwhile wait behind the loop's other work.
  void run_ready() {
    {
      const std::lock_guard lock(mutex_);
      running_.swap(ready_);
    }
    for (std::size_t place = 0; place < running_.size(); ++place) {
      if (place + 1 < running_.size()) prefetch(running_[place + 1]);
      auto* job = running_[place];
      job->resume(&unit_, max_messages) == caf::resumable::resume_later
          ? enqueue(job)
          : intrusive_ptr_release(job);
    }
    running_.clear();
  }

  class Unit final : public caf::execution_unit {
   public:
    explicit Unit(LoopScheduler& owner) : execution_unit(&owner.system()), owner_(owner) {}
    void exec_later(caf::resumable* job) override { owner_.enqueue(job); }

   private:
    LoopScheduler& owner_;
  };

  io::Loop& loop_;
  Unit unit_;
  std::mutex mutex_;
  std::vector<caf::resumable*> ready_;
  std::vector<caf::resumable*> running_;
  caf::detail::thread_safe_actor_clock clock_;
  std::thread clock_thread_;
};

}  // namespace

void schedule_on(io::Loop& loop, caf::actor_system_config& config) {
  config.module_factories.emplace_back(
      [&loop](caf::actor_system& system) -> caf::actor_system::module* {
        return new LoopScheduler(system, loop);
      });
}

}  // namespace drover
