#include "tests/sharing/model.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <ranges>

#include "common/base/parse.h"

namespace sw::sharing {
namespace {

// Entries that a call makes are numbered from here on.
constexpr int kFirstNewId = 1'000'000;

std::string last_component(const std::string& path) {
  return path.substr(path.rfind('/') + 1);
}

// For each path of the call, the components that must be found before it acts.
std::vector<std::vector<std::string>> lookups_of(const Call& call) {
  if (call.uses_descriptor()) return {};
  std::vector<std::vector<std::string>> paths{split_list(call.path, '/')};
  const bool must_exist = call.syscall == Syscall::kTruncate || call.syscall == Syscall::kLink ||
                          (call.syscall == Syscall::kOpen && call.mode < OpenMode::kCreate);
  if (!must_exist) paths.front().pop_back();
  if (!call.new_path.empty()) paths.emplace_back(split_list(call.new_path, '/')).pop_back();
  return paths;
}

}  // namespace

// Each method adds the steps that its call can take.
class Model::Stepper {
 public:
  Stepper(const Model& model, const Attempt& attempt)
      : now_(model), attempt_(attempt), call_(attempt.call), host_(model.hosts_.at(call_.host)) {}

  std::vector<Step> run() && {
    // A close has its own ways to fail.
    if (may_be_undone() && call_.syscall != Syscall::kClose) end(now_);
    if (host_.renaming) {
      end(now_);
    } else if (walk()) {
      act();
    }
    return std::move(steps_);
  }

 private:
  using MaybeLink = std::optional<Link>;

  // A change whose answer was lost gives EIO if it can't be told whether it was made. That takes another host's change,
  // and so the loss of its leases, unless it is the first commit of a new file: that is sent without a lookup.
  bool may_be_undone() const {
    if (call_.error != EIO) return !call_.error;
    if (call_.is_rename() || call_.syscall == Syscall::kLink || call_.syscall == Syscall::kUnlink)
      return attempt_.lost_leases;
    const bool changes_bytes = call_.syscall == Syscall::kClose || call_.syscall == Syscall::kTruncate ||
                               (call_.syscall == Syscall::kOpen && call_.mode == OpenMode::kCreate);
    return changes_bytes && (attempt_.lost_leases || host_.may_lose_lock || (attempt_.disturbed && host_.made_file));
  }
  bool may_be_done() const { return call_.succeeded() || may_be_undone(); }

  Host& own(Model& model) const { return model.hosts_.at(call_.host); }
  void go_on(Model model) { steps_.push_back({std::move(model), false}); }

  void end(Model model) {
    Host& host = own(model);
    host.found.clear();
    host.renaming.reset();
    host.set_aside.reset();
    host.made_once = false;
    if (call_.syscall == Syscall::kClose || (call_.syscall == Syscall::kOpen && !call_.succeeded())) {
      host = {.has_opened = std::move(host.has_opened)};
    }
    steps_.push_back({std::move(model), true});
  }

  // Where several errors apply, any of them is right. Returns `applies`.
  bool refuse(int error, bool applies) {
    if (applies && call_.error == error) end(now_);
    return applies;
  }

  MaybeLink at(const Slot& slot) const {
    const auto found = now_.entries_.find(slot);
    return found == now_.entries_.end() ? MaybeLink() : found->second;
  }

  // What a lookup may find.
  std::vector<MaybeLink> views_of(const Slot& slot) const {
    std::vector views{at(slot)};
    for (const Host& other : now_.hosts_) {
      if (!other.renaming) continue;
      if (other.renaming->from == slot) views.emplace_back(other.renaming->moved);
      if (other.renaming->to != slot) continue;
      views.push_back(other.renaming->replaced);
      if (!attempt_.knew_name) views.emplace_back();
    }
    return views;
  }

  std::vector<Link> formerly_at(const Slot& slot) const {
    std::vector<Link> links;
    for (const auto& [place, link] : now_.former_) {
      if (place == slot) links.push_back(link);
    }
    return links;
  }

  bool may_seem_free(const Slot& slot) const { return std::ranges::count(views_of(slot), MaybeLink()) > 0; }
  bool may_seem_taken(const Slot& slot) const {
    return std::ranges::any_of(views_of(slot), [](const MaybeLink& view) { return view.has_value(); });
  }

  bool is_gone(Link link) const {
    return link != Link() && std::ranges::count(std::views::values(now_.entries_), link) == 0;
  }

