//! Keeps a client's OAUTHBEARER token current, whether or not the client is in use.
//!
//! librdkafka would fetch OIDC tokens on the thread that passes on delivery reports, where a slow
//! issuer would stall transactions. Invariant: each client renews on a thread of its own.

use std::ffi::{CString, c_char};
use std::ptr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::ffi::{Owned, c_string, with_errstr};
use super::sys::*;
use crate::client::auth::Tokens;
use crate::client::{Error, RDKafkaErrorCode, Result};

const INTERVAL: Duration = Duration::from_millis(100);
/// librdkafka uses an expiry only to ask for the next token, and ours come unasked.
const NEVER_MS: i64 = 1 << 47;

/// Owns a client.
pub(super) trait Handle: Send + Sync + 'static {
    type Parent;

    fn client(&self) -> &Owned<rd_kafka_t, Self::Parent>;
}

/// Starts the thread, if the client signs in with OAUTHBEARER. It ends with the client.
pub(super) fn keep_signed_in(handle: &Arc<impl Handle>, tokens: Option<Arc<Tokens>>) -> Result<()> {
    let Some(queue) = sasl_queue(handle.client()) else { return Ok(()) };
    // SAFETY: the queue is live. Null takes it back from librdkafka's background thread.
    unsafe { rd_kafka_queue_forward(queue.ptr(), ptr::null_mut()) };
    let handle = Arc::downgrade(handle);
    let thread = std::thread::Builder::new().name("kafka-token".into());
    thread.spawn(move || renew(&handle, tokens.as_deref())).map(drop).map_err(|error| {
        Error::new(
            RDKafkaErrorCode::CriticalSystemResource,
            format!("cannot start a thread: {error}"),
        )
    })
}

fn renew(handle: &Weak<impl Handle>, tokens: Option<&Tokens>) {
    let mut given = None;
    while let Some(handle) = handle.upgrade() {
        if let Some(queue) = sasl_queue(handle.client()) {
            // SAFETY: the queue is live. This runs librdkafka's own renewals.
            unsafe { rd_kafka_queue_poll_callback(queue.ptr(), 0) };
        }
        if let Some(tokens) = tokens
            && let Some(current) = tokens.current()
            && given.as_ref() != Some(&current)
        {
            give(handle.client(), given.insert(current), &tokens.extensions);
        }
        // A slow fetch of ours must not keep a closed client alive. One of librdkafka's has to.
        drop(handle);
        tokens.inspect(|tokens| tokens.renew());
        std::thread::sleep(INTERVAL);
    }
}

type Queue<'a, P> = Owned<rd_kafka_queue_t, &'a Owned<rd_kafka_t, P>>;

fn sasl_queue<P>(client: &Owned<rd_kafka_t, P>) -> Option<Queue<'_, P>> {
    // SAFETY: null, or a new reference to a live client's queue.
    unsafe { Owned::new(rd_kafka_queue_get_sasl(client.ptr()), client) }
}

/// A failure comes back as the client's error, and leaves it the token that it has.
fn give<P>(client: &Owned<rd_kafka_t, P>, token: &Result<String, String>, extensions: &[String]) {
    let token = token.as_deref().map_err(Error::invalid);
    if let Err(error) = token.and_then(|token| set_token(client, token, extensions)) {
        let cause = CString::new(error.detail.replace('\0', " ")).unwrap_or_default();
        // SAFETY: the client is live, and the string is copied.
        _ = unsafe { rd_kafka_oauthbearer_set_token_failure(client.ptr(), cause.as_ptr()) };
    }
}

fn set_token<P>(client: &Owned<rd_kafka_t, P>, token: &str, extensions: &[String]) -> Result<()> {
    let token = c_string(token)?;
    let extensions = extensions.iter().map(|it| c_string(it)).collect::<Result<Vec<_>>>()?;
    let mut pointers: Vec<*const c_char> = extensions.iter().map(|it| it.as_ptr()).collect();
    // SAFETY: the client is live, and every string outlives the call, which copies it.
    let (code, message) = with_errstr(|errstr, size| unsafe {
        rd_kafka_oauthbearer_set_token(
            client.ptr(),
            token.as_ptr(),
            NEVER_MS,
            // The principal, which only librdkafka's debug log shows.
            c"kdelay".as_ptr(),
            pointers.as_mut_ptr(),
            pointers.len(),
            errstr,
            size,
        )
    });
    code.check().map_err(|code| Error::new(code, message))
}
