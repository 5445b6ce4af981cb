//! `kdelay demo`: sends delays out of order through the real engine, and shows them arrive.
//!
//! Invariant: it fails unless each message arrives once, in due order and not early, and the
//! cancelled one never does.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use kdelay_kafka::client::{Connection, Reader, Sender};
use kdelay_node::{Reader as _, ReaderOptions};
use kdelay_protocol::{RequestBuilder, UnixMillis, header};

use super::sandbox::{GREETINGS as TARGET, KEEPS_NOTHING, Sandbox};
use super::{Exit, output};
use crate::clock::now;
use crate::config::ServerConfig;
use crate::message::RequestRecord;
use crate::server::Script;

const CANCELLED: &str = "never";
/// Names and delays in milliseconds, in the order sent.
const MESSAGES: [(&str, u64); 6] = [
    ("fifth", 3000),
    ("second", 1000),
    (CANCELLED, 2500),
    ("fourth", 2000),
    ("first", 500),
    ("third", 1500),
];
const TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) fn run() -> Result<Exit> {
    let sandbox = Sandbox::start()?;
    let config = ServerConfig::for_demo(sandbox.broker.address(), sandbox.data.path())?;
    sandbox.broker.create_topic(TARGET, 1)?;
    let connection = config.settings.connection.clone();
    let intake = config.settings.intakes[0].topics.intake.clone();
    let script: Script = Box::new(move |_, _| {
        output::line(KEEPS_NOTHING)?;
        output::line("")?;
        send(&connection, &intake)?;
        output::line("")?;
        receive(&connection)?;
        output::line("")?;
        Ok(output::line("Next: `kdelay dev` stays up for your own clients, with a console.")?)
    });
    sandbox.run(config, script)
}

fn send(connection: &Connection, intake: &str) -> Result<()> {
    let sender = Sender::new(connection)?;
    let send = |value: Option<&str>, headers: Vec<(&str, Vec<u8>)>| -> Result<()> {
        let shown = headers.iter().map(|(name, it)| format!("{name}={}", it.escape_ascii()));
        let shown = shown.collect::<Vec<_>>().join(" ");
        let headers = headers.into_iter().map(|(name, value)| (name.into(), Some(value))).collect();
        let record = RequestRecord { key: None, value: value.map(Vec::from), headers };
        record.view(|record| sender.send(intake, None, record, TIMEOUT))?;
        Ok(output::line(&format!("sent to {intake}: {shown}"))?)
    };
    for (name, delay) in MESSAGES {
        let request = RequestBuilder::schedule(TARGET, Duration::from_millis(delay)).id(name);
        send(Some(name), request.headers())?;
    }
    send(None, RequestBuilder::cancel(TARGET, CANCELLED).headers())
}

fn receive(connection: &Connection) -> Result<()> {
    let options = ReaderOptions::new(TARGET, "kdelay-demo");
    let mut reader = Reader::for_this_thread(connection, options)?;
    reader.start(0, 0)?;

    let (deadline, mut arrived, mut last_due) =
        (Instant::now() + TIMEOUT, Vec::new(), UnixMillis(0));
    while arrived.len() < MESSAGES.len() - 1 {
        let mut next = None;
        reader.drain(0, 1, |fetched| {
            let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
            let due = fetched.record.last_header(header::DELAYED_DUE).map(text);
            next = Some((fetched.record.value.map(text).unwrap_or_default(), due, now()));
            ControlFlow::Break(())
        })?;
        let Some((name, due, at)) = next else {
            ensure!(Instant::now() < deadline, "only {arrived:?} arrived within {TIMEOUT:?}");
            std::thread::park_timeout(Duration::from_millis(100));
            continue;
        };
        let due = UnixMillis(due.unwrap_or_default().parse()?);
        ensure!(at >= due, "{name} arrived early");
        ensure!(due >= last_due, "{name} arrived out of order");
        ensure!(name != CANCELLED && !arrived.contains(&name), "{name} should not have arrived");
        let late = at.since(due).as_millis();
        output::line(&format!("arrived on {TARGET}: {name:<7}{late:>3} ms late"))?;
        arrived.push(name);
        last_due = due;
    }
    Ok(())
}
