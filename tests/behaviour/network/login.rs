//! The real client logs in and refreshes its token inside, against a stand-in for the login service.

use crate::support::claude::{Api, client};
use crate::support::lab::in_lab;

const HOSTS: [&str; 2] = ["platform.claude.com", "api.anthropic.com"];

#[test]
#[ignore = "slow: needs ip, openssl and Claude Code"]
fn a_login_and_a_refreshed_token_persist() {
    if client().is_none() {
        return;
    }
    in_lab(&["openssl"], |world, resolver| {
        HOSTS
            .iter()
            .for_each(|host| resolver.set(host, "203.0.113.30"));
        world.write("~/server.py", include_str!("login_server.py"));
        world.setup(&format!(
            "cd && openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem \
             -out ca.pem -subj /CN=lab -addext subjectAltName=DNS:{}",
            HOSTS.join(",DNS:")
        ));
        let mut server = world
            .shell("cd && exec python3 server.py ca.pem key.pem")
            .spawn();
        server.wait_for("listening");
        Api::start(world, &[]).unwrap();
        let authority = world.path("~/ca.pem");
        world
            .env("NODE_EXTRA_CA_CERTS", authority)
            .env("ANTHROPIC_API_KEY", "");

        let login = world
            .client(&["auth", "login"])
            .env("CLAUDE_CODE_OAUTH_REFRESH_TOKEN", "dummy")
            .env("CLAUDE_CODE_OAUTH_SCOPES", "user:inference user:profile");
        login
            .run()
            .succeeds()
            .never_shows("refusal")
            .never_shows("left out");
        assert!(world.read("~/.claude.json").contains("me@example.test"));
        assert!(
            world
                .read("~/.claude/.credentials.json")
                .contains("refresh-")
        );

        let session = world.client(&["-p", "go"]).run();
        session
            .prints_only("done")
            .never_shows("refusal")
            .never_shows("left out");
        assert!(
            world
                .read("~/.claude/.credentials.json")
                .contains("refresh-2")
        );
        world.bare_client(&["auth", "status"]).run().succeeds();
    });
}
