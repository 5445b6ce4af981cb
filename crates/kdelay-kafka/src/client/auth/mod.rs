//! OAUTHBEARER tokens that kdelay gets by itself: from a file, or signed for MSK.
//!
//! Invariant: all the clients of a connection share one token, so a new client signs in even while
//! the source fails, and no error shows a token.

mod aws;
mod aws_io;
mod cache;
mod file;
mod msk;
pub(super) mod sasl;

use std::path::PathBuf;
use std::time::SystemTime;

use parking_lot::Mutex;

use self::cache::{Token, TokenCache};
use super::{Result, log};

pub enum TokenSource {
    /// Some other program keeps a current token there.
    File(PathBuf),
    AwsMskIam,
}

type Fetch = Box<dyn Fn() -> Result<Token, String> + Send + Sync>;

pub(super) struct Tokens {
    /// Locked while it runs.
    fetch: Mutex<Fetch>,
    cache: Mutex<TokenCache>,
    /// SASL extensions, as keys and values in turn.
    pub(super) extensions: Vec<String>,
}

impl Tokens {
    /// Fetches nothing yet.
    pub(super) fn new(source: TokenSource, brokers: &str, extensions: Vec<String>) -> Result<Self> {
        let (fetch, interval): (Fetch, _) = match source {
            TokenSource::File(path) => (Box::new(move || file::read(&path)), file::INTERVAL),
            TokenSource::AwsMskIam => {
                let region = msk::region(brokers, |name| std::env::var(name).ok())?;
                let chain = aws::CredentialChain::new(&region);
                let fetch = move || msk::sign(&chain.resolve()?, &region, SystemTime::now());
                (Box::new(fetch), msk::LIFETIME)
            }
        };
        let cache = Mutex::new(TokenCache::new(interval));
        Ok(Self { fetch: Mutex::new(fetch), cache, extensions })
    }

    /// The token, or why there is none. `None` until the first fetch has ended. Never waits.
    pub(super) fn current(&self) -> Option<Result<String, String>> {
        self.cache.lock().current(SystemTime::now())
    }

    /// Fetches a token if one is due, unless another thread is doing so.
    pub(super) fn renew(&self) {
        let Some(fetch) = self.fetch.try_lock() else { return };
        if !self.cache.lock().is_due(SystemTime::now()) {
            return;
        }
        let fetched = fetch();
        if let Err(cause) = &fetched {
            // Of a kind of its own, or the brokers' refusals would hide it.
            log::warn_sparingly("Token", &format!("cannot get a new token for Kafka: {cause}"));
        }
        self.cache.lock().store(fetched, SystemTime::now());
    }
}
