//! A Redis sorted set, with a Lua pop and an acknowledgement.
//!
//! An unnamed message is its own member. A named one is a member by id, with its payload in a hash.
//! The client is the few lines that this needs, so that it allocates nothing for a message.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use kdelay_testkit::{Port, Process, scratch_dir};
use tempfile::TempDir;

use super::{System, connect, start_until};
use crate::clock::{PATIENCE, alongside, millis, now_micros, now_millis, sleep_until};
use crate::ledger::{Arrivals, Ledger};
use crate::plan::{Plan, Request, digits};

const BATCH: usize = 1000;

/// Acknowledges the previous pop, and moves what is due to a list that would outlive a consumer's
/// crash. Its arguments are the time, the most to take, and whether messages are named.
const POP: &str = "
local named = ARGV[3] == 'true'
if named then
  local acknowledged = redis.call('LRANGE', 'taken', 0, -1)
  if #acknowledged > 0 then redis.call('HDEL', 'payloads', unpack(acknowledged)) end
end
redis.call('DEL', 'taken')
local due = redis.call('ZRANGEBYSCORE', 'pending', '-inf', ARGV[1], 'LIMIT', 0, ARGV[2])
if #due == 0 then return due end
redis.call('ZREMRANGEBYRANK', 'pending', 0, #due - 1)
redis.call('RPUSH', 'taken', unpack(due))
if named then return redis.call('HMGET', 'payloads', unpack(due)) end
return due";

pub(super) struct Redis {
    process: Process,
    port: Port,
    _dir: TempDir,
}

impl Redis {
    pub(super) fn start() -> Result<Self> {
        let (port, dir) = (Port::free(), scratch_dir());
        let mut command = Command::new("redis-server");
        command.current_dir(dir.path()).args(["--bind", "127.0.0.1", "--save", ""]);
        command.args(["--port", &port.address().port().to_string()]);
        command.args(["--appendonly", "yes", "--appendfsync", "everysec"]);
        Ok(Self { process: start_until("Redis", command, "Ready to accept")?, port, _dir: dir })
    }

    fn connect(&self) -> Result<Client> {
        let socket = connect(&self.port)?;
        Ok(Client { socket, outgoing: Vec::new(), scratch: Vec::new(), unanswered: 0 })
    }

    fn consume(&self, plan: &Plan) -> Result<Arrivals> {
        let (mut client, mut ledger, mut script) = (self.connect()?, Ledger::new(plan), Vec::new());
        client.command(3, &[b"SCRIPT", b"LOAD", POP.as_bytes()]);
        client.flush()?;
        client.reply(&mut |digest| script = digest.to_vec())?;
        let (batch, named) = (BATCH.to_string(), plan.is_named().to_string());
        sleep_until(plan.first_due());
        let mut heard_at = Instant::now();
        loop {
            let (now, missing) = (digits(now_millis()), ledger.missing());
            client
                .command(6, &[b"EVALSHA", &script, b"0", &now, batch.as_bytes(), named.as_bytes()]);
            client.flush()?;
            client.reply(&mut |payload| ledger.note(payload, now_micros()))?;
            if ledger.missing() < missing {
                heard_at = Instant::now();
            } else if missing == 0 || heard_at.elapsed() > PATIENCE {
                return ledger.close();
            } else {
                std::thread::sleep(millis(1));
            }
        }
    }
}

impl System for Redis {
    fn take_in(&self, plan: &Plan) -> Result<Duration> {
        let (mut client, mut requests, started) =
            (self.connect()?, plan.requests(), Instant::now());
        loop {
            let (mut scheduled, mut cancelled) = (Vec::new(), Vec::new());
            requests.by_ref().take(BATCH).for_each(|request| match request {
                Request::Schedule(number) => scheduled.push(number),
                Request::Cancel(number) => cancelled.push(number),
            });
            if scheduled.is_empty() && cancelled.is_empty() {
                client.settle(0)?;
                return Ok(started.elapsed());
            }
            client.schedule(plan, &scheduled);
            client.cancel(&cancelled);
            client.settle(16)?;
        }
    }

    fn drain(&self, plan: &Plan) -> Result<Arrivals> {
        self.consume(plan)
    }

    fn stream(&self, plan: &Plan) -> Result<Arrivals> {
        let mut client = self.connect()?;
        let send = |_: &_| {
            plan.pace(|numbers| {
                client.schedule(plan, &numbers.collect::<Vec<_>>());
                client.settle(16)
            })?;
            client.settle(0)
        };
        Ok(alongside(send, || self.consume(plan))?.1)
    }

    fn process(&self) -> Option<&Process> {
        Some(&self.process)
    }
}

struct Client {
    socket: BufReader<TcpStream>,
    outgoing: Vec<u8>,
    scratch: Vec<u8>,
    unanswered: usize,
}

impl Client {
    fn schedule(&mut self, plan: &Plan, numbers: &[u64]) {
        if numbers.is_empty() {
            return;
        }
        let mut payload = Vec::new();
        if plan.is_named() {
            self.command(2 + 2 * numbers.len(), &[b"HSET", b"payloads"]);
            for &number in numbers {
                plan.write_payload(number, &mut payload);
                self.words(&[&digits(number), &payload]);
            }
        }
        self.command(2 + 2 * numbers.len(), &[b"ZADD", b"pending"]);
        for &number in numbers {
            let due = digits(plan.due(number));
            if plan.is_named() {
                self.words(&[&due, &digits(number)]);
            } else {
                plan.write_payload(number, &mut payload);
                self.words(&[&due, &payload]);
            }
        }
    }

    fn cancel(&mut self, numbers: &[u64]) {
        if numbers.is_empty() {
            return;
        }
        for start in [[b"ZREM", &b"pending"[..]], [b"HDEL", b"payloads"]] {
            self.command(2 + numbers.len(), &start);
            numbers.iter().for_each(|&number| self.words(&[&digits(number)]));
        }
    }

    /// Begins a command of `length` words with the first of them.
    fn command(&mut self, length: usize, first: &[&[u8]]) {
        self.unanswered += 1;
        write!(self.outgoing, "*{length}\r\n").expect("writing to memory");
        self.words(first);
    }

    fn words(&mut self, words: &[&[u8]]) {
        for word in words {
            write!(self.outgoing, "${}\r\n", word.len()).expect("writing to memory");
            self.outgoing.extend_from_slice(word);
            self.outgoing.extend_from_slice(b"\r\n");
        }
    }

    fn flush(&mut self) -> Result<()> {
        self.socket.get_mut().write_all(&self.outgoing)?;
        self.outgoing.clear();
        Ok(())
    }

    /// Sends what is queued, and waits until no more than `in_flight` commands are unanswered.
    fn settle(&mut self, in_flight: usize) -> Result<()> {
        self.flush()?;
        while self.unanswered > in_flight {
            self.reply(&mut |_| {})?;
        }
        Ok(())
    }

    /// Reads one reply, and hands over the strings in it.
    fn reply(&mut self, each: &mut dyn FnMut(&[u8])) -> Result<()> {
        self.unanswered -= 1;
        let mut values = 1;
        while values > 0 {
            values -= 1;
            self.scratch.clear();
            self.socket.read_until(b'\n', &mut self.scratch)?;
            let line = str::from_utf8(&self.scratch)?.trim_end();
            match line.split_at_checked(1).context("Redis closed the connection")? {
                ("+" | ":", _) => {}
                ("*", length) => values += length.parse::<usize>()?,
                ("$", length) if length != "-1" => {
                    let length: usize = length.parse()?;
                    self.scratch.resize(length + 2, 0);
                    self.socket.read_exact(&mut self.scratch)?;
                    each(&self.scratch[..length]);
                }
                _ => bail!("Redis answered {line:?}"),
            }
        }
        Ok(())
    }
}
