#include "daemon/vfs/node_table.h"

#include <doctest/doctest.h>

namespace sw {
namespace {

Entry file(std::string name, std::uint64_t inode) {
  return {.name = std::move(name), .metadata = {.inode = inode}};
}
Entry directory(std::string name) {
  return {.name = std::move(name), .metadata = {.kind = FileKind::kDirectory}};
}
Instant moment(int second) {
  return Instant(std::chrono::seconds(second));
}

struct Table {
  std::shared_ptr<MemoryMeter> meter = std::make_shared<MemoryMeter>(kMiB);
  NodeTable table{FilerPath(), directory(""), moment(0), {meter, 1}};

  NodeId bind(NodeId parent, const Entry& entry, int second = 1) {
    return (*table.bind(parent, entry, moment(second)))->id();
  }

  void lose(const char* name, int second) { table.lose({{kRootNode, name}, FilerPath().child(name)}, moment(second)); }
};

TEST_CASE_FIXTURE(Table, "a directory stays for as long as a file in it is known") {
  const NodeId a = bind(kRootNode, directory("a"));
  const NodeId b = bind(a, file("b", 7));
  table.forget(a, 1);
  CHECK(table.location(b)->path.str() == "/a/b");
  table.forget(b, 1);
  CHECK(table.node(a).failed_with(Errc::kStale));
  CHECK(bind(kRootNode, directory("a")) > b);
}

TEST_CASE_FIXTURE(Table, "a late answer does not rule out a path that the file has come back to") {
  const NodeId id = bind(kRootNode, file("c", 7));
  const FilerPath b = FilerPath().child("b");
  const FilerPath c = FilerPath().child("c");
  lose("c", 2);
  table.follow(id, c, b, moment(2));
  table.follow(id, b, c, moment(4));
  table.rule_out(id, {{}, c}, moment(3));
  CHECK(table.location(id));
  table.rule_out(id, {{}, c}, moment(5));
  CHECK(table.location(id).failed_with(Errc::kStale));
}

TEST_CASE_FIXTURE(Table, "a node from an answer that a rename has overtaken follows that rename") {
  const NodeId first = bind(kRootNode, file("b", 7), 1);
  const FilerPath a = FilerPath().child("a");
  table.follow(first, FilerPath().child("b"), a, moment(3));
  lose("b", 4);
  SUBCASE("while the first node has no name") {}
  SUBCASE("once the first node has its new name") {
    CHECK(bind(kRootNode, file("a", 7), 9) == first);
  }
  const NodeId second = bind(kRootNode, file("b", 7), 2);
  lose("b", 10);
  REQUIRE(table.location(second));
  CHECK(table.location(second)->path == a);
}

TEST_CASE_FIXTURE(Table, "an answer that looks older than the last counts only if it was asked for after that") {
  const auto version = [](std::int64_t changed, std::uint64_t size) {
    Entry entry = file("f", 7);
    entry.metadata.changed.seconds = changed;
    entry.content.size = size;
    return entry;
  };
  const auto node = *table.node(bind(kRootNode, version(20, 2), 1));
  node->note_answer(moment(3));
  CHECK(node->may_be_overtaken(version(10, 2), moment(2)));
  CHECK(node->may_be_overtaken(version(20, 1), moment(2)));
  CHECK(node->may_be_overtaken(version(30, 1), moment(2)));
  CHECK_FALSE(node->may_be_overtaken(version(20, 2), moment(2)));
  CHECK_FALSE(node->may_be_overtaken(version(30, 3), moment(2)));
  CHECK_FALSE(node->may_be_overtaken(version(10, 2), moment(4)));
}

TEST_CASE_FIXTURE(Table, "another object under a name is another node, unless the news is old") {
  const NodeId first = bind(kRootNode, file("f", 7), 5);
  CHECK(bind(kRootNode, file("f", 8), 4) == first);
  table.unbind({kRootNode, "f"}, moment(4));
  CHECK(table.location(first));
  CHECK(bind(kRootNode, file("f", 8), 6) != first);
  CHECK(table.location(first).failed_with(Errc::kStale));
}

TEST_CASE_FIXTURE(Table, "a name that another client takes away puts all below it in doubt, and our own does not") {
  const NodeId theirs = bind(bind(kRootNode, directory("theirs")), file("f", 7));
  const NodeId ours = bind(bind(kRootNode, directory("ours")), file("f", 8));
  lose("theirs", 5);
  table.unbind({kRootNode, "ours"}, moment(5));
  CHECK(table.lost_name_since(theirs, moment(5)));
  CHECK_FALSE(table.lost_name_since(theirs, moment(6)));
  CHECK_FALSE(table.lost_name_since(ours, moment(0)));
  CHECK(table.former_path(table.names(theirs).at(0).parent, moment(5)).value_or(FilerPath()).str() == "/theirs");
  CHECK(table.known_since({kRootNode, "theirs"}, moment(5)));
  CHECK_FALSE(table.known_since({kRootNode, "theirs"}, moment(6)));
}

TEST_CASE_FIXTURE(Table, "a name that has been confirmed is not lost to an older answer") {
  const NodeId node = bind(kRootNode, file("f", 7), 1);
  CHECK(bind(kRootNode, file("f", 7), 5) == node);
  lose("f", 4);
  CHECK(table.location(node));
}

TEST_CASE_FIXTURE(Table, "only a hard link id joins two names") {
  CHECK(bind(kRootNode, file("a", 7)) != bind(kRootNode, file("b", 7)));
  Entry link = file("c", 9);
  link.metadata.hard_link_id = "id";
  const NodeId linked = bind(kRootNode, link);
  link.name = "d";
  CHECK(bind(kRootNode, link) == linked);
  table.unbind({kRootNode, "d"}, moment(2));
  CHECK(table.location(linked)->path.str() == "/c");
}

TEST_CASE_FIXTURE(Table, "an answer from before a file's first link, which comes late, is still of that file") {
  Entry linked = file("f", 7);
  linked.metadata.hard_link_id = "id";
  const NodeId node = bind(kRootNode, linked, 1);
  CHECK(bind(kRootNode, file("f", 7), 2) == node);
  CHECK(bind(kRootNode, file("f", 8), 3) != node);
}

TEST_CASE_FIXTURE(Table, "a hard-linked file is found by another name if one's directory is lost") {
  Entry link = file("f", 7);
  link.metadata.hard_link_id = "id";
  const NodeId node = bind(kRootNode, link);
  CHECK(bind(bind(kRootNode, directory("moved")), link) == node);
  lose("moved", 2);
  REQUIRE(table.location(node));
  CHECK(table.location(node)->path.str() == "/f");
}

TEST_CASE_FIXTURE(Table, "an event is of every node that a moved file has become") {
  const NodeId first = bind(kRootNode, file("a", 7), 1);
  lose("a", 2);
  CHECK(bind(kRootNode, file("b", 7), 2) != first);
  lose("b", 3);
  CHECK(table.last_seen_at(FilerPath().child("b"), file("b", 7).metadata).size() == 2);
}

TEST_CASE_FIXTURE(Table, "each hard link that is renamed elsewhere is followed") {
  Entry link = file("a", 7);
  link.metadata.hard_link_id = "id";
  const NodeId node = bind(kRootNode, link);
  lose("a", 2);
  const auto path = [](const char* name) { return FilerPath().child(name); };
  table.follow(node, path("a"), path("b"), moment(1));
  table.follow(node, path("x"), path("y"), moment(1));
  table.rule_out(node, *table.location(node), moment(3));
  REQUIRE(table.location(node));
  CHECK(table.location(node)->path == path("b"));
}

TEST_CASE_FIXTURE(Table, "a name is not lost by a miss at the path that its directory has left") {
  const NodeId parent = bind(kRootNode, directory("old"));
  const NodeId node = bind(parent, file("f", 7));
  const NodeTable::Location asked = *table.location(node);
  table.follow(parent, FilerPath().child("old"), FilerPath().child("new"), moment(1));
  lose("old", 2);
  table.rule_out(node, asked, moment(2));
  REQUIRE(table.location(node));
  CHECK(table.location(node)->path.str() == "/new/f");
}

TEST_CASE_FIXTURE(Table, "a lookup vouches for a hard-linked file until that very name is lost") {
  Entry link = file("old", 7);
  link.metadata.hard_link_id = "id";
  const NodeId node = bind(kRootNode, link, 1);
  for (const char* name : {"a", "b"}) {
    link.name = name;
    bind(kRootNode, link, 3);
  }
  lose("old", 4);
  CHECK(table.found_since(node, moment(2)));
  CHECK_FALSE(table.found_since(node, moment(4)));
  lose("a", 4);
  CHECK_FALSE(table.found_since(node, moment(2)));
}

TEST_CASE_FIXTURE(Table, "only leaves that have lain unused and are closed are offered up") {
  const NodeId parent = bind(kRootNode, directory("a"));
  const NodeId idle = bind(parent, file("idle", 7));
  const NodeId busy = bind(parent, file("busy", 8));
  (*table.node(bind(parent, file("open", 9))))->add_opener(false);
  CHECK(table.unused(100).empty());
  (*table.node(busy))->note_use();
  const auto unused = table.unused(100);
  REQUIRE(unused.size() == 1);
  CHECK(unused[0].node == idle);
  CHECK(unused[0].name == "idle");
}

TEST_CASE_FIXTURE(Table, "a node's memory is counted for as long as it lives") {
  const std::uint64_t before = meter->used();
  Entry entry = file("f", 7);
  entry.metadata.xattrs["user.big"] = std::string(10'000, 'x');
  const NodeId id = bind(kRootNode, entry);
  CHECK(meter->used() > before + 10'000);
  table.forget(id, 1);
  CHECK(meter->used() == before);
}

TEST_CASE_FIXTURE(Table, "an answer that an event has overtaken is not trusted") {
  const auto node = *table.node(bind(kRootNode, file("f", 7), 1));
  CHECK(node->renew(moment(10), moment(0)));
  CHECK(node->fresh(moment(10)));
  CHECK_FALSE(node->renew(moment(20), moment(2)));
  node->invalidate(moment(22));
  node->accept(file("f", 7), moment(21));
  CHECK_FALSE(node->renew(moment(23), moment(0)));
  node->accept(file("f", 7), moment(23));
  CHECK(node->renew(moment(30), moment(0)));
}

}  // namespace
}  // namespace sw