  bool has_entries(const MaybeLink& link) const {
    return link &&
           std::ranges::any_of(now_.entries_, [&](const auto& entry) { return entry.first.first == link->node; });
  }

  bool is_within(int node, int ancestor) const {
    return node == ancestor || std::ranges::any_of(now_.entries_, [&](const auto& entry) {
             return entry.second.node == node && is_within(entry.first.first, ancestor);
           });
  }

  Slot slot(std::size_t index) const {
    return {reached_.at(index).node, last_component(index == 0 ? call_.path : call_.new_path)};
  }

  Link new_link() const { return {kFirstNewId + attempt_.number, kFirstNewId + attempt_.number}; }

  static void remove(Model& model, const Slot& slot) {
    if (const auto entry = model.entries_.extract(slot)) model.former_.emplace(slot, entry.mapped());
  }

  static void store(Model& model, int node, std::string data) {
    std::string& stored = model.files_.at(node).data;
    for (Host& host : model.hosts_) {
      if (host.versions.empty() || host.opened->node != node) continue;
      host.versions.insert(data);
      host.shrunk |= data.size() < stored.size();
    }
    stored = std::move(data);
  }

  // True once every component has been found.
  bool walk() {
    auto found = host_.found.begin();
    for (const auto& components : lookups_of(call_)) {
      Link reached;
      for (const std::string& name : components) {
        if (found == host_.found.end()) return look_up({reached.node, name}), false;
        reached = *found++;
      }
      reached_.push_back(reached);
    }
    return true;
  }

  void look_up(const Slot& slot) {
    std::vector<MaybeLink> views = views_of(slot);
    // The daemon hears of no call that ends in the kernel, and so can't have it repeated.
    const int error = call_.error.value_or(0);
    const bool ends_in_kernel = error == EEXIST || error == ENOENT || error == EINVAL || error == ENOTEMPTY;
    const bool is_link_source = call_.syscall == Syscall::kLink && error == EEXIST;
    for (const Link link : attempt_.cached_names&& ends_in_kernel ? formerly_at(slot) : std::vector<Link>()) {
      if (is_link_source || !now_.files_.contains(link.node)) views.emplace_back(link);
    }
    refuse(ENOENT, may_seem_free(slot));
    for (const MaybeLink& view : views) {
      if (!view) continue;
      Model next = now_;
      own(next).found.push_back(*view);
      if (call_.syscall == Syscall::kLink && next.files_.contains(view->node)) next.files_.at(view->node).linked = true;
      go_on(std::move(next));
    }
  }

  void act() {
    switch (call_.syscall) {
      case Syscall::kOpen:
        return call_.mode < OpenMode::kCreate ? open(reached_.front()) : create();
      case Syscall::kLock:
        return lock();
      case Syscall::kRead:
        return read();
      case Syscall::kWrite:
        return write();
      case Syscall::kClose:
        return close();
      case Syscall::kTruncate:
        return truncate(reached_.front().node, call_.offset);
      case Syscall::kRename:
      case Syscall::kRenameNoReplace:
        return rename();
      case Syscall::kLink:
        return link();
      case Syscall::kMkdir:
        return make();
      case Syscall::kUnlink:
      case Syscall::kRmdir:  // files and directories never share a name
        return unlink();
    }
  }

  Model with_open(Model model, Link link) const {
    Host& host = own(model);
    host.opened = link;
    host.has_opened.insert(link.node);
    if (call_.mode <= OpenMode::kReadWrite && model.files_.contains(link.node)) {
      host.versions = {model.files_.at(link.node).data};
    }
    return model;
  }

  void open(Link link) {
    if (call_.succeeded()) end(with_open(now_, link));
  }

  void create() {
    if (host_.opened) return truncate(host_.opened->node, 0);
    for (const MaybeLink& view : views_of(slot(0))) {
      if (view && call_.mode == OpenMode::kCreate && may_be_done()) go_on(with_open(now_, *view));
    }
    make();
  }

  void make() {
    const bool is_file = call_.syscall == Syscall::kOpen;
    const Link link = host_.made_once ? Link{-new_link().id, -new_link().node} : new_link();
    Model next = now_;
    next.entries_[slot(0)] = link;
    if (is_file) next.files_[link.node] = {};
    if (attempt_.lost_leases && !host_.made_once && !at(slot(0)) && !is_gone(reached_.front())) {
      Model again = next;
      own(again).found.clear();
      own(again).made_once = true;
      go_on(std::move(again));
    }
    // A second attempt knows the first one's entry for its own.
    if (at(slot(0)) == new_link() || !may_add(0)) return;
    if (!is_file) return end(std::move(next));
    own(next).made_file = true;
    end(with_open(std::move(next), link));
  }

