//! librdkafka's bindings, with each function that returns a C enum declared to return an integer.
//!
//! A value that a Rust enum lacks, such as a newer broker's error code, is undefined behaviour.
//! Invariant: no such function is called unless it is listed here, which hides the bindings' own.

use std::ffi::{c_char, c_int, c_void};

pub(super) use rdkafka::bindings::*;
use rdkafka::types::*;

#[must_use]
#[repr(transparent)]
pub(super) struct Code(c_int);

impl Code {
    pub(super) fn check(self) -> Result<(), RDKafkaErrorCode> {
        match self.0 {
            0 => Ok(()),
            code => {
                Err(RDKafkaRespErr::try_from(code).map_or(RDKafkaErrorCode::Unknown, Into::into))
            }
        }
    }

    /// # Safety
    /// `field` is valid for reads.
    pub(super) unsafe fn check_field(field: *const RDKafkaRespErr) -> Result<(), RDKafkaErrorCode> {
        // SAFETY: passed on to the caller. The enum is a C `int`.
        unsafe { field.cast::<Self>().read() }.check()
    }
}

/// Declares each function, and has the compiler compare its parameters with the bindings'.
macro_rules! returning_codes {
    ($($name:ident($($parameter:ty),*);)*) => {
        unsafe extern "C" { $(pub(super) fn $name($(_: $parameter),*) -> Code;)* }
        const _: () = {
            $(let _: unsafe extern "C" fn($($parameter),*) -> _ = rdkafka::bindings::$name;)*
        };
    };
}

returning_codes! {
    rd_kafka_AdminOptions_set_request_timeout(*mut RDKafkaAdminOptions, c_int, *mut c_char, usize);
    rd_kafka_ConfigResource_error(*const RDKafkaConfigResource);
    rd_kafka_NewTopic_set_config(*mut RDKafkaNewTopic, *const c_char, *const c_char);
    rd_kafka_committed(*mut RDKafka, *mut RDKafkaTopicPartitionList, c_int);
    rd_kafka_conf_interceptor_add_on_new(
        *mut RDKafkaConf, *const c_char, rd_kafka_interceptor_f_on_new_t, *mut c_void);
    rd_kafka_conf_set(*mut RDKafkaConf, *const c_char, *const c_char, *mut c_char, usize);
    rd_kafka_error_code(*const rd_kafka_error_t);
    rd_kafka_event_error(*mut RDKafkaEvent);
    rd_kafka_fatal_error(*mut RDKafka, *mut c_char, usize);
    rd_kafka_flush(*mut RDKafka, c_int);
    rd_kafka_oauthbearer_set_token(
        *mut RDKafka, *const c_char, i64, *const c_char, *mut *const c_char, usize, *mut c_char, usize);
    rd_kafka_oauthbearer_set_token_failure(*mut RDKafka, *const c_char);
    rd_kafka_header_add(*mut RDKafkaHeaders, *const c_char, isize, *const c_void, isize);
    rd_kafka_header_get_all(
        *const RDKafkaHeaders, usize, *mut *const c_char, *mut *const c_void, *mut usize);
    rd_kafka_interceptor_add_on_request_sent(
        *mut RDKafka, *const c_char, rd_kafka_interceptor_f_on_request_sent_t, *mut c_void);
    rd_kafka_interceptor_add_on_response_received(
        *mut RDKafka, *const c_char, rd_kafka_interceptor_f_on_response_received_t, *mut c_void);
    rd_kafka_last_error();
    rd_kafka_message_headers(*const RDKafkaMessage, *mut *mut RDKafkaHeaders);
    rd_kafka_metadata(*mut RDKafka, c_int, *mut RDKafkaTopic, *mut *const RDKafkaMetadata, c_int);
    rd_kafka_offsets_for_times(*mut RDKafka, *mut RDKafkaTopicPartitionList, c_int);
    rd_kafka_pause_partitions(*mut RDKafka, *mut RDKafkaTopicPartitionList);
    rd_kafka_position(*mut RDKafka, *mut RDKafkaTopicPartitionList);
    rd_kafka_resume_partitions(*mut RDKafka, *mut RDKafkaTopicPartitionList);
    rd_kafka_subscribe(*mut RDKafka, *const RDKafkaTopicPartitionList);
    rd_kafka_topic_conf_set(
        *mut RDKafkaTopicConf, *const c_char, *const c_char, *mut c_char, usize);
    rd_kafka_topic_result_error(*const RDKafkaTopicResult);
    rd_kafka_unsubscribe(*mut RDKafka);
}
