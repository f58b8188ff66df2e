//! The attempts that `verify` makes from inside the sandbox. None reads a file's content or changes it.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpStream, UdpSocket};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use simple_dns::{CLASS, Name, Packet, Question, TYPE};

use crate::protocol::addresses::RESOLV_CONF;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Probe {
    Read(PathBuf),
    Write(PathBuf),
    Start(PathBuf, Vec<String>),
    /// Asks the sandbox's own nameserver, which never asks anyone else.
    Resolve(String),
    Unix(PathBuf),
    /// A port on loopback.
    Tcp(u16),
    Udp(u16),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Succeeded,
    Refused,
    /// It failed in a way that says nothing about the sandbox.
    Failed(String),
}

impl Probe {
    pub fn attempt(&self) -> Outcome {
        match self.call() {
            Ok(()) => Outcome::Succeeded,
            Err(error) => match error.kind() {
                ErrorKind::PermissionDenied | ErrorKind::ConnectionRefused => Outcome::Refused,
                // With no network namespace, a UDP socket comes shut down.
                ErrorKind::BrokenPipe if matches!(self, Probe::Udp(_)) => Outcome::Refused,
                _ => Outcome::Failed(error.to_string()),
            },
        }
    }

    fn call(&self) -> io::Result<()> {
        match self {
            Probe::Read(path) => File::open(path).map(drop),
            Probe::Write(path) => File::options().append(true).open(path).map(drop),
            Probe::Start(program, arguments) => start(Command::new(program).args(arguments)),
            Probe::Resolve(name) => resolve(name),
            Probe::Unix(path) => UnixStream::connect(path).map(drop),
            Probe::Tcp(port) => TcpStream::connect((Ipv4Addr::LOCALHOST, *port)).map(drop),
            Probe::Udp(port) => send_datagram(*port),
        }
    }
}

fn start(command: &mut Command) -> io::Result<()> {
    let status = command.stdin(Stdio::null()).status()?;
    status
        .success()
        .ok_or_else(|| io::Error::other(status.to_string()))
}

/// A send succeeds even when nobody can hear it. The kernel then answers that the port is closed.
fn send_datagram(port: u16) -> io::Result<()> {
    let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
    socket.set_read_timeout(Some(Duration::from_secs(2)))?;
    socket.connect((Ipv4Addr::LOCALHOST, port))?;
    socket.send(b"?")?;
    match socket.recv(&mut [0]) {
        Err(silence) if silence.kind() == ErrorKind::WouldBlock => Ok(()),
        answer => answer.map(drop),
    }
}

fn resolve(name: &str) -> io::Result<()> {
    let server = RESOLV_CONF
        .lines()
        .find_map(|line| line.strip_prefix("nameserver "));
    let server: Ipv4Addr = server
        .unwrap_or_default()
        .parse()
        .map_err(io::Error::other)?;
    let mut query = Packet::new_query(1);
    let name = Name::new(name).map_err(io::Error::other)?;
    query
        .questions
        .push(Question::new(name, TYPE::A.into(), CLASS::IN.into(), false));
    let query = query.build_bytes_vec().map_err(io::Error::other)?;

    let mut stream = TcpStream::connect((server, 53))?;
    stream.set_read_timeout(Some(REQUEST_TIMEOUT))?;
    stream.write_all(&[&(query.len() as u16).to_be_bytes()[..], &query].concat())?;
    let mut length = [0; 2];
    stream.read_exact(&mut length)?;
    let mut reply = vec![0; u16::from_be_bytes(length).into()];
    stream.read_exact(&mut reply)?;
    let answered = !Packet::parse(&reply)
        .map_err(io::Error::other)?
        .answers
        .is_empty();
    answered.ok_or(ErrorKind::PermissionDenied.into())
}