  bool may_add(std::size_t index) {
    const bool may_exist = call_.syscall == Syscall::kOpen && call_.mode == OpenMode::kCreate;
    refuse(EEXIST, !may_exist && may_seem_taken(slot(index)));
    return !refuse(ENOENT, is_gone(reached_.at(index))) && !at(slot(index)) && may_be_done();
  }

  void link() {
    const int node = reached_.front().node;
    const bool nameless = std::ranges::count(std::views::values(now_.entries_), node, &Link::node) == 0;
    refuse(EEXIST, nameless && may_seem_taken(slot(1)));
    refuse(0, attempt_.lost_leases && at(slot(1)) && at(slot(1))->node == node);
    if (refuse(ENOENT, nameless) || !may_add(1)) return;
    Model next = now_;
    next.entries_[slot(1)] = {new_link().id, node};
    end(std::move(next));
  }

  void unlink() {
    refuse(ENOENT, may_seem_free(slot(0)));
    refuse(0, attempt_.lost_leases && !formerly_at(slot(0)).empty());
    if (!at(slot(0)) || refuse(ENOTEMPTY, has_entries(at(slot(0)))) || !may_be_done()) return;
    Model next = now_;
    remove(next, slot(0));
    end(std::move(next));
  }

  void truncate(int node, std::size_t size) {
    if (!may_be_done()) return;
    Model next = now_;
    std::string data = next.files_.at(node).data;
    data.resize(size);
    store(next, node, std::move(data));
    end(std::move(next));
  }

  void rename() {
    const Slot from = slot(0);
    const Slot to = slot(1);
    if (host_.set_aside) return put_back();
    const bool may_replace = call_.syscall == Syscall::kRename;
    refuse(ENOENT, may_seem_free(from));
    refuse(EEXIST, !may_replace && may_seem_taken(to));
    // The kernel sees from the paths alone that these can never succeed.
    refuse(EINVAL, call_.new_path.starts_with(call_.path + "/"));
    refuse(ENOTEMPTY, call_.path.starts_with(call_.new_path + "/"));
    if (may_replace && call_.succeeded() && kernel_may_see_one_file(from, to)) end(now_);

    const MaybeLink source = at(from);
    const MaybeLink target = at(to);
    refuse(0, attempt_.lost_leases && target && std::ranges::count(formerly_at(from), *target) > 0);
    const std::array refusals = {refuse(ENOENT, is_gone(reached_[1])),
                                 refuse(EINVAL, source && is_within(reached_[1].node, source->node)),
                                 refuse(ENOTEMPTY, may_replace && target != source && has_entries(target))};
    if (std::ranges::count(refusals, true) > 0 || !source || (target && !may_replace) || !may_be_done()) return;
    if (target && target->node == source->node) return end(now_);

    Model next = now_;
    remove(next, to);
    const auto die_with_target_aside = [&] {
      if (!target || !may_be_undone()) return;
      Model interrupted = next;
      own(interrupted).set_aside = target;
      go_on(std::move(interrupted));
    };
    die_with_target_aside();
    // The kernel gives the new name to what it had found under the old.
    for (const Link link : formerly_at(from)) next.former_.emplace(to, link);
    remove(next, from);
    next.entries_[to] = *source;
    die_with_target_aside();
    own(next).renaming = {from, to, *source, target};
    go_on(std::move(next));
  }

  // It then reports success and does nothing. Only a file that is hard-linked or open stays one node when it is moved.
  bool kernel_may_see_one_file(const Slot& from, const Slot& to) const {
    return std::ranges::any_of(views_of(to), [&](const MaybeLink& target) {
      if (!target || !now_.files_.contains(target->node)) return false;
      const auto was_source = [&](const auto& entry) {
        return entry.first == from && entry.second.node == target->node;
      };
      return (now_.files_.at(target->node).linked || host_.has_opened.contains(target->node)) &&
             (std::ranges::any_of(now_.former_, was_source) || std::ranges::any_of(now_.entries_, was_source));
    });
  }

  // Another mount does this for the dead one, by the path.
  void put_back() {
    Slot place;
    MaybeLink found = Link();
    for (const std::string& name : split_list(call_.new_path, '/')) {
      if (!found) return;
      place = {found->node, name};
      found = at(place);
    }
    if (found) return;
    Model next = now_;
    next.entries_[place] = *host_.set_aside;
    end(std::move(next));
  }

