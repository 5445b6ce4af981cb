//! Delayed delivery for Apache Kafka: the service and its command line.

mod cli;
mod commands;
mod config;
mod http;
mod logging;
mod message;
mod server;

use std::io::{self, ErrorKind};
use std::process::{self, ExitCode};
use std::time::SystemTime;

use kdelay_protocol::UnixMillis;

/// librdkafka allocates each record on one thread and frees it on another, which costs glibc's
/// allocator a fifth of a drain.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    // A worker that dies alone would leave a live-looking process that delivers nothing.
    let report_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report_panic(panic);
        process::abort();
    }));

    match cli::run() {
        Ok(exit) => ExitCode::from(exit as u8),
        // The reader of our output has seen enough, as in `kdelay ls --all | head`.
        Err(error) if is_broken_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", commands::output::plain_lines(&format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}

fn now() -> UnixMillis {
    SystemTime::now().into()
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
}
