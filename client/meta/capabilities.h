// What differs between the filers that we support. Only capabilities.cc knows version numbers.
#pragma once

namespace sw {

// A filer ignores a field that it does not know, so most of these can't be found out by trying.
struct FilerCapabilities {
  // The answer to a delete says whether anything was removed.
  bool reports_removals : 1 = false;

  // An entry that has no inode number gets one when any client updates or renames it, and an upload that replaces a
  // file keeps that file's number.
  bool assigns_inodes : 1 = false;

  // A file that is renamed over another keeps its own creation time, from which its TTL is counted.
  bool rename_keeps_creation_time : 1 = false;

  // An update can name the chunks that it expects the entry to have.
  bool compares_chunks : 1 = false;

  // An update can name the whole entry that it expects.
  bool compares_entries : 1 = false;

  // A delete can name the keys that it expects the entry to have.
  bool compares_on_delete : 1 = false;

  // While the master is not ready to assign, the filer asks it again for half a minute before it answers.
  bool retries_assignments : 1 = false;

  // An event stream that has caught up says so every five seconds.
  bool sends_heartbeats : 1 = false;

  // Two event streams may have one name. Otherwise the end of one makes the filer spin on the other.
  bool allows_equal_stream_names : 1 = false;

  // A stream that was opened before the filer knew of its peers is ended when it does. Otherwise it never carries their
  // events.
  bool ends_streams_for_new_peers : 1 = false;

  // The chunk proxy parses its query. Otherwise it pastes all that follows the file id into the volume server's URL.
  bool proxy_parses_query : 1 = false;

  // The chunk proxy takes the filer's tokens, and signs for the volume server itself. Otherwise it passes ours on.
  bool proxy_takes_filer_tokens : 1 = false;

  // It may fold a list into manifests from 256 chunks on, and not only from 10,000.
  bool folds_short_lists : 1 = false;

  // filer.sync and S3's copies are known to work for a file that has manifests. In 4.18 the first stops at such a file,
  // and the second makes one that can't be read.
  bool copies_manifests : 1 = false;

  static FilerCapabilities of_version(int major, int minor);
};

}  // namespace sw
