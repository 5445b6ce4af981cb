//! Moves packets between clients and a broker, and applies the armed faults.
//!
//! Invariant: a held EndTxn is sent to its broker at most once.

use std::collections::HashMap;
use std::io::{self, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use super::FaultCounts;
use super::wire::{self, END_TXN, PRODUCE, TransactionalRequest};
use crate::seconds;

#[derive(Default)]
pub(super) struct Faults(Mutex<State>);

#[derive(Default)]
pub(super) struct State {
    pub(super) counts: FaultCounts,
    pub(super) refuse_until: Option<Instant>,
    pub(super) hold_limit: Option<Duration>,
    pub(super) responses_to_swallow: u64,
    held: Vec<Held>,
    connections: Vec<Arc<Connection>>,
    closed: bool,
}

struct Held {
    serial: u64,
    request: TransactionalRequest,
    packet: Vec<u8>,
    broker: SocketAddr,
}

struct Connection {
    client: TcpStream,
    broker: TcpStream,
    broker_address: SocketAddr,
    /// By correlation id: the requests whose responses matter to a fault.
    watched: Mutex<HashMap<i32, Watch>>,
}

enum Watch {
    EndTxn,
    ProduceAfterHold { serial: u64 },
}

impl State {
    pub(super) fn cut_all(&mut self) {
        for connection in self.connections.drain(..) {
            connection.shut_down();
            self.counts.connections_cut += 1;
        }
    }

    pub(super) fn close(&mut self) {
        self.closed = true;
        self.held.clear();
        self.cut_all();
    }
}

impl Faults {
    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("a proxy thread panicked")
    }

    fn release(&self, serial: u64, counter: fn(&mut FaultCounts) -> &mut u64) {
        let held = self.lock().held.extract_if(.., |held| held.serial == serial).next();
        match held.map(|held| held.send()) {
            Some(Ok(error_code)) => {
                let counts = &mut self.lock().counts;
                *counter(counts) += 1;
                counts.releases_rejected += u64::from(error_code != 0);
            }
            Some(Err(error)) => eprintln!("the held EndTxn did not reach its broker: {error}"),
            None => {}
        }
    }
}

impl Held {
    /// Returns the broker's error code.
    fn send(&self) -> io::Result<i16> {
        let mut stream = TcpStream::connect(self.broker)?;
        stream.set_read_timeout(Some(seconds(30)))?;
        stream.write_all(&self.packet)?;
        wire::end_txn_error_code(&wire::read_packet(&mut stream)?, self.request.flexible)
            .ok_or_else(|| io::ErrorKind::InvalidData.into())
    }
}

pub(super) fn accept(listener: &TcpListener, broker_address: SocketAddr, faults: &Arc<Faults>) {
    for client in listener.incoming().flatten() {
        let mut state = faults.lock();
        if state.closed {
            return;
        }
        if state.refuse_until.is_some_and(|until| Instant::now() < until) {
            state.counts.connections_refused += 1;
            continue;
        }
        // When the broker is down, the client sees its connection close.
        let Ok(connection) = Connection::open(client, broker_address) else { continue };
        state.connections.push(Arc::clone(&connection));
        for relay in [Connection::relay_requests, Connection::relay_responses] {
            let (connection, faults) = (Arc::clone(&connection), Arc::clone(faults));
            thread::spawn(move || {
                // An error only means that one side has hung up.
                let _ = relay(&connection, &faults);
                connection.shut_down();
                faults.lock().connections.retain(|other| !Arc::ptr_eq(other, &connection));
            });
        }
    }
}

impl Connection {
    fn open(client: TcpStream, broker_address: SocketAddr) -> io::Result<Arc<Self>> {
        let broker = TcpStream::connect_timeout(&broker_address, seconds(1))?;
        client.set_nodelay(true)?;
        broker.set_nodelay(true)?;
        Ok(Arc::new(Self { client, broker, broker_address, watched: Mutex::default() }))
    }

    fn shut_down(&self) {
        let _ = self.client.shutdown(Shutdown::Both);
        let _ = self.broker.shutdown(Shutdown::Both);
    }

    fn watched(&self) -> MutexGuard<'_, HashMap<i32, Watch>> {
        self.watched.lock().expect("a proxy thread panicked")
    }

    fn relay_requests(&self, faults: &Arc<Faults>) -> io::Result<()> {
        loop {
            let packet = wire::read_packet(&mut &self.client)?;
            if let Some(request) = TransactionalRequest::parse(&packet) {
                let mut state = faults.lock();
                if request.api_key == END_TXN {
                    if let Some(limit) = state.hold_limit.take() {
                        state.counts.end_txns_held += 1;
                        let (serial, broker) = (state.counts.end_txns_held, self.broker_address);
                        state.held.push(Held { serial, request, packet, broker });
                        let faults = Arc::clone(faults);
                        thread::spawn(move || {
                            thread::sleep(limit);
                            faults.release(serial, |counts| &mut counts.released_at_limit);
                        });
                        return Ok(());
                    }
                    self.watched().insert(request.correlation_id, Watch::EndTxn);
                }
                // A client flushes before it ends a transaction, so this belongs to the next one.
                let same_producer =
                    |held: &&Held| held.request.transactional_id == request.transactional_id;
                if request.api_key == PRODUCE
                    && let Some(&Held { serial, .. }) = state.held.iter().find(same_producer)
                {
                    self.watched()
                        .insert(request.correlation_id, Watch::ProduceAfterHold { serial });
                }
            }
            (&self.broker).write_all(&packet)?;
        }
    }

    fn relay_responses(&self, faults: &Arc<Faults>) -> io::Result<()> {
        loop {
            let packet = wire::read_packet(&mut &self.broker)?;
            let watch =
                wire::response_correlation_id(&packet).and_then(|id| self.watched().remove(&id));
            match watch {
                Some(Watch::EndTxn) => {
                    let mut state = faults.lock();
                    if state.responses_to_swallow > 0 {
                        state.responses_to_swallow -= 1;
                        state.counts.responses_swallowed += 1;
                        return Ok(());
                    }
                }
                // Before the client hears of its Produce, or it could end the transaction first.
                Some(Watch::ProduceAfterHold { serial }) => {
                    faults.release(serial, |counts| &mut counts.released_mid_transaction);
                }
                None => {}
            }
            (&self.client).write_all(&packet)?;
        }
    }
}
