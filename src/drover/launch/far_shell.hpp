#pragma once

#include <drover/io/process.hpp>

#include <condition_variable>
#include <mutex>
#include <stop_token>

namespace drover::launch {

/// A path as one word for a far shell, whose `$HOME` a leading `~/` stands for.
std::string far_word(const std::filesystem::path& path);

/// What a far path leads to.
struct Sight {
  enum class Kind : char { nothing = 'n', file = 'f', folder = 'd', other = 'o', unreadable = 'u' };

  Kind kind = Kind::nothing;
  std::filesystem::path real{};
  std::string content{};  ///< The beginning of a file's.
};

/// A shell behind a launcher that runs errands, one at a time. Its calls block.
class FarShell {
 public:
  /// It is lost once it has been silent in an errand for `silence`, or is in one when `closing` is
  /// requested.
  FarShell(const io::Command& command, std::string launcher, Duration silence,
           std::stop_token closing);
  FarShell(const FarShell&) = delete;
  FarShell& operator=(const FarShell&) = delete;
  ~FarShell();

  /// Gives what `script` prints. Throws `unsupported` if one of its commands fails, and
  /// `process_exited` if the shell is lost. The script must read all of `input`, and no more.
  std::string run(std::string_view script, std::string_view input = {}, Duration more_time = {});

  /// In one round trip.
  std::vector<Sight> look(const std::vector<std::filesystem::path>& paths, std::size_t max_bytes);

  bool is_lost() const { return lost_; }

 private:
  void await(std::unique_lock<std::mutex>& lock, const std::function<bool()>& holds,
             Duration silence);

  std::string launcher_;
  Duration silence_;
  std::stop_token closing_;
  bool lost_ = false;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::string output_;
  std::optional<io::Exit> exit_;
  io::Loop loop_;
  std::unique_ptr<io::Process> process_;
};

}  // namespace drover::launch
