//! DNS over TCP for the sandbox. It answers from the host list alone and never asks anyone else.

use std::io;
use std::net::IpAddr;

use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};

use super::Connection;
use crate::base::relay::event_loop::within;
use crate::base::relay::socket::{Parsed, REQUEST_TIMEOUT, Socket, malformed};
use crate::policy::hosts::host::{Host, LOCALHOST};

const LONGEST_QUERY: usize = 1024;
const TIME_TO_LIVE: u32 = 60;

impl Connection {
    /// Ends in an error when the client closes, goes quiet or sends something else than a query.
    pub async fn nameserver(&self, client: &Socket) -> io::Result<()> {
        loop {
            let query = within(REQUEST_TIMEOUT, client.parse(LONGEST_QUERY, parse_frame)).await?;
            let reply = answer(&query, |host| self.addresses_of(host))?;
            let length = u16::try_from(reply.len()).map_err(malformed)?;
            client
                .write_all(&[&length.to_be_bytes()[..], &reply].concat())
                .await?;
        }
    }

    fn addresses_of(&self, host: &Host) -> Result<Vec<IpAddr>, RCODE> {
        match host {
            Host::Name(_) if host.is_localhost() => Ok(LOCALHOST.to_vec()),
            // Reverse look-ups come from logging code, and no user would want to allow one.
            Host::Name(name) if !name.ends_with(".arpa") || name.ends_with(".home.arpa") => {
                let verdict = self.gate.current_hosts().judge_lookup(host);
                if let Err(cause) = verdict {
                    self.report(host, cause);
                    return Err(RCODE::NameError);
                }
                let address = self.gate.names.lock().address_for(name);
                Ok(vec![address.ok_or(RCODE::ServerFailure)?.into()])
            }
            _ => Err(RCODE::NameError),
        }
    }
}

fn parse_frame(bytes: &[u8]) -> Parsed<Vec<u8>> {
    let Some((length, rest)) = bytes.split_first_chunk() else {
        return Ok(None);
    };
    let query = rest.get(..usize::from(u16::from_be_bytes(*length)));
    Ok(query.map(|query| (query.to_vec(), length.len() + query.len())))
}

fn answer(
    query: &[u8],
    addresses_of: impl Fn(&Host) -> Result<Vec<IpAddr>, RCODE>,
) -> io::Result<Vec<u8>> {
    // One question and at most an EDNS record: the record parsers get nothing else from the sandbox.
    let [
        id_high,
        id_low,
        flags,
        _,
        0,
        1,
        0,
        0,
        0,
        0,
        0,
        0 | 1,
        rest @ ..,
    ] = query
    else {
        return Err(malformed("not a query for one name"));
    };
    let question_only = [
        &[*id_high, *id_low, *flags, 0, 0, 1, 0, 0, 0, 0, 0, 0],
        rest,
    ]
    .concat();
    let query = Packet::parse(&question_only).map_err(malformed)?;
    let mut reply = Packet::new_reply(query.id());
    reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
    for question in query.questions {
        let host = Host::parse(&question.qname.to_string()).or(Err(RCODE::NameError));
        let addresses = host
            .and_then(|host| addresses_of(&host))
            .unwrap_or_else(|code| {
                *reply.rcode_mut() = code;
                Vec::new()
            });
        for address in addresses {
            let data = match (address, question.qtype) {
                (IpAddr::V4(address), QTYPE::TYPE(TYPE::A)) => RData::A(address.into()),
                (IpAddr::V6(address), QTYPE::TYPE(TYPE::AAAA)) => RData::AAAA(address.into()),
                _ => continue,
            };
            reply.answers.push(ResourceRecord::new(
                question.qname.clone(),
                CLASS::IN,
                TIME_TO_LIVE,
                data,
            ));
        }
        reply.questions.push(question);
    }
    reply.build_bytes_vec().map_err(malformed)
}

#[cfg(test)]
mod tests {
    use super::*;

    const QUERY: &[u8] = b"\x12\x34\x01\0\0\x01\0\0\0\0\0\0\x01A\x04test\0\0\x01\0\x01";

    fn only_a_test(host: &Host) -> Result<Vec<IpAddr>, RCODE> {
        match host.to_string().as_str() {
            "a.test" => Ok(vec![[127, 77, 1, 1].into()]),
            _ => Err(RCODE::NameError),
        }
    }

    #[test]
    fn a_reply_repeats_the_question_as_it_was_spelled() {
        let reply = answer(QUERY, only_a_test).unwrap();
        assert_eq!(reply[..8], [0x12, 0x34, 0x81, 0x80, 0, 1, 0, 1]);
        assert_eq!(reply[12..QUERY.len()], QUERY[12..]);
        assert!(reply.ends_with(&[127, 77, 1, 1]));
    }

    #[test]
    fn a_name_that_points_in_a_circle_is_refused() {
        for name in [&b"\xc0\x0c"[..], b"\x01a\xc0\x0c", b"\xc0\x0e\xc0\x0c"] {
            let query = [&QUERY[..12], name, b"\0\x01\0\x01"].concat();
            assert!(answer(&query, only_a_test).is_err(), "{name:?}");
        }
    }

    #[test]
    fn a_damaged_query_gets_an_address_only_for_the_allowed_name() {
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..50_000 {
            let query = crate::gate::tests::damaged(QUERY, &mut random);
            if let Ok(reply) = answer(&query, only_a_test) {
                for record in Packet::parse(&reply).unwrap().answers {
                    assert!(record.name.to_string().eq_ignore_ascii_case("a.test"));
                }
            }
        }
    }
}
