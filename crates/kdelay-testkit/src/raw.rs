//! The calls into libc and librdkafka that have no safe wrapper: all of this crate's `unsafe`.
//!
//! Invariant: no pointer leaves this module.

use std::ffi::{CStr, CString, c_void};
use std::process::Command;
use std::ptr::{null, null_mut};

use rdkafka::IntoOpaque;
use rdkafka::bindings::{self as rd, rd_kafka_resp_err_t as Code, rd_kafka_vtype_t as Field};
use rdkafka::client::{Client, ClientContext};
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::message::BorrowedMessage;
use rdkafka::producer::{Producer, ProducerContext, ThreadedProducer};

use crate::{Acl, Header, Record};

const OK: Code = Code::RD_KAFKA_RESP_ERR_NO_ERROR;

/// Has the child killed when the thread that spawns it ends.
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
pub(crate) fn die_with_parent(command: &mut Command) {
    #[cfg(target_os = "linux")]
    {
        let parent = std::process::id();
        let tether = move || {
            // SAFETY: this option takes a signal number and touches no memory.
            if unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong) } != 0 {
                return Err(std::io::Error::last_os_error());
            }
            // The parent may have died before the call above.
            if std::os::unix::process::parent_id() != parent {
                return Err(std::io::ErrorKind::BrokenPipe.into());
            }
            Ok(())
        };
        // SAFETY: the closure makes only async-signal-safe calls, and does not allocate.
        unsafe { std::os::unix::process::CommandExt::pre_exec(command, tether) };
    }
}

pub(crate) fn signal(pid: u32, signal: i32) {
    // SAFETY: `kill` touches no memory.
    let result = unsafe { libc::kill(pid as libc::pid_t, signal) };
    assert_eq!(result, 0, "signalling {pid}: {}", std::io::Error::last_os_error());
}

pub(crate) fn clock_ticks_per_second() -> u32 {
    // SAFETY: `sysconf` touches no memory.
    unsafe { libc::sysconf(libc::_SC_CLK_TCK) as u32 }
}

/// Queues a record. Unlike the wrapper's `send`, this takes any bytes as a header's name.
pub(crate) fn produce<C: ProducerContext>(
    producer: &ThreadedProducer<C>,
    record: &Record,
    opaque: C::DeliveryOpaque,
) -> Result<(), RDKafkaErrorCode> {
    use rd::rd_kafka_vu_s__bindgen_ty_1 as Value;
    let field = |vtype, u| rd::rd_kafka_vu_t { vtype, u };
    let parts = |bytes: &Option<Vec<u8>>| match bytes {
        Some(bytes) => (bytes.as_ptr().cast::<c_void>(), bytes.len()),
        None => (null(), 0),
    };
    let memory = |bytes| {
        let (start, size) = parts(bytes);
        Value { mem: rd::rd_kafka_vu_s__bindgen_ty_1__bindgen_ty_1 { ptr: start.cast_mut(), size } }
    };
    let topic = CString::new(record.topic.as_str()).expect("a topic name without NUL");
    let opaque = opaque.into_ptr();
    // SAFETY: every pointer outlives the call, which copies what it keeps. On success librdkafka
    // owns `headers` and `opaque`; on failure both are still ours, and are freed here.
    unsafe {
        let headers = rd::rd_kafka_headers_new(record.headers.len());
        for Header { name, value } in &record.headers {
            let (start, size) = parts(value);
            let name_size = name.len() as isize;
            rd::rd_kafka_header_add(headers, name.as_ptr().cast(), name_size, start, size as isize);
        }
        let fields = [
            field(Field::RD_KAFKA_VTYPE_TOPIC, Value { cstr: topic.as_ptr() }),
            field(Field::RD_KAFKA_VTYPE_PARTITION, Value { i32_: record.partition.unwrap_or(-1) }),
            field(Field::RD_KAFKA_VTYPE_MSGFLAGS, Value { i: rd::RD_KAFKA_MSG_F_COPY }),
            field(Field::RD_KAFKA_VTYPE_KEY, memory(&record.key)),
            field(Field::RD_KAFKA_VTYPE_VALUE, memory(&record.value)),
            field(Field::RD_KAFKA_VTYPE_TIMESTAMP, Value { i64_: record.timestamp.unwrap_or(0) }),
            field(Field::RD_KAFKA_VTYPE_OPAQUE, Value { ptr: opaque }),
            field(Field::RD_KAFKA_VTYPE_HEADERS, Value { headers }),
        ];
        let client = producer.client().native_ptr();
        let error = rd::rd_kafka_produceva(client, fields.as_ptr(), fields.len());
        if error.is_null() {
            return Ok(());
        }
        let code = rd::rd_kafka_error_code(error);
        rd::rd_kafka_error_destroy(error);
        rd::rd_kafka_headers_destroy(headers);
        drop(C::DeliveryOpaque::from_ptr(opaque));
        Err(code.into())
    }
}

