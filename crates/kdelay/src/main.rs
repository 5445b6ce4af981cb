//! Delayed delivery for Apache Kafka: the service and its command line.

mod cli;
mod clock;
mod commands;
mod config;
mod dead;
mod done;
mod export;
mod http;
mod http_client;
mod logging;
mod message;
mod scan;
mod server;
mod service;
mod tls;

use std::io::{self, ErrorKind, Write};
use std::process;

use crate::commands::Exit;

/// librdkafka allocates each record on one thread and frees it on another, which costs glibc's
/// allocator a fifth of a drain.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    // A worker that dies alone would leave a live-looking process that delivers nothing.
    let report_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report_panic(panic);
        process::abort();
    }));

    let status = match cli::run() {
        Ok(exit) => exit,
        // The reader of our output has seen enough, as in `kdelay ls --all | head`.
        Err(error) if is_broken_pipe(&error) => Exit::Done,
        Err(error) => {
            eprintln!("error: {}", commands::output::plain_lines(&format!("{error:#}")));
            Exit::Failed
        }
    };
    let _ = io::stdout().flush();
    kdelay_kafka::client::exit(status as u8)
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
}
