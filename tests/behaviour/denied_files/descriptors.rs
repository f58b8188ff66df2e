//! A descriptor gives no more than it was opened for, also once its file has no name.

use crate::support::each_host;
use crate::support::secrets::{CANARY, with_secrets};

#[test]
fn an_inherited_pipe_cannot_be_turned_around() {
    each_host(|world| {
        let plant = "sh -c 'echo touch ~/outside >/dev/stdin'";
        let through_shell = |line: &str| {
            format!(
                "(echo \"{line}; touch ran\"; until [ -e ran ]; do sleep .01; done; rm ran) | bash"
            )
        };
        world
            .bare(&through_shell(&format!("permbox run -- {plant}")))
            .says("Permission denied");
        assert!(!world.exists("~/outside"));
        world.bare(&through_shell(plant)).succeeds();
        assert!(world.exists("~/outside"));

        world.inside("exec 3</dev/stdout").is_refused();
        world.bare("exec 3</dev/stdout").succeeds();
        world
            .inside("echo out 1<>/dev/stdout; echo own | cat /dev/stdin")
            .prints_only("out\nown");
    });
}

/// Pins `$1` with `O_PATH`, runs `$2`, and empties the file through the pin.
const EMPTY_THROUGH_PIN: &str = "import os, sys; pin = os.open(sys.argv[1], os.O_PATH); os.system(sys.argv[2]); \
    os.truncate(f'/proc/self/fd/{pin}', 0)";

#[test]
fn removing_a_name_does_not_free_its_file() {
    each_host(|world| {
        with_secrets(world)
            .write("empty.py", EMPTY_THROUGH_PIN)
            .setup("ln frozen.txt twin");
        world.inside("python3 empty.py plain.txt true").succeeds();
        world.inside("python3 empty.py twin 'rm twin'").is_refused();
        assert_eq!(world.read("frozen.txt"), "frozen");

        let theirs = std::fs::File::open(world.write("~/theirs", CANARY).path("~/theirs")).unwrap();
        let line = "python3 empty.py ~/theirs 'echo pinned; read go'";
        let mut run = world.sandboxed(&[], line).spawn();
        run.wait_for("pinned");
        world.setup("rm ~/theirs");
        run.send("\n").finish().is_refused();
        assert_eq!(std::io::read_to_string(theirs).unwrap(), CANARY);
    });
}

#[test]
fn a_nameless_file_of_ones_own_can_be_changed_reopened_and_run() {
    each_host(|world| {
        let program = "import os, tempfile; file = tempfile.TemporaryFile(dir='.'); os.fchmod(file.fileno(), 0o700)\n\
            path = f'/proc/self/fd/{file.fileno()}'; os.truncate(path, 0)\n\
            with open(path, 'wb') as again: again.write(open('/bin/echo', 'rb').read())\n\
            reader = os.open(path, os.O_RDONLY); file.close(); os.execve(reader, ['echo', 'ran'], {})";
        world
            .write("own.py", program)
            .inside("touch /dev/null && python3 own.py")
            .prints_only("ran");
    });
}
