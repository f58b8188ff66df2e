//! The gate by itself, between a client and servers on loopback.

use std::io::{BufRead, BufReader, Read};
use std::net::{Shutdown, TcpListener};
use std::thread;
use std::time::Duration;

use super::hello::tests::hello;
use super::*;
use crate::base::relay::relay;

/// `sample` with a few bytes changed, added or removed.
pub fn damaged(sample: &[u8], random: &mut fastrand::Rng) -> Vec<u8> {
    let mut bytes = sample.to_vec();
    for _ in 0..random.usize(1..4) {
        let at = random.usize(..bytes.len());
        let byte = if random.bool() {
            random.u8(..)
        } else {
            sample[random.usize(..sample.len())]
        };
        match random.u8(..4) {
            0 => bytes.insert(at, byte),
            1 => drop(bytes.remove(at)),
            _ => bytes[at] = byte,
        }
    }
    bytes
}

fn pair() -> (TcpStream, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let near = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    near.set_read_timeout(Some(Duration::from_secs(60)))
        .unwrap();
    (near, listener.accept().unwrap().0)
}

/// A client and a server with a relay between them.
fn relayed_pair() -> (TcpStream, TcpStream) {
    let ((client, far), server) = (pair(), TcpListener::bind("127.0.0.1:0").unwrap());
    relay(far, server.local_addr().unwrap(), || true).unwrap();
    (client, server.accept().unwrap().0)
}

/// Reads up to the end of the data, or to a reset.
fn rest(mut stream: impl Read) -> String {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).ok();
    String::from_utf8_lossy(&bytes).into_owned()
}

fn head(stream: &TcpStream) -> String {
    let lines = BufReader::with_capacity(1, stream)
        .lines()
        .map(Result::unwrap);
    lines
        .take_while(|line| !line.is_empty())
        .collect::<Vec<_>>()
        .join("\n")
}

/// A gate that allows one server on loopback, which the test plays itself.
struct Bench {
    gate: Gate,
    server: TcpListener,
    at: SocketAddr,
    denials: Arc<Mutex<Vec<Denial>>>,
    _home: tempfile::TempDir,
}

impl Bench {
    fn new() -> Self {
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let at = server.local_addr().unwrap();
        let mut hosts = Hosts::new(Net::Gate);
        hosts.allow(&at.to_string(), "rule", "test").unwrap();
        let home = tempfile::tempdir().unwrap();
        let environment = Environment {
            cwd: home.path().into(),
            home: home.path().into(),
            uid: 1,
            vars: [].into(),
        };
        let denials = Arc::<Mutex<Vec<Denial>>>::default();
        let log = Arc::clone(&denials);
        let report = Arc::new(move |denial| log.lock().push(denial));
        let gate = Gate::new(hosts, &environment, home.path(), report).unwrap();
        Self {
            gate,
            server,
            at,
            denials,
            _home: home,
        }
    }

    fn connect(&self, to: SocketAddr) -> TcpStream {
        let (near, far) = pair();
        self.gate.serve(far, to, "client".to_owned());
        near
    }

    /// Sends `request` to the proxy, with `@` standing for the server.
    fn ask(&self, request: &str) -> TcpStream {
        let mut client = self.connect(PROXY.into());
        client
            .write_all(request.replace('@', &self.at.to_string()).as_bytes())
            .unwrap();
        client
    }

    fn accept(&self) -> TcpStream {
        self.server.accept().unwrap().0
    }

    fn refused(&self) -> Vec<String> {
        self.denials
            .lock()
            .iter()
            .map(|denial| denial.target.clone())
            .collect()
    }
}

#[test]
fn a_tunnel_carries_early_bytes_and_a_half_close() {
    let bench = Bench::new();
    let client = bench.ask("CONNECT @ HTTP/1.1\r\n\r\nearly");
    client.shutdown(Shutdown::Write).unwrap();
    let mut server = bench.accept();
    assert_eq!(rest(&server), "early");
    server.write_all(b"late").unwrap();
    drop(server);
    assert_eq!(
        rest(client),
        "HTTP/1.1 200 Connection established\r\n\r\nlate"
    );
}

