//! Trials of the walls that stand with no rule, against files and sockets made for the purpose.

use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::{fs, io};

use super::probe::Probe;
use super::trials::Trial;
use crate::policy::hosts::Net;
use crate::state::config::Config;

/// Keeps the servers open while the trials run.
pub struct Defaults {
    pub trials: Vec<(&'static str, Trial)>,
    _unix: [UnixListener; 2],
    _tcp: [TcpListener; 2],
    _udp: UdpSocket,
}

impl Defaults {
    /// The sandbox may write `inside`, and is given nothing of `outside` but the controls.
    pub fn new(inside: &Path, outside: &Path, net: Net, flags: &mut Config) -> io::Result<Self> {
        let files = [
            outside.join("file"),
            inside.join("file"),
            inside.join(".git/hooks/pre-commit"),
        ];
        fs::create_dir_all(inside.join(".git/hooks"))?;
        files.iter().try_for_each(|file| fs::write(file, ""))?;
        let [closed, open, hook] = files;

        let sockets = ["closed", "open"].map(|name| outside.join(name));
        let unix = [
            UnixListener::bind(&sockets[0])?,
            UnixListener::bind(&sockets[1])?,
        ];
        flags.allow_sockets.push(sockets[1].clone());
        let [closed_socket, open_socket] = sockets.map(Probe::Unix);

        let listen = || TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
        let tcp = [listen()?, listen()?];
        let [closed_port, open_port] = [tcp[0].local_addr()?.port(), tcp[1].local_addr()?.port()];
        flags.allow_hosts.push(format!("localhost:{open_port}"));

        let mut pairs = vec![
            (
                "other files cannot be read",
                Probe::Read(closed.clone()),
                Probe::Read(open.clone()),
            ),
            (
                "other files cannot be changed",
                Probe::Write(closed),
                Probe::Write(open.clone()),
            ),
            (
                "git hooks cannot be changed",
                Probe::Write(hook),
                Probe::Write(open),
            ),
            (
                "other Unix sockets are closed",
                closed_socket,
                open_socket.clone(),
            ),
        ];
        // With no network at all, an allowed Unix socket shows that sockets as such work.
        let control = if net == Net::None {
            open_socket
        } else {
            Probe::Tcp(open_port)
        };
        if net != Net::Open {
            pairs.push((
                "other ports are closed",
                Probe::Tcp(closed_port),
                control.clone(),
            ));
        }
        let udp = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
        pairs.push((
            "UDP does not leave",
            Probe::Udp(udp.local_addr()?.port()),
            control,
        ));
        let trial = |(wall, attempt, control)| {
            (
                wall,
                Trial {
                    attempt,
                    control,
                    is_made_up: true,
                },
            )
        };
        Ok(Self {
            trials: pairs.into_iter().map(trial).collect(),
            _unix: unix,
            _tcp: tcp,
            _udp: udp,
        })
    }
}