  void refuse_descriptor() { refuse(ESTALE, is_gone(*host_.opened) || attempt_.disturbed || attempt_.renames_unheard); }

  void lock() {
    refuse(EWOULDBLOCK, attempt_.meets_lock);
    refuse(ENOLCK, attempt_.disturbed);
    if (!call_.succeeded()) return;
    Model next = now_;
    const int node = host_.opened->node;
    for (Host& other : next.hosts_) {
      if (!other.holds_lock || other.opened->node != node) continue;
      if (!other.may_lose_lock) return;
      other.holds_lock = false;
      other.lost_lock = true;
    }
    for (const std::string& version : host_.versions) own(next).earlier_sizes.insert(version.size());
    own(next).holds_lock = true;
    own(next).may_lose_lock = attempt_.disturbed;
    if (attempt_.disturbed || attempt_.renames_unheard) {
      // A host that has lost track of the file reads what it has cached, and can write nothing.
      Model astray = next;
      own(astray).lost_lock = true;
      end(std::move(astray));
    }
    // What another host has written to a file that it then removed is gone with that file.
    if (is_gone(*host_.opened))
      own(next).versions.insert(next.files_.at(node).data);
    else
      own(next).versions = {next.files_.at(node).data};
    end(std::move(next));
  }

  void read() {
    refuse_descriptor();
    refuse(ESTALE, host_.shrunk);
    const std::string& data = call_.data;
    const auto some_version = [&](const auto& fits) { return std::ranges::any_of(host_.versions, fits); };
    const bool has_old_size = host_.versions.size() > 1 && host_.earlier_sizes.contains(data.size());
    bool possible =
        call_.succeeded() && (has_old_size || some_version([&](const auto& one) { return one.size() == data.size(); }));
    for (std::size_t at = 0; possible && at < data.size(); ++at) {
      possible = some_version([&](const auto& one) { return at < one.size() && one[at] == data[at]; });
    }
    if (possible) end(now_);
  }

  void write() {
    refuse_descriptor();
    if (!may_be_done()) return;
    Model next = now_;
    own(next).unwritten = {call_.data, call_.mode == OpenMode::kAppend ? std::nullopt : std::optional(call_.offset)};
    end(std::move(next));
  }

  void close() {
    if (may_be_undone() || (call_.succeeded() && !host_.unwritten)) end(now_);
    if (!host_.unwritten) return;
    refuse_descriptor();
    if (!may_be_done() || host_.lost_lock) return;
    Model next = now_;
    const auto& [bytes, offset] = *host_.unwritten;
    std::string data = next.files_.at(host_.opened->node).data;
    const std::size_t start = offset.value_or(data.size());
    data.resize(std::max(data.size(), start + bytes.size()));
    store(next, host_.opened->node, data.replace(start, bytes.size(), bytes));
    end(std::move(next));
  }

  const Model& now_;
  const Attempt& attempt_;
  const Call& call_;
  const Host& host_;
  std::vector<Link> reached_;  // the end of each path's lookups
  std::vector<Step> steps_;
};

Model::Model(const Tree& tree, std::size_t hosts) : hosts_(hosts) {
  std::map<std::string, int> numbers{{"", 0}};
  for (const auto& [path, file] : tree) {
    const int id = numbers[path] = static_cast<int>(numbers.size());
    const std::size_t slash = path.rfind('/');
    const int node = file ? numbers.at(file->first_name) : id;
    entries_[{numbers.at(slash == std::string::npos ? "" : path.substr(0, slash)), last_component(path)}] = {id, node};
    if (file) files_[node] = {file->data, file->linked};
  }
}

std::vector<Model::Step> Model::steps(const Attempt& attempt) const {
  return Stepper(*this, attempt).run();
}

Tree Model::tree() const {
  Tree tree;
  std::map<int, std::string> first_names;
  add_to(tree, first_names, 0, "");
  return tree;
}

void Model::add_to(Tree& tree, std::map<int, std::string>& first_names, int directory, const std::string& path) const {
  for (const auto& [slot, link] : entries_) {
    if (slot.first != directory) continue;
    const std::string name = path + slot.second;
    if (const auto file = files_.find(link.node); file != files_.end()) {
      tree[name] = File{file->second.data, first_names.try_emplace(link.node, name).first->second};
    } else {
      tree[name] = std::nullopt;
      add_to(tree, first_names, link.node, name + "/");
    }
  }
}

}  // namespace sw::sharing
