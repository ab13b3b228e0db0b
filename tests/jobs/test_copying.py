"""Trees that are copied in, and files that are shared with the S3 gateway."""

import os
import uuid

from harness.cluster import S3_KEY
from reading import MIB, assert_same
from workplace import MODULE, contents, make_tree, scaled


def test_bulk_copy(place):
    """rsync, cp -a and tar"""
    source = place.scratch / "source"
    make_tree(source, scaled(1000))
    os.link(source / "large", source / "link")
    (source / "symlink").symlink_to("large")
    os.setxattr(source / "0/0/file 0", "user.label", b"cat")
    with (source / "sparse").open("wb") as sparse:
        sparse.seek(20 * MIB)
        sparse.write(b"end")
    place.run("tar", "--create", "--xattrs", "--format=posix", "--file=source.tar", "source")
    with place.timed():
        place.run("rsync", "-aHXS", "--modify-window=-1", f"{source}/", place.here / "rsync")
        place.run("cp", "-a", source, place.here / "cp")
        place.run("tar", "--extract", "--xattrs", "--file", place.scratch / "source.tar",
                  at=place.here)
    for copy in ("rsync", "cp", "source"):
        # docs/kernel-module.md says why.
        excused = ["--omit-dir-times"] if (place.client, copy) == (MODULE, "rsync") else []
        assert place.run("rsync", "-aHX", "--checksum", "--delete", "--dry-run", *excused,
                         "--itemize-changes", "--modify-window=-1", f"{source}/",
                         place.there / copy) == ""


def test_s3(place):
    """rclone and s3cmd, through the S3 gateway"""
    name, source = f"job-{uuid.uuid4().hex[:8]}", place.scratch / "source"
    make_tree(source, scaled(300))
    address = place.cluster.s3_address
    (place.scratch / ".rclone.conf").write_text(
        f"[s3]\ntype = s3\nprovider = SeaweedFS\nendpoint = http://{address}\n"
        f"access_key_id = {S3_KEY}\nsecret_access_key = {S3_KEY}\nupload_cutoff = 5M\n")
    (place.scratch / ".s3cfg").write_text(
        f"[default]\nhost_base = {address}\nhost_bucket = {address}\nuse_https = False\n"
        f"access_key = {S3_KEY}\nsecret_key = {S3_KEY}\nbucket_location = us-east-1\n")
    place.run("rclone", "mkdir", f"s3:{name}")
    place.run("rclone", "copy", source, f"s3:{name}/by-rclone")
    place.run("s3cmd", "put", source / "large", f"s3://{name}/by-s3cmd")
    here, there = (root / "buckets" / name for root in place.roots)
    files = len(contents(source))

    with place.timed():
        place.run("cp", "-r", source, here / "by-mount")
        for local, remote in ((there, "by-mount"), (here, "by-rclone")):
            for how in ((), ("--download",)):
                report = place.run("rclone", "check", *how, local / remote, f"s3:{name}/{remote}")
                assert ": 0 differences found" in report and f": {files} matching files" in report
    assert contents(here / "by-rclone") == contents(there / "by-mount") == contents(source)
    place.run("s3cmd", "get", f"s3://{name}/by-mount/large", "got")
    for copy in (place.scratch / "got", here / "by-s3cmd"):
        assert_same(copy.read_bytes(), (source / "large").read_bytes())
