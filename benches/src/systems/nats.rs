//! NATS JetStream's message schedules, on file storage.
//!
//! Each message is a schedule on a subject of its own. When that is due, the server copies it to
//! another subject of the same stream, which a push consumer reads.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use kdelay_protocol::UnixMillis;
use kdelay_testkit::{Port, Process, scratch_dir};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{System, connect, start_until};
use crate::clock::{alongside, now_micros};
use crate::ledger::{Arrivals, Ledger};
use crate::plan::Plan;

const STREAM: &str = "delay";
const TARGET: &str = "target";
/// How many requests may be unanswered.
const IN_FLIGHT: usize = 2_000;

pub(super) struct Nats {
    process: Process,
    port: Port,
    _dir: TempDir,
}

impl Nats {
    pub(super) fn start() -> Result<Self> {
        let (port, dir) = (Port::free(), scratch_dir());
        let mut command = Command::new("nats-server");
        command.args(["--addr", "127.0.0.1", "--port", &port.address().port().to_string()]);
        command.args(["--jetstream", "--store_dir"]).arg(dir.path());
        let nats =
            Self { process: start_until("NATS", command, "Server is ready")?, port, _dir: dir };
        let stream = json!({
            "name": STREAM,
            "subjects": ["at.*", TARGET],
            "storage": "file",
            "allow_msg_schedules": true,
        });
        nats.connect("setup")?.ask("STREAM.CREATE", &stream).map(|()| nats)
    }

    fn connect(&self, inbox: &'static str) -> Result<Client> {
        let socket = connect(&self.port)?;
        let options = json!({ "verbose": false, "headers": true, "no_responders": true });
        let outgoing = format!("CONNECT {options}\r\nSUB {inbox} 1\r\n").into_bytes();
        let mut client = Client { socket, inbox, outgoing, scratch: Vec::new(), unanswered: 0 };
        client.flush().map(|()| client)
    }

    /// Gets the deliveries from now on.
    fn subscribe(&self) -> Result<Client> {
        let client = self.connect("deliveries")?;
        let config = json!({
            "deliver_subject": client.inbox,
            "filter_subject": TARGET,
            "deliver_policy": "new",
            "ack_policy": "none",
        });
        let consumer = json!({ "stream_name": STREAM, "config": config });
        self.connect("setup")?.ask("CONSUMER.CREATE", &consumer).map(|()| client)
    }
}

fn consume(mut client: Client, plan: &Plan) -> Result<Arrivals> {
    let mut ledger = Ledger::new(plan);
    while ledger.missing() > 0 {
        let Ok(payload) = client.next() else { break };
        ledger.note(payload, now_micros());
    }
    ledger.close()
}

impl System for Nats {
    fn take_in(&self, plan: &Plan) -> Result<Duration> {
        let (mut client, started) = (self.connect("acks")?, Instant::now());
        for number in plan.numbers.clone() {
            client.schedule(plan, number);
            if client.unanswered >= IN_FLIGHT {
                client.settle(IN_FLIGHT / 2)?;
            }
        }
        client.settle(0).map(|()| started.elapsed())
    }

    fn drain(&self, plan: &Plan) -> Result<Arrivals> {
        consume(self.subscribe()?, plan)
    }

    fn stream(&self, plan: &Plan) -> Result<Arrivals> {
        let (consumer, mut client) = (self.subscribe()?, self.connect("acks")?);
        let send = |_: &_| {
            plan.pace(|numbers| {
                numbers.for_each(|number| client.schedule(plan, number));
                client.settle(IN_FLIGHT)
            })?;
            client.settle(0)
        };
        Ok(alongside(send, || consume(consumer, plan))?.1)
    }

    fn process(&self) -> Option<&Process> {
        Some(&self.process)
    }
}

struct Client {
    socket: BufReader<TcpStream>,
    inbox: &'static str,
    outgoing: Vec<u8>,
    scratch: Vec<u8>,
    unanswered: usize,
}

impl Client {
    fn schedule(&mut self, plan: &Plan, number: u64) {
        let mut payload = std::mem::take(&mut self.scratch);
        plan.write_payload(number, &mut payload);
        let due = UnixMillis(plan.due(number)).to_rfc3339();
        let headers = format!("Nats-Schedule: @at {due}\r\nNats-Schedule-Target: {TARGET}\r\n");
        self.request(&format!("at.{number}"), &headers, &payload);
        self.scratch = payload;
    }

    fn ask(&mut self, api: &str, body: &Value) -> Result<()> {
        self.request(&format!("$JS.API.{api}.{STREAM}"), "", body.to_string().as_bytes());
        self.settle(0)
    }

    fn request(&mut self, subject: &str, headers: &str, body: &[u8]) {
        let (head, inbox) = (format!("NATS/1.0\r\n{headers}\r\n"), self.inbox);
        let (head_bytes, all_bytes) = (head.len(), head.len() + body.len());
        write!(self.outgoing, "HPUB {subject} {inbox} {head_bytes} {all_bytes}\r\n{head}")
            .expect("writing to memory");
        self.outgoing.extend_from_slice(body);
        self.outgoing.extend_from_slice(b"\r\n");
        self.unanswered += 1;
    }

    fn flush(&mut self) -> Result<()> {
        self.socket.get_mut().write_all(&self.outgoing)?;
        self.outgoing.clear();
        Ok(())
    }

    /// Sends what is queued, and waits until no more than `in_flight` requests are unanswered.
    fn settle(&mut self, in_flight: usize) -> Result<()> {
        self.flush()?;
        while self.unanswered > in_flight {
            let answer = str::from_utf8(self.next()?)?;
            ensure!(!answer.is_empty() && !answer.contains("\"error\""), "NATS said {answer:?}");
            self.unanswered -= 1;
        }
        Ok(())
    }

    /// The body of the next message in its inbox.
    fn next(&mut self) -> Result<&[u8]> {
        let (head_bytes, all_bytes): (usize, usize) = loop {
            self.scratch.clear();
            self.socket.read_until(b'\n', &mut self.scratch)?;
            let line = str::from_utf8(&self.scratch)?;
            let words = Vec::from_iter(line.split_ascii_whitespace());
            match words[..] {
                [] => bail!("NATS closed the connection"),
                ["MSG", .., all] => break (0, all.parse()?),
                ["HMSG", .., head, all] => break (head.parse()?, all.parse()?),
                ["PING"] => self.socket.get_mut().write_all(b"PONG\r\n")?,
                ["INFO", ..] => {}
                _ => bail!("NATS said {line:?}"),
            }
        };
        self.scratch.resize(all_bytes + 2, 0);
        self.socket.read_exact(&mut self.scratch)?;
        Ok(&self.scratch[head_bytes..all_bytes])
    }
}
