//! Ownership of C objects, and conversions of strings, arrays, times and errors.

use std::ffi::{CStr, CString, c_char, c_int};
use std::ptr::NonNull;
use std::time::Duration;

use super::sys::*;
use crate::client::{Error, RDKafkaErrorCode, Result};

/// Ends the process without the C libraries' exit handlers. OpenSSL's frees what a client's threads
/// may still be using.
pub fn exit(status: u8) -> ! {
    // SAFETY: it takes no pointer and does not return.
    unsafe { libc::_exit(status.into()) }
}

/// A librdkafka type with its destructor. None of them is tied to the thread that made it.
pub(super) trait Object {
    const DESTROY: unsafe extern "C" fn(*mut Self);
}

macro_rules! objects {
    ($($type:ty: $destroy:ident,)*) => {
        $(impl Object for $type { const DESTROY: unsafe extern "C" fn(*mut Self) = $destroy; })*
    };
}

objects! {
    rd_kafka_AdminOptions_t: rd_kafka_AdminOptions_destroy,
    rd_kafka_ConfigResource_t: rd_kafka_ConfigResource_destroy,
    rd_kafka_DeleteRecords_t: rd_kafka_DeleteRecords_destroy,
    rd_kafka_NewPartitions_t: rd_kafka_NewPartitions_destroy,
    rd_kafka_NewTopic_t: rd_kafka_NewTopic_destroy,
    rd_kafka_TopicCollection_t: rd_kafka_TopicCollection_destroy,
    rd_kafka_consumer_group_metadata_t: rd_kafka_consumer_group_metadata_destroy,
    rd_kafka_event_t: rd_kafka_event_destroy,
    rd_kafka_headers_t: rd_kafka_headers_destroy,
    rd_kafka_message_t: rd_kafka_message_destroy,
    rd_kafka_mock_cluster_t: rd_kafka_mock_cluster_destroy,
    rd_kafka_queue_t: rd_kafka_queue_destroy,
    rd_kafka_t: destroy_without_leaving_the_group,
    rd_kafka_topic_t: rd_kafka_topic_destroy,
}

unsafe extern "C" fn destroy_without_leaving_the_group(client: *mut rd_kafka_t) {
    // SAFETY: only `Owned` calls this, once.
    unsafe { rd_kafka_destroy_flags(client, RD_KAFKA_DESTROY_F_NO_CONSUMER_CLOSE) }
}

/// A C object, which is destroyed before its parent: whatever it points into, owned or borrowed.
pub(super) struct Owned<T: Object, Parent = ()>(NonNull<T>, Parent);

// SAFETY: no `Object` is tied to a thread.
unsafe impl<T: Object, P: Send> Send for Owned<T, P> {}

impl<T: Object, P> Owned<T, P> {
    /// # Safety
    /// `pointer` is null, or the caller's to destroy and valid for as long as `parent` lives.
    pub(super) unsafe fn new(pointer: *mut T, parent: P) -> Option<Self> {
        NonNull::new(pointer).map(|pointer| Self(pointer, parent))
    }

    /// # Safety
    /// As for `new`. It panics on null, so it is for constructors that cannot fail.
    pub(super) unsafe fn allocated(pointer: *mut T, parent: P) -> Self {
        Self(NonNull::new(pointer).expect("librdkafka aborts when out of memory"), parent)
    }

    pub(super) fn ptr(&self) -> *mut T {
        self.0.as_ptr()
    }

    pub(super) fn parent(&self) -> &P {
        &self.1
    }
}

impl<T: Object, P> Drop for Owned<T, P> {
    fn drop(&mut self) {
        // SAFETY: promised to the constructor. The parent is dropped only after this.
        unsafe { T::DESTROY(self.ptr()) }
    }
}

impl<P> Owned<rd_kafka_event_t, P> {
    pub(super) fn result(&self) -> Result<()> {
        let event = self.ptr();
        // SAFETY: the event is live, and so is its string.
        unsafe {
            let code = rd_kafka_event_error(event).check();
            code.map_err(|code| described(code, rd_kafka_event_error_string(event)))
        }
    }
}

/// Lends `call` a buffer and its size, and returns the message that it wrote there.
pub(super) fn with_errstr<T>(call: impl FnOnce(*mut c_char, usize) -> T) -> (T, String) {
    let mut buffer = [0u8; 512];
    let returned = call(buffer.as_mut_ptr().cast(), buffer.len());
    (returned, CStr::from_bytes_until_nul(&buffer).unwrap_or_default().to_string_lossy().into())
}

pub(super) fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| Error::invalid("the text holds a NUL byte"))
}

pub(super) fn topic_name(name: &str) -> Result<CString> {
    kdelay_protocol::checked_topic(name)
        .map_err(|error| Error::new(RDKafkaErrorCode::InvalidTopic, error.to_string()))?;
    c_string(name)
}

/// Rounds up, and never yields -1, which would mean for ever.
pub(super) fn millis(timeout: Duration) -> c_int {
    c_int::try_from(timeout.as_micros().div_ceil(1000)).unwrap_or(c_int::MAX)
}

/// The cause of this thread's latest failed call, for the calls that return none.
pub(super) fn last_error() -> Error {
    // SAFETY: it only reads a thread-local.
    unsafe { rd_kafka_last_error() }.check().err().unwrap_or(RDKafkaErrorCode::Unknown).into()
}

/// # Safety
/// `detail` is null or a C string.
pub(super) unsafe fn described(code: RDKafkaErrorCode, detail: *const c_char) -> Error {
    // SAFETY: passed on to the caller.
    let detail = unsafe { text(detail) };
    if detail.is_empty() { code.into() } else { Error::new(code, detail) }
}

/// # Safety
/// `error` is null or the caller's to free.
pub(super) unsafe fn take_error(error: *mut rd_kafka_error_t) -> Result<()> {
    if error.is_null() {
        return Ok(());
    }
    // SAFETY: its string is copied before it is freed.
    unsafe {
        let code = rd_kafka_error_code(error).check();
        let result = code.map_err(|code| described(code, rd_kafka_error_string(error)));
        rd_kafka_error_destroy(error);
        result
    }
}

/// # Safety
/// `pointer` is null or a C string.
pub(super) unsafe fn text(pointer: *const c_char) -> String {
    // SAFETY: passed on to the caller.
    let text = if pointer.is_null() { c"" } else { unsafe { CStr::from_ptr(pointer) } };
    text.to_string_lossy().into_owned()
}

/// # Safety
/// `pointer` is null, or has `count` items that stay unchanged while `_owner` is borrowed.
pub(super) unsafe fn items<O, T>(_owner: &O, pointer: *const T, count: usize) -> Option<&[T]> {
    // SAFETY: passed on to the caller.
    (!pointer.is_null()).then(|| unsafe { std::slice::from_raw_parts(pointer, count) })
}
