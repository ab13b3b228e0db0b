"""The mount, exported again."""

from harness import Process, free_port
from harness.network import LOOPBACK, is_listening
from users import needs_root
from workplace import contents, make_tree, scaled


@needs_root
def test_samba(place):
    """A Samba share, through smbclient"""
    port, state, source = free_port(), place.scratch / "samba", place.scratch / "source"
    state.mkdir()
    config = state / "smb.conf"
    config.write_text("\n".join([
        "[global]", f"interfaces = {LOOPBACK}", "bind interfaces only = yes", f"smb ports = {port}",
        "disable netbios = yes", "load printers = no", "map to guest = bad user",
        f"log file = {state}/log",
        *(f"{kind} = {state}" for kind in ("lock directory", "state directory", "cache directory",
                                           "pid directory", "private dir", "ncalrpc dir")),
        "[share]", f"path = {place.here}", "guest only = yes", "guest ok = yes", "writable = yes",
        ""]))
    server = place.running.enter_context(Process(
        ["smbd", "--foreground", "--no-process-group", "--debug-stdout", "--configfile", config],
        state / "smbd.log"))
    server.wait_for(lambda: is_listening(LOOPBACK, port), "smbd")

    def smbclient(commands, at):
        output = place.run("smbclient", f"//{LOOPBACK}/share", "--configfile", config, "--no-pass",
                           f"--port={port}", "--command", f"prompt; recurse; {commands}", at=at)
        assert "NT_STATUS" not in output

    make_tree(source, scaled(300))
    make_tree(place.there / "theirs", scaled(300))
    place.run("chown", "-R", "nobody", place.there / "theirs")
    (place.scratch / "got").mkdir()
    with place.timed():
        smbclient("mkdir new; cd new; mput *; cd ..; rename new ours", source)
        smbclient("cd theirs; mget *", place.scratch / "got")
        smbclient("deltree theirs", place.scratch)
    assert [path.name for path in place.there.iterdir()] == ["ours"]
    assert contents(place.there / "ours") == contents(place.scratch / "got") == contents(source)
