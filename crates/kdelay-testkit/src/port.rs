//! Reserves loopback ports.
//!
//! Invariant: no other test takes a reserved port, even while its server is down for a restart.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};

use anyhow::{Context, Result};

/// Below the range from which the kernel picks the ports of outgoing connections.
const CANDIDATES: std::ops::Range<u16> = 12_000..32_000;

/// A TCP port on 127.0.0.1, reserved until dropped. Displays as `127.0.0.1:PORT`.
#[derive(Debug)]
pub struct Port {
    address: SocketAddr,
    /// The UDP port of the same number serves as a lock between processes.
    _lock: UdpSocket,
}

impl Port {
    pub fn free() -> Self {
        (0..1000)
            .find_map(|_| Self::reserve(fastrand::u16(CANDIDATES)).ok())
            .expect("no free port on 127.0.0.1")
    }

    pub(crate) fn reserve(number: u16) -> Result<Self> {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, number));
        let lock = UdpSocket::bind(address)
            .and_then(|lock| TcpListener::bind(address).map(|_| lock))
            .with_context(|| format!("cannot listen on {address}; choose another port"))?;
        Ok(Self { address, _lock: lock })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

impl std::fmt::Display for Port {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.address.fmt(formatter)
    }
}