/// A record's headers. The wrapper's accessors panic on a name that is not UTF-8.
pub(crate) fn headers(message: &BorrowedMessage<'_>) -> Vec<Header> {
    let mut all = Vec::new();
    let mut list = null_mut();
    let (mut name, mut value, mut size) = (null(), null(), 0);
    // SAFETY: the list belongs to `message`, which outlives this block. Names end in a NUL, and
    // a value is null or `size` bytes long.
    unsafe {
        if rd::rd_kafka_message_headers(message.ptr(), &mut list) != OK {
            return all;
        }
        while rd::rd_kafka_header_get_all(list, all.len(), &mut name, &mut value, &mut size) == OK {
            all.push(Header {
                name: CStr::from_ptr(name).to_bytes().to_vec(),
                value: (!value.is_null())
                    .then(|| std::slice::from_raw_parts(value.cast::<u8>(), size).to_vec()),
            });
        }
    }
    all
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum AclRequest {
    Create,
    Delete,
    Describe,
}

/// Makes one ACL request. For `Describe`, tells whether a broker knows the ACL.
pub(crate) fn request_acl<C: ClientContext>(
    client: &Client<C>,
    request: AclRequest,
    acl: &Acl,
) -> Result<bool, RDKafkaErrorCode> {
    let name = CString::new(acl.name.as_str()).expect("a resource name without NUL");
    let principal = CString::new(acl.principal.as_str()).expect("a principal without NUL");
    let construct = match request {
        AclRequest::Create => rd::rd_kafka_AclBinding_new,
        AclRequest::Delete | AclRequest::Describe => rd::rd_kafka_AclBindingFilter_new,
    };
    let client = client.native_ptr();
    // SAFETY: the strings outlive the calls, which copy them. The binding, queue and event are
    // checked for null or cannot be null, and each is destroyed once, after its last use.
    unsafe {
        let mut binding = construct(
            acl.resource,
            name.as_ptr(),
            acl.pattern,
            principal.as_ptr(),
            c"*".as_ptr(),
            acl.operation,
            acl.permission,
            null_mut(),
            0,
        );
        assert!(!binding.is_null(), "librdkafka refuses {acl:?}");
        let queue = rd::rd_kafka_queue_new(client);
        match request {
            AclRequest::Create => rd::rd_kafka_CreateAcls(client, &mut binding, 1, null(), queue),
            AclRequest::Delete => rd::rd_kafka_DeleteAcls(client, &mut binding, 1, null(), queue),
            AclRequest::Describe => rd::rd_kafka_DescribeAcls(client, binding, null(), queue),
        }
        // The request has a time-out of its own, which arrives as an event.
        let event = rd::rd_kafka_queue_poll(queue, -1);
        assert!(!event.is_null(), "no answer to {request:?} of {acl:?}");
        let code = rd::rd_kafka_event_error(event);
        let description = rd::rd_kafka_event_DescribeAcls_result(event);
        let mut matches = 0;
        if code == OK && !description.is_null() {
            rd::rd_kafka_DescribeAcls_result_acls(description, &mut matches);
        }
        rd::rd_kafka_event_destroy(event);
        rd::rd_kafka_queue_destroy(queue);
        rd::rd_kafka_AclBinding_destroy(binding);
        if code == OK { Ok(matches > 0) } else { Err(code.into()) }
    }
}
