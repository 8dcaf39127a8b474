#pragma once

#include <drover/io/files.hpp>
#include <drover/worktrees/git.hpp>
#include <drover/worktrees/listing.hpp>

namespace drover::worktrees {

/// What Drover knows of one worktree, and the worktree's entries in its repository. It lies in the
/// state folder, where no sandboxed command reaches it, and is locked while this lives.
/// It is for one thread at a time.
class Record {
 public:
  /// Each is a link, since that is read and replaced in one step.
  enum class Field : std::uint8_t {
    folder,
    checkout,
    common_dir,
    base,
    settled,  ///< The digest of a listing that holds nothing which the branch lacks.
    sealed,
    spare,
  };

  /// Opens or creates it. Nothing while someone else has it.
  static std::optional<Record> lock(const fs::path& place);

  /// Empty if it is not set.
  static std::string read(const fs::path& place, Field field);
  std::string get(Field field) const;
  void set(Field field, const std::string& value) const;

  std::string name() const { return place_.filename(); }
  static std::string branch_of(const fs::path& place) {
    return "drover-" + place.filename().string();
  }
  std::string branch() const { return branch_of(place_); }
  fs::path folder() const { return get(Field::folder); }
  fs::path file(std::string_view called) const { return place_ / called; }
  fs::path index() const { return file("index"); }

  /// The folder as it was made. It is written last and removed first, so without it the folder is
  /// only a part of one, and holds nobody's work.
  fs::path first_listing() const { return file("listing"); }
  bool is_whole() const { return fs::exists(first_listing()) && fs::exists(folder()); }
  Listing list() const;

  /// Nothing if there is no such branch.
  std::optional<std::string> tip() const;
  void move_branch(const std::string& commit) const;

  /// Makes the folder a worktree of the repository, on the branch and with the record's index.
  void link() const;

  void remove_folder() const;
  void remove_branch() const;
  void forget() const { fs::remove_all(place_); }

  Git repository() const;

 private:
  Record(fs::path place, io::File lock) : place_(std::move(place)), lock_(std::move(lock)) {}

  fs::path common_dir() const { return get(Field::common_dir); }
  fs::path admin_dir() const { return common_dir() / "worktrees" / branch(); }
  std::string ref() const { return "refs/heads/" + branch(); }
  bool has_reftable() const { return fs::exists(common_dir() / "reftable"); }

  fs::path place_;
  io::File lock_;
  mutable std::map<Field, std::string> known_;  ///< Under the lock, nobody else changes them.
};

}  // namespace drover::worktrees