#[test]
fn each_request_on_a_connection_is_judged() {
    let bench = Bench::new();
    let client = bench.ask("GET http://@/1 HTTP/1.1\r\n\r\nHEAD http://@/2 HTTP/1.1\r\n\r\nGET http://Other.test/ HTTP/1.1\r\n\r\n");
    let mut server = bench.accept();
    assert!(head(&server).starts_with("GET /1 "));
    server
        .write_all(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\none\r\n0\r\n\r\n")
        .unwrap();
    assert!(head(&server).starts_with("HEAD /2 "));
    server
        .write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n")
        .unwrap();
    let replies = rest(client);
    assert!(
        replies.contains("one\r\n0\r\n\r\nHTTP/1.1 200 OK"),
        "{replies}"
    );
    assert!(
        replies.contains("403 permbox: refused other.test:80"),
        "{replies}"
    );
    assert!(replies.ends_with("permbox allow other.test\n"), "{replies}");
    assert_eq!(rest(server), "");
    assert_eq!(bench.refused(), ["other.test:80"]);
}

#[test]
fn a_body_may_wait_for_the_server_and_is_framed_afresh() {
    let bench = Bench::new();
    let mut client = bench.ask(
        "PUT http://@/ HTTP/1.1\r\nExpect: 100-continue\r\nTransfer-Encoding: chunked\r\n\r\n",
    );
    let mut server = bench.accept();
    head(&server);
    server.write_all(b"HTTP/1.1 100 Continue\r\n\r\n").unwrap();
    assert_eq!(head(&client), "HTTP/1.1 100 Continue");
    client.write_all(b"02;x\r\nab\r\n0\r\nSum: 1\n\n").unwrap();
    assert_eq!(head(&server), "2\nab\n0\nSum: 1");
    server.write_all(b"HTTP/1.0 200 OK\r\n\r\ndone").unwrap();
    drop(server);
    assert!(rest(client).ends_with("done"));
}

#[test]
fn an_upgraded_request_becomes_a_tunnel() {
    let bench = Bench::new();
    let mut client =
        bench.ask("GET http://@/ HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n");
    let mut server = bench.accept();
    head(&server);
    server
        .write_all(b"HTTP/1.1 101 Switching\r\n\r\nping\n\n")
        .unwrap();
    head(&client);
    assert_eq!(head(&client), "ping");
    client.write_all(b"pong\n\n").unwrap();
    assert_eq!(head(&server), "pong");
}

#[test]
fn bad_requests_are_refused_and_stall_nobody() {
    let bench = Bench::new();
    let slow = bench.ask("CONNECT @ HT");
    let oversized = format!("GET http://@/ HTTP/1.1\r\nX: {}", "x".repeat(1 << 17));
    for (request, status) in [
        ("\x16\x03\x01", 400),
        ("GET / HTTP/1.1\r\n\r\n", 400),
        ("GET https://@/ HTTP/1.1\r\n\r\n", 400),
        ("CONNECT a.test HTTP/1.1\r\n\r\n", 400),
        (&oversized, 431),
        ("CONNECT @ HTTP/1.1\r\n\r\n", 200),
    ] {
        let reply = head(&bench.ask(request));
        assert!(reply.starts_with(&format!("HTTP/1.1 {status} ")), "{reply}");
    }
    assert!(head(&slow).starts_with("HTTP/1.1 408 "));
}

#[test]
fn a_hello_is_held_back_until_its_name_is_judged() {
    let bench = Bench::new();
    for (name, is_passed) in [("localhost", true), ("other.test", false)] {
        let mut client = bench.connect(bench.at);
        let mut server = bench.accept();
        server.write_all(b"the server speaks first\n\n").unwrap();
        assert_eq!(head(&client), "the server speaks first");
        client.set_nodelay(true).unwrap();
        let hello = hello(&[name], 7);
        hello
            .chunks(3)
            .for_each(|piece| client.write_all(piece).unwrap());
        client.shutdown(Shutdown::Write).ok();
        let expected = if is_passed { &hello[..] } else { &[] };
        assert_eq!(rest(server), String::from_utf8_lossy(expected));
    }
    assert_eq!(bench.refused(), [format!("other.test:{}", bench.at.port())]);
}

#[test]
fn only_a_port_that_someone_listens_on_is_worth_a_denial() {
    let bench = Bench::new();
    let other = TcpListener::bind("127.0.0.1:0").unwrap();
    let other = other.local_addr().unwrap();
    let (unlistened, _far) = pair();
    assert_eq!(bench.gate.admit(bench.at, "client"), Ok(()));
    assert_eq!(
        bench.gate.admit(unlistened.local_addr().unwrap(), "client"),
        Err(Errno::ECONNREFUSED)
    );
    assert_eq!(bench.gate.admit(other, "client"), Err(Errno::EACCES));
    assert_eq!(rest(bench.connect(other)), "");
    assert_eq!(bench.refused(), [other.to_string(), other.to_string()]);
}

#[test]
fn a_connection_over_the_limit_is_told_so() {
    let mut bench = Bench::new();
    Arc::get_mut(&mut bench.gate.0).unwrap().most_connections = 1;
    let first = bench.ask("CONNECT @ HTTP/1.1\r\n\r\n");
    assert!(head(&first).starts_with("HTTP/1.1 200 "));
    assert!(head(&bench.connect(PROXY.into())).contains("503 permbox: more than 1 connections"));
}

#[test]
fn more_stalled_readers_than_pipes_lose_nothing() {
    let mut random = fastrand::Rng::with_seed(6);
    let data: Vec<u8> = (0..4099)
        .map(|_| random.u8(..))
        .collect::<Vec<_>>()
        .repeat(3000);
    thread::scope(|scope| {
        let mut readers = Vec::new();
        for _ in 0..12 {
            let (mut writer, reader) = relayed_pair();
            // Writing until it would block leaves this relay holding a pipe, if one is free.
            writer
                .set_write_timeout(Some(Duration::from_millis(50)))
                .unwrap();
            let unsent = &data[writer.write(&data).unwrap()..];
            writer.set_write_timeout(None).unwrap();
            scope.spawn(move || writer.write_all(unsent).unwrap());
            readers.push(reader);
        }
        for mut reader in readers.into_iter().rev() {
            let mut received = Vec::new();
            reader.read_to_end(&mut received).unwrap();
            assert!(received == data);
        }
    });
}

#[test]
fn a_reset_is_not_passed_on_as_the_end_of_the_data() {
    let (mut client, server) = relayed_pair();
    rustix::net::sockopt::set_socket_linger(&server, Some(Duration::ZERO)).unwrap();
    drop(server);
    assert_eq!(
        client.read(&mut [0]).unwrap_err().kind(),
        io::ErrorKind::ConnectionReset
    );
}
