#include <drover/batch/identity.hpp>
#include <drover/io/files.hpp>
#include <drover/io/process.hpp>
#include <drover/launch/environment.hpp>
#include <drover/messages/text.hpp>

#include <fmt/core.h>

namespace drover::batch {

namespace fs = std::filesystem;

Identity::Identity(const Settings& settings, const fs::path& results)
    : run_(random_name()), name_("batch-" + run_) {
  if (results.empty() || (fs::exists(results) && !fs::is_regular_file(results))) return;
  owner_ = "drover batch --out " + to_utf8(fs::weakly_canonical(fs::absolute(results)).string());
  if (!settings.offline_url.empty()) owner_ += " --offline";
  name_ = "batch-" + digest(owner_);
  file_ = launch::with_folders(settings, io::current_environment()).state_dir / "batches" /
          digest(owner_);
}

void Identity::begin(bool results_exist) {
  if (file_.empty()) return;
  if (results_exist && fs::exists(file_)) {
    run_ = read_file(file_, run_.size());
    goes_on_ = true;
  } else {
    io::make_private_dir(file_.parent_path());
    io::replace_file(file_, run_);
  }
}

void Identity::end() const {
  if (!file_.empty()) fs::remove(file_);
}

std::string Identity::session_for(const QueuedTask& task, std::size_t attempt) const {
  return "s-" + digest(fmt::format("{} {} {} {}", run_, task.hash, attempt, task.id)).substr(0, 20);
}

}  // namespace drover::batch
