//! RocketMQ's timer messages.
//!
//! Its own Java client sends and consumes, in `java/RocketClient.java`, which gets its payloads from
//! here over one socket and returns each with its time of arrival over another.

use std::io::{BufReader, BufWriter, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use kdelay_testkit::{Port, Process, maven_class_path, scratch_dir};
use parking_lot::Mutex;
use tempfile::TempDir;

use super::{System, java, start_until};
use crate::clock::{PATIENCE, alongside, sleep_until};
use crate::ledger::{Arrivals, Ledger};
use crate::plan::Plan;
use crate::results::proc_number;

const VERSION: &str = "5.3.3";

pub(super) struct RocketMq {
    requests: Mutex<BufWriter<TcpStream>>,
    deliveries: Mutex<BufReader<TcpStream>>,
    client: Process,
    server: Process,
    _ports: [Port; 3],
    _dir: TempDir,
}

impl RocketMq {
    pub(super) fn start() -> Result<Self> {
        let parts =
            ["broker", "namesrv"].map(|it| format!("org.apache.rocketmq:rocketmq-{it}:{VERSION}"));
        let class_path = maven_class_path(&[&parts[0], &parts[1]])?;
        // The broker also listens two ports below its own.
        let has_room = |port: &Port| {
            TcpListener::bind((Ipv4Addr::LOCALHOST, port.address().port() - 2)).is_ok()
        };
        let broker = std::iter::repeat_with(Port::free).take(100).find(has_room);
        let ports = [Port::free(), broker.context("no free port for RocketMQ")?, Port::free()];
        let (numbers, dir) =
            (ports.each_ref().map(|it| it.address().port().to_string()), scratch_dir());

        let mut command = java(&class_path, "RocketServer.java", dir.path());
        command.args(&numbers);
        let server = start_until("RocketMQ", command, "state: RUNNING")?;

        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let mut command = java(&class_path, "RocketClient.java", dir.path());
        command.arg(&numbers[0]).arg(listener.local_addr()?.port().to_string());
        let client = start_until("RocketMQ's client", command, "state: RUNNING")?;
        let accept = || {
            let socket = listener.accept()?.0;
            socket.set_nodelay(true)?;
            socket.set_read_timeout(Some(PATIENCE))?;
            socket.set_write_timeout(Some(PATIENCE))?;
            anyhow::Ok(socket)
        };
        Ok(Self {
            requests: Mutex::new(BufWriter::new(accept()?)),
            deliveries: Mutex::new(BufReader::new(accept()?)),
            client,
            server,
            _ports: ports,
            _dir: dir,
        })
    }

    fn send(&self, plan: &Plan, numbers: Range<u64>) -> Result<()> {
        let (mut requests, mut payload) = (self.requests.lock(), Vec::new());
        for number in numbers {
            plan.write_payload(number, &mut payload);
            requests.write_all(&(payload.len() as u32).to_be_bytes())?;
            requests.write_all(&payload)?;
        }
        Ok(requests.flush()?)
    }

    /// Waits until the broker has answered all that was sent.
    fn settle(&self) -> Result<()> {
        let (mut requests, mut failed) = (self.requests.lock(), [0; 4]);
        requests.write_all(&0_u32.to_be_bytes())?;
        requests.flush()?;
        requests.get_mut().read_exact(&mut failed).context("RocketMQ's client did not answer")?;
        let failed = u32::from_be_bytes(failed);
        let cause = || self.client.output().lines().last().unwrap_or_default().to_owned();
        ensure!(failed == 0, "RocketMQ refused {failed} messages; {}", cause());
        Ok(())
    }
}

impl System for RocketMq {
    fn take_in(&self, plan: &Plan) -> Result<Duration> {
        let started = Instant::now();
        self.send(plan, plan.numbers.clone())?;
        self.settle()?;
        Ok(started.elapsed())
    }

    fn drain(&self, plan: &Plan) -> Result<Arrivals> {
        let (mut deliveries, mut ledger) = (self.deliveries.lock(), Ledger::new(plan));
        let mut delivery = vec![0; 8 + plan.payload_bytes];
        sleep_until(plan.first_due());
        while ledger.missing() > 0 && deliveries.read_exact(&mut delivery).is_ok() {
            let (at, payload) = delivery.split_first_chunk().expect("it has room for a time");
            ledger.note(payload, u64::from_be_bytes(*at));
        }
        ledger.close()
    }

    fn stream(&self, plan: &Plan) -> Result<Arrivals> {
        let send =
            |_: &_| plan.pace(|numbers| self.send(plan, numbers)).and_then(|()| self.settle());
        Ok(alongside(send, || self.drain(plan))?.1)
    }

    fn process(&self) -> Option<&Process> {
        Some(&self.server)
    }

    /// Without its mapped files: they are page cache, which the others are not charged for either.
    fn memory_bytes(&self) -> Option<u64> {
        Some(proc_number(&format!("{}/status", self.server.pid()), "RssAnon")? * 1024)
    }
}
