//! What librdkafka calls on its own threads: logs, errors, delivery reports and traffic.
//!
//! Invariant: the opaque pointer of each callback is the client's [`Context`], which outlives it.

use std::ffi::{c_char, c_int, c_void};
use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering};

use kdelay_protocol::UnixMillis;
use parking_lot::Mutex;

use super::ffi::{Owned, text};
use super::sys::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR;
use super::sys::*;
use crate::client::traffic::Traffic;
use crate::client::{Appended, Error, RDKafkaErrorCode, log};

const INTERCEPTOR: *const c_char = c"kdelay".as_ptr();

/// Gets each record's token and outcome, on the client's background thread.
pub(super) type OnReport = Box<dyn Fn(usize, Result<Appended, RDKafkaErrorCode>) + Send + Sync>;

#[derive(Default)]
pub(super) struct Context {
    pub(super) on_report: Option<OnReport>,
    pub(super) last_error: Mutex<Option<Error>>,
    pub(super) sockets_closed: AtomicU64,
    pub(super) traffic: Traffic,
}

/// # Safety
/// `config` is valid, and `context` outlives the client that is made from it.
pub(super) unsafe fn install(config: *mut rd_kafka_conf_t, context: &Context) -> Code {
    let context = ptr::from_ref(context).cast_mut().cast();
    // SAFETY: passed on to the caller.
    unsafe {
        rd_kafka_conf_set_opaque(config, context);
        rd_kafka_conf_set_throttle_cb(config, Some(on_throttle));
        rd_kafka_conf_set_log_cb(config, Some(on_log));
        rd_kafka_conf_set_closesocket_cb(config, Some(on_close_socket));
        rd_kafka_conf_set_background_event_cb(config, Some(on_event));
        rd_kafka_conf_interceptor_add_on_new(config, INTERCEPTOR, Some(on_new), context)
    }
}

unsafe extern "C" fn on_log(
    _: *const rd_kafka_t,
    level: c_int,
    facility: *const c_char,
    line: *const c_char,
) {
    // SAFETY: librdkafka passes two C strings.
    unsafe { log::line(level, &text(facility), &text(line)) };
}

unsafe extern "C" fn on_close_socket(socket: c_int, context: *mut c_void) -> c_int {
    // SAFETY: the module's invariant, and the socket is now ours to close.
    unsafe {
        (*context.cast::<Context>()).sockets_closed.fetch_add(1, Ordering::SeqCst);
        libc::close(socket)
    }
}

unsafe extern "C" fn on_throttle(
    _: *mut rd_kafka_t,
    _broker_name: *const c_char,
    _broker_id: i32,
    millis: c_int,
    context: *mut c_void,
) {
    // SAFETY: the module's invariant.
    unsafe { &*context.cast::<Context>() }.traffic.note_throttle(millis);
}

unsafe extern "C" fn on_event(_: *mut rd_kafka_t, raw: *mut rd_kafka_event_t, opaque: *mut c_void) {
    // SAFETY: the module's invariant. The event is ours to free, and the client outlives this call.
    let (context, event, kind) = unsafe {
        (&*opaque.cast::<Context>(), Owned::allocated(raw, ()), rd_kafka_event_type(raw))
    };
    if let (RD_KAFKA_EVENT_DR, Some(on_report)) = (kind, &context.on_report) {
        while let Some((token, outcome)) = next_report(&event) {
            on_report(token, outcome);
        }
    } else if let Err(error) = event.result() {
        log::error(&error);
        if error.code != RDKafkaErrorCode::AllBrokersDown {
            *context.last_error.lock() = Some(error);
        }
    }
}

fn next_report(
    event: &Owned<rd_kafka_event_t>,
) -> Option<(usize, Result<Appended, RDKafkaErrorCode>)> {
    // SAFETY: each message lives as long as the event.
    unsafe {
        let message = Some(rd_kafka_event_message_next(event.ptr())).filter(|it| !it.is_null())?;
        let timestamp = rd_kafka_message_timestamp(message, ptr::null_mut());
        let appended = Appended {
            partition: (*message).partition,
            offset: u64::try_from((*message).offset).unwrap_or(u64::MAX),
            timestamp: UnixMillis(u64::try_from(timestamp).unwrap_or(0)),
        };
        let result = Code::check_field(&raw const (*message).err);
        Some(((*message)._private.addr(), result.map(|()| appended)))
    }
}

unsafe extern "C" fn on_new(
    client: *mut rd_kafka_t,
    _: *const rd_kafka_conf_t,
    context: *mut c_void,
    _errstr: *mut c_char,
    _errstr_size: usize,
) -> rd_kafka_resp_err_t {
    type OnResponse = rd_kafka_interceptor_f_on_response_received_t;
    // SAFETY: this is where interceptors are added, and only a repeated name could fail.
    // `on_response` differs from the bindings' type only in taking the error code as an integer.
    unsafe {
        let received = std::mem::transmute::<*const (), OnResponse>(on_response as *const ());
        _ = rd_kafka_interceptor_add_on_response_received(client, INTERCEPTOR, received, context);
        _ = rd_kafka_interceptor_add_on_request_sent(client, INTERCEPTOR, Some(on_sent), context);
    }
    RD_KAFKA_RESP_ERR_NO_ERROR
}

unsafe extern "C" fn on_sent(
    _: *mut rd_kafka_t,
    _socket: c_int,
    _broker_name: *const c_char,
    _broker_id: i32,
    api_key: i16,
    _version: i16,
    _correlation_id: i32,
    _size: usize,
    context: *mut c_void,
) -> rd_kafka_resp_err_t {
    // SAFETY: the module's invariant.
    unsafe { &*context.cast::<Context>() }.traffic.note(api_key, |times| &times.sent);
    RD_KAFKA_RESP_ERR_NO_ERROR
}

unsafe extern "C" fn on_response(
    _: *mut rd_kafka_t,
    _socket: c_int,
    _broker_name: *const c_char,
    _broker_id: i32,
    api_key: i16,
    _version: i16,
    _correlation_id: i32,
    _size: usize,
    _round_trip: i64,
    local_error: c_int,
    context: *mut c_void,
) -> rd_kafka_resp_err_t {
    // SAFETY: the module's invariant.
    let traffic = &unsafe { &*context.cast::<Context>() }.traffic;
    traffic.note(api_key, |times| if local_error == 0 { &times.answered } else { &times.lost });
    RD_KAFKA_RESP_ERR_NO_ERROR
}
